"""A harness task's requests in tokens, answered by our engine."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lm_eval.models.utils import normalize_gen_kwargs

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.requests import Decoding, Prompt, Request
from diagnostics.benchmarks.harness.questions import Key, answer_key
from diagnostics.benchmarks.scoring.answers import MAX_NEW_TOKENS, sampled
from diagnostics.benchmarks.scoring.matching import guessing_chances
from shadows_core.errors import InputError


@dataclass(frozen=True)
class Document:
    """One item of a task, with all that is asked of the model for it."""

    index: int
    doc: Any
    key: Key | None
    #: The harness's likelihood requests, and ours for them in the same order.
    scored: Sequence[Any]
    requests: Sequence[Request]
    #: The requests that the key's pairs stand for.
    key_requests: Sequence[Request]
    #: Each of its generation requests, with a prompt for each repeat and for each sample.
    generated: Sequence[tuple[Any, Sequence[Prompt], Sequence[Prompt]]]

    #: Of being right by guessing, where that is known.
    chance: float | None = None

    @property
    def prompts(self) -> list[Prompt]:
        return [prompt for _, repeats, samples in self.generated for prompt in (*repeats, *samples)]


def encode_task(
    task: Any, config: BenchmarkConfig, encoder: Encoder, sample: Sequence[int] = ()
) -> list[Document]:
    """`sample` has the places of its documents in ascending order, if they are not the first."""
    task.set_fewshot_seed(config.seed)
    with contextlib.redirect_stderr(io.StringIO()):  # a progress bar for each of many subtasks
        task.build_all_requests(
            limit=None if sample else config.limit,
            samples=list(sample),
            apply_chat_template=config.chat_template,
            fewshot_as_multiturn=True,
            chat_template=encoder.chat if config.chat_template else None,
        )
    by_document: dict[int, list[Any]] = defaultdict(list)
    for instance in task.instances:
        by_document[instance.doc_id].append(instance)
    documents = [_document(task, instances, config, encoder) for instances in by_document.values()]
    if sample:  # the harness numbers them anew
        documents = [replace(document, index=sample[document.index]) for document in documents]
    keys = [document.key for document in documents if document.key]
    if len(keys) < len(documents):
        return documents
    if task.OUTPUT_TYPE != "multiple_choice":
        chances = guessing_chances([[key.pairs[0][1]] for key in keys])
    elif not getattr(task, "multiple_target", 0):
        chances = [1 / len(key.pairs) for key in keys]
    else:
        return documents
    return [replace(d, chance=chance) for d, chance in zip(documents, chances, strict=True)]


def _document(
    task: Any, instances: Sequence[Any], config: BenchmarkConfig, encoder: Encoder
) -> Document:
    pairs, rolling, generating = (
        [instance for instance in instances if instance.request_type == name]
        for name in ("loglikelihood", "loglikelihood_rolling", "generate_until")
    )
    (requests,) = encoder.continuations([[instance.args[:2] for instance in pairs]])
    requests += encoder.rolling([instance.args[0] for instance in rolling])

    first = instances[0]
    key = answer_key(task, first.doc, instances, config.chat_template)
    if first.request_type == "generate_until":
        # With no reference answer, the prompt itself gives the continuous score.
        (key_requests,) = encoder.continuations([key.pairs if key else [("", first.args[0])]])
    else:
        key_requests = requests[: len(key.pairs)] if key else []

    asked = [(each.args[0], _decoding(task, each.args[1], config)) for each in generating]
    generated = [
        (instance, _repeats(prompt, instance.repeats), sampled(prompt, config))
        for instance, prompt in zip(generating, encoder.prompts(asked, config.seed), strict=True)
    ]
    return Document(
        first.doc_id, first.doc, key, [*pairs, *rolling], requests, key_requests, generated
    )


def _repeats(prompt: Prompt, count: int) -> list[Prompt]:
    if prompt.decoding.temperature == 0:
        return [prompt] * count
    return [replace(prompt, seed=(*prompt.seed, 0, index + 1)) for index in range(count)]


def _decoding(task: Any, stated: Mapping[str, Any], config: BenchmarkConfig) -> Decoding:
    settings = dict(normalize_gen_kwargs(stated, MAX_NEW_TOKENS))
    until, max_new_tokens = settings.pop("until"), settings.pop("max_gen_toks")
    temperature = settings.pop("temperature", 1.0)
    decoding = Decoding(
        max_new_tokens=config.max_new_tokens or max_new_tokens,
        stop=tuple(filter(None, until if config.stop is None else config.stop)),
        temperature=temperature if settings.pop("do_sample") else 0.0,
        top_p=settings.pop("top_p", 1.0),
        top_k=settings.pop("top_k", 0),
    )
    if settings.get("num_beams") == 1:
        del settings["num_beams"]
    if settings:
        raise InputError(
            f'The task "{task.task_name}" decodes with {", ".join(settings)}, and only greedy '
            "decoding and sampling are built in. Score it with `lm-eval` itself."
        )
    return decoding
