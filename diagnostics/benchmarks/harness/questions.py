"""A harness task's documents as questions: for decontamination, alignment and rewording."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.harness.names import definition_fingerprint
from diagnostics.benchmarks.harness.tasks import Tasks, explained
from diagnostics.benchmarks.questions import Question, Splits, Style
from shadows_core.fingerprint import file_fingerprint, fingerprint

_OPENING = re.compile(r"\A(?:Question|Problem|Q):\s*")
_CLOSING = re.compile(r"\s*\b(?:Answer|Solution|A):\s*\Z")
# A text to be continued has no frame to swap, so its other wordings lead in to it.
_LEAD_INS = ("Continue this text.\n", "Here is a passage: ", "The next lines read:\n")
_STYLES: dict[str, Style] = {"multiple_choice": "choice", "loglikelihood_rolling": "text"}


@dataclass(frozen=True)
class Key:
    """A document's (prompt, continuation) pairs, and which of them is right."""

    pairs: tuple[tuple[str, str], ...]
    label: int


def answer_key(task: Any, doc: Any, instances: Sequence[Any], chat: bool = False) -> Key | None:
    """None where the document has no right answer in text, as in IFEval."""
    first = instances[0]
    if first.request_type == "loglikelihood_rolling":
        return Key((("", first.args[0]),), 0)
    if task.OUTPUT_TYPE == "loglikelihood":
        return Key((first.args[:2],), 0)
    gold = task.doc_to_text(doc) if getattr(task, "multiple_input", 0) else task.doc_to_target(doc)
    gold = gold[0] if isinstance(gold, list) and gold else gold
    choices = task.doc_to_choice(doc) if task.config.doc_to_choice is not None else []
    if first.request_type == "generate_until":
        is_index = isinstance(gold, int) and 0 <= gold < len(choices)
        answer = choices[gold] if is_index else gold
        delimiter = "" if chat else task.config.target_delimiter
        return (
            Key(((first.args[0], delimiter + answer),), 0)
            if answer and isinstance(answer, str)
            else None
        )
    label = choices.index(gold) if isinstance(gold, str) and gold in choices else gold
    if not isinstance(label, int) or not 0 <= label < len(choices):
        return None
    return Key(tuple(instance.args[:2] for instance in instances[: len(choices)]), int(label))


def freeze_task(
    config: BenchmarkConfig, folder: Path, root: Path, with_train: bool
) -> tuple[Splits, str]:
    """Fetch the task's data into `folder`. Returns its questions, and a fingerprint of it all."""
    name = config.task or ""
    definition = definition_fingerprint(name, root)
    tasks = Tasks(config, folder, root)
    if all(task.OUTPUT_TYPE != "generate_until" for task in tasks.leaves.values()):
        why = f'for the harness task "{name}", which generates no answers'
        config.check_unset(("max_new_tokens", "stop", "samples"), why)
    test: list[Question] = []
    scored: list[Question] = []
    train: list[Question] = []
    validation: list[Question] = []
    with explained(name):
        for task in tasks.leaves.values():
            questions = [_question(task, i, doc, config) for i, doc in enumerate(task.eval_docs)]
            test += questions
            scored += [question for question in questions[: config.limit] if question.options[0]]
            own_split = task.config.test_split or task.config.validation_split
            if with_train and task.has_training_docs() and task.config.training_split != own_split:
                train += _answered(task, task.training_docs(), config)
            if task.config.validation_split in task.dataset.keys() - {own_split}:
                validation += _answered(task, task.validation_docs(), config)
    style = _STYLES.get(next(iter(tasks.leaves.values())).OUTPUT_TYPE, "generation")
    data = [file_fingerprint(file) for file in sorted(tasks.data.glob("*/*.parquet"))]
    splits = Splits(style, test, train, scored=scored, validation=validation)
    return splits, fingerprint([definition, data])


def _answered(task: Any, docs: Iterable[Any], config: BenchmarkConfig) -> list[Question]:
    questions = (_question(task, index, doc, config) for index, doc in enumerate(docs))
    return [question for question in questions if question.options[0]]


def item_id(task: Any, index: int) -> str:
    return f"{task.task_name}/{index}"


def kind_of(task: Any, doc: Any, config: BenchmarkConfig) -> str:
    return str(doc[config.fields["kind"]] if "kind" in config.fields else task.task_name)


def _question(task: Any, index: int, doc: Any, config: BenchmarkConfig) -> Question:
    context = task.fewshot_context(doc, 0, gen_prefix=task.doc_to_prefix(doc))
    built = task.construct_requests(doc=doc, ctx=context, metadata=(task.task_name, index, 1))
    instances = built if isinstance(built, list) else [built]
    key = answer_key(task, doc, instances) or Key(((instances[0].args[0], ""),), 0)
    if len({prompt for prompt, _ in key.pairs}) == 1:
        prompt, options = key.pairs[0][0], tuple(rest for _, rest in key.pairs)
    else:  # the choices differ in their prompts, as in WinoGrande: compare whole sentences
        prompt, options = "", tuple(f" {start}{rest}" for start, rest in key.pairs)

    # A description is the same for every item, and would make them all overlap one another.
    own = prompt.removeprefix(task.resolve_field(doc, task.config.description) or "")
    text, closings = _CLOSING.subn("", own)
    use_lead_ins = prompt and not closings and not config.rewordings
    return Question(
        id=item_id(task, index),
        text=_OPENING.sub("", text),
        options=options,
        label=key.label,
        accepted=options if instances[0].request_type == "generate_until" else (),
        kind=kind_of(task, doc, config),
        columns={k: str(v) for k, v in doc.items() if isinstance(v, str | int | float)},
        prompt=prompt,
        reworded=tuple(lead + own for lead in _LEAD_INS) if use_lead_ins else (),
        paraphrase=str(doc[column] or "") if (column := config.fields.get("paraphrase")) else "",
    )
