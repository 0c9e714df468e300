"""Score a model and its base in every form, and split the gain into its parts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.benchmarks.api import Difference, item_records, mean_difference, paired_differences
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.evaluation import Evaluator, Scored
from diagnostics.benchmarks.frozen import Frozen
from diagnostics.benchmarks.own_text import OWN_TEXT, distinct, in_context, own_text
from diagnostics.benchmarks.preparation import assemble
from diagnostics.benchmarks.wording import Wording, paraphrase_flaw
from diagnostics.detect.inputs import Paraphraser, Sample
from diagnostics.detect.leak import drops_in_context
from diagnostics.detect.parts import (
    Part,
    four_parts,
    gain_part,
    leak_part,
    of_unknown_data,
    own_text_gains,
)
from diagnostics.effects.result import frame
from diagnostics.weights.tensors import Checkpoint
from shadows_core.errors import InputError

#: Gives a scorer of the frozen benchmarks in some folders.
Scoring = Callable[[Mapping[str, Path]], Evaluator]
_Pair = tuple[Scored, Scored]

_TEXT = "/text"
_COLUMNS = {
    "forms": ["benchmark", "part", "form", "base", "model", "difference", "low", "high", "items"],
    "items": ["benchmark", "group", "item", "kind", "text", "base", "model", "gain"],
    "paraphrases": ["benchmark", "item", "question", "paraphrase", "dropped"],
}
_NO_REFERENCE = (
    "There is no reference. Without one, having read these items looks the same as having read "
    "others of their kind."
)


@dataclass(frozen=True)
class Teacher:
    paraphrase: Paraphraser
    checkpoint: Checkpoint


def split_gain(
    model: Checkpoint,
    base: Checkpoint,
    samples: Mapping[str, Sample],
    text: Frozen,
    folders: Mapping[str, Path],
    scoring: Scoring,
    teacher: Teacher | None = None,
    say: Callable[[str], object] = lambda _: None,
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """The tables by name, and warnings. `folders` has the one that each sample was read into."""
    rows: dict[str, list[Mapping[str, Any]]] = {name: [] for name in _COLUMNS}
    every = {**folders, _TEXT: next(iter(folders.values())) / "text"}
    text.write(every[_TEXT])
    for name, sample in samples.items():
        every[f"{name}/own"] = folders[name] / OWN_TEXT
        doubted: dict[str, str] = {}
        if teacher:
            say(f"{name}: writing paraphrases")
            sample, doubted = _taught(sample, teacher, folders[name] / "teacher", scoring)
        for q in filter(lambda question: question.paraphrase, sample.scored):
            flaw = doubted.get(q.id) or paraphrase_flaw(q)
            row = (name, q.id, q.text, q.paraphrase, flaw)
            rows["paraphrases"].append(dict(zip(_COLUMNS["paraphrases"], row, strict=True)))
        _freeze(sample.paraphrased(dict.fromkeys(doubted, "")), folders[name])

    evaluator, scored = scoring(every), []
    for role, checkpoint in (("model", model), ("base", base)):
        say(f"Scoring the {role}")
        scored.append(evaluator.score(checkpoint))
    pairs = {name: (scored[0][name], scored[1][name]) for name in every}

    differences = {name: paired_differences(*pairs[name]) for name in (*samples, _TEXT)}
    parts, on_text = [], differences[_TEXT].get("bits_per_byte")
    for name, sample in samples.items():
        rows["forms"] += _forms(name, pairs[name])
        own = pairs[f"{name}/own"]
        if sample.reference_name:
            items = own_text_gains(every[f"{name}/own"], own[0].items, own[1].items)
            leak = of_unknown_data(leak_part(name, [items]), items)
            rows["items"] += items.assign(benchmark=name).to_dict("records")  # type: ignore[arg-type]
            rows["forms"] += _by_group(name, items)
        else:
            leak = Part(name, "leak", reason=_NO_REFERENCE)
            rows["forms"] += _codec(name, own)
        on_passages = (row for row in _forms(name, pairs[_TEXT]) if row["form"] == "bits_per_byte")
        rows["forms"] += ({**row, "part": "breadth"} for row in on_passages)
        *others, breadth = four_parts(name, differences[name], leak, on_text)
        parts += [*others, _with_other_benchmarks(breadth, differences)]
    tables = {name: pd.DataFrame(own, columns=_COLUMNS[name]) for name, own in rows.items()}
    tables["forms"] = tables["forms"].astype(dict.fromkeys(_COLUMNS["forms"][3:-1], float))
    return {"shadow": frame(Part, parts), **tables}, list(_warnings(samples, pairs))


def _freeze(sample: Sample, folder: Path) -> None:
    config, splits = sample.config, sample.splits
    if not config.fewshot:  # a training split that only serves as the reference may overlap freely
        splits = replace(splits, train=())
    frozen = assemble(config, splits, sample.outside, reword=True)[0].frozen
    replace(frozen, is_sample=bool(config.task)).write(folder)
    if sample.reference_name:
        groups = {"test": sample.scored, "reference": sample.reference}
        own_text(config, groups, splits.test).write(folder / OWN_TEXT)
    else:
        in_context(config, sample.scored).write(folder / OWN_TEXT)


def _taught(
    sample: Sample, teacher: Teacher, folder: Path, scoring: Scoring
) -> tuple[Sample, dict[str, str]]:
    """With the teacher's paraphrases; and by id, why some of them are not to be scored.

    The model and its base have no say, since dropping what either fails would bias its gap.
    """
    lacking = [question for question in sample.scored if question.text and not question.paraphrase]
    written = teacher.paraphrase([question.text for question in lacking]) if lacking else []
    sample = sample.paraphrased({q.id: new for q, new in zip(lacking, written, strict=True)})
    # A weak teacher answers a question, or completes an open sentence, in place of rewriting it.
    doubted = {
        question.id: "it ends otherwise, as an answer would"
        for question, new in zip(lacking, written, strict=True)
        if new and _ending(new) != _ending(question.text)
    }
    wording, config = Wording.of(sample.config, sample.splits), sample.config
    sound = [q for q in sample.scored if not (q.id in doubted or paraphrase_flaw(q))]
    if not sound:
        return sample, doubted
    items = [item for q in sound for item in (wording.trained(q), wording.paraphrased(q))]
    plain = BenchmarkConfig(path="teacher", precision=config.precision, extract=config.extract)
    Frozen(plain, sample.splits.style, tuple(items)).write(folder)
    records = item_records(scoring({"": folder}).score(teacher.checkpoint)[""].items)
    right = {(r["form"], r["id"]) for r in records if r.get("acc") or r.get("exact_match")}
    lost = (
        q.id for q in sound if ("trained", q.id) in right and ("paraphrased", q.id) not in right
    )
    return sample, doubted | dict.fromkeys(lost, "the teacher then answers wrongly")


def _ending(text: str) -> str:
    return "".join(mark for mark in ".?。？" if text.rstrip().endswith(mark))


def _forms(benchmark: str, pair: _Pair) -> Iterator[dict[str, Any]]:
    """Every score of the two models. One that is no mean of items, as BLEU, has no interval."""
    differences = paired_differences(*pair)
    theirs = {score.metric: score.value for score in pair[1].scores if not score.kind}
    for score in pair[0].scores:
        if not score.kind and (base := theirs.get(score.metric)) is not None:
            is_other = score.metric.endswith(("_reworded", "_paraphrased", "wording_gap"))
            effect = differences.get(score.metric, Difference(score.value - base, None, None))
            names = (benchmark, "wording" if is_other else "gain", score.metric)
            yield _form(*names, base, score.value, effect, score.items)


def _by_group(benchmark: str, items: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for group, own in items.groupby("group", sort=False):
        sizes = [len(text.encode()) for text in own["text"]]
        base, model = (float(np.average(own[name], weights=sizes)) for name in ("base", "model"))
        effect = mean_difference((-own["gain"]).tolist(), sizes)
        yield _form(benchmark, "leak", f"bits_per_byte_{group}", base, model, effect, len(own))


def _codec(benchmark: str, pair: _Pair) -> Iterator[dict[str, Any]]:
    model, base = (drops_in_context([r["logprob"] for r in item_records(s.items)]) for s in pair)
    if len(model):
        effect = mean_difference((model - base).tolist(), [1] * len(model))
        yield _form(benchmark, "leak", "codec", base.mean(), model.mean(), effect, len(model))


def _form(*row: Any) -> dict[str, Any]:
    *leading, effect, items = row
    return dict(zip(_COLUMNS["forms"], [*leading, *vars(effect).values(), items], strict=True))


def _with_other_benchmarks(
    breadth: Part, differences: Mapping[str, Mapping[str, Difference]]
) -> Part:
    others = (name for name in differences if name not in (breadth.benchmark, _TEXT))
    gains = (gain_part(name, differences[name]) for name in others)
    worse = [gain.benchmark for gain in gains if gain.verdict == "not found" and gain.high < 0]
    reason = f"The model is worse on {', '.join(worse)}."
    return replace(breadth, found=True, verdict="found", reason=reason) if worse else breadth


def _warnings(samples: Mapping[str, Sample], pairs: Mapping[str, _Pair]) -> Iterator[str]:
    for name, sample in samples.items():
        if shared := len(distinct(sample.reference)) - len(
            distinct(sample.reference, but=sample.splits.test)
        ):
            yield f"{name}: {shared:,} reference items are also test items, and were left out."
        if sample.copies:
            yield f"{name}: {sample.copies:,} test items repeat an earlier one, and count once."
        for flag, what in (("truncated", "did not fit in"), ("unfinished", "were cut off by")):
            if count := max(getattr(scored.scores[0], flag) for scored in pairs[name]):
                limit = "a model's context" if flag == "truncated" else "max_new_tokens"
                yield f"{name}: {count:,} items {what} {limit}, which may lower its score."


def check_teacher(samples: Sequence[Sample]) -> None:
    if not any(q.text and not q.paraphrase for sample in samples for q in sample.scored):
        raise InputError(
            "--teacher does nothing, since no item has a question that lacks a paraphrase. "
            "Minimal pairs have no question. Leave it out."
        )
