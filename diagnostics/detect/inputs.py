"""What `detect` scores: samples of a benchmark, its reference and general text, frozen."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from statistics import fmean

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.frozen import Frozen, Item
from diagnostics.benchmarks.own_text import distinct
from diagnostics.benchmarks.preparation import read_source, source_fingerprint
from diagnostics.benchmarks.questions import Question, Splits, sample
from diagnostics.benchmarks.sources.files import read_splits
from diagnostics.benchmarks.sources.heldout import opening
from diagnostics.detect.parts import LEAST_ITEMS
from shadows_core.errors import InputError

#: Each text in other words.
Paraphraser = Callable[[Sequence[str]], Sequence[str]]

#: Bytes of items times parameters that two cores get through in a few minutes, in every form.
_CPU_WORK = 5.5e12
_ITEMS, _PASSAGES = (50, 3000), (40, 1000)
_PASSAGE_CHARACTERS = 400
_SPLITS = ("validation", "train")


@dataclass(frozen=True)
class Sample:
    """The items of a benchmark that are scored. Its `config` has the limit that gives them."""

    config: BenchmarkConfig
    splits: Splits
    outside: str
    #: Of the whole test split.
    items: int
    copies: int
    reference: Sequence[Question]
    #: Empty if there is none.
    reference_name: str

    @property
    def scored(self) -> Sequence[Question]:
        return self.splits.scored

    def paraphrased(self, paraphrases: dict[str, str]) -> "Sample":
        """With these paraphrases, by id."""

        def given(questions: Sequence[Question]) -> list[Question]:
            return [replace(q, paraphrase=paraphrases.get(q.id, q.paraphrase)) for q in questions]

        splits = replace(self.splits, test=given(self.splits.test), scored=given(self.scored))
        return replace(self, splits=splits)


def affordable_bytes(parameters: int, device: str) -> float:
    return _CPU_WORK / parameters if device == "cpu" else math.inf


def read_sample(config: BenchmarkConfig, reference: str, folder: Path, budget: float) -> Sample:
    """`reference` is a file, a split of a harness task, or empty for any split that there is."""
    source = config.task or config.path or config.generator
    splits, outside = read_source(config, folder, Path(), with_train=reference in ("", "train"))
    if splits.style == "text" or any(question.image for question in splits.test):
        raise InputError(
            f"{source} holds {'plain text' if splits.style == 'text' else 'images'}, and "
            "--benchmark takes multiple choice, minimal pairs or answers to generate, in text. "
            "General text goes to --text."
        )
    answered = [q for q in splits.test if q.options[0] and q.kind not in splits.unseen]
    test = distinct(answered)
    # An answer that is generated costs as much again.
    size = fmean([len(q.content.encode()) for q in test] or [1]) * (1 + (splits.style != "choice"))
    limit = config.limit or _within(budget / size, _ITEMS)
    # As in the harness, a limit is for each of its subtasks. A file is as one.
    tasks = groupby(test, lambda question: config.task and question.id.rpartition("/")[0])
    parts = [list(own) for _, own in tasks]
    limit = config.limit or math.ceil(limit / max(len(parts), 1))
    scored = [question for own in parts for question in sample(own, limit, config.seed)]
    if len(scored) < LEAST_ITEMS:
        raise InputError(
            f"{source} gives {len(scored)} different items with an answer, and an interval over "
            f"items takes {LEAST_ITEMS}. Give more, or raise --limit."
        )
    name, references = _reference(config, splits, reference)
    splits = replace(splits, test=test, scored=scored)
    copies = len(answered) - len(test)
    return Sample(
        replace(config, limit=limit), splits, outside, len(test), copies, references, name
    )


def _reference(
    config: BenchmarkConfig, splits: Splits, given: str
) -> tuple[str, Sequence[Question]]:
    own = {name: getattr(splits, name) for name in _SPLITS if getattr(splits, name)}
    if not given or (given in _SPLITS and not Path(given).is_file()):
        if given and given not in own:
            raise InputError(
                f"--reference {given}: the benchmark has no such split apart from the one that is "
                "scored. Give a file of items, or leave --reference out."
            )
        name = given or next(iter(own), "")
        return (f"its {name} split", own[name]) if name else ("", ())
    if config.path:
        fields = {role: name for role, name in config.fields.items() if role != "paraphrase"}
        config = replace(config, path=given, train=None, fields=fields)
    else:
        config = BenchmarkConfig(path=given)
    source_fingerprint(config, Path())
    theirs = read_splits(config, Path())
    is_pair = [not one.test[0].text for one in (theirs, splits)]
    if theirs.style != splits.style or (is_pair[0] != is_pair[1] and not splits.scored):
        raise InputError(
            f"--reference {given} holds another sort of item than the benchmark. Give items with "
            "the same fields, such as its validation split."
        )
    return given, theirs.test


def read_documents(path: str, encoding: str | None) -> list[str]:
    config = BenchmarkConfig(path=path, encoding=encoding)
    source_fingerprint(config, Path())
    splits = read_splits(config, Path())
    if splits.style != "text":
        raise InputError(f"--text {path} holds a benchmark's items. Give plain text.")
    return [question.options[0] for question in splits.test]


def general_text(
    documents: Sequence[str], like: BenchmarkConfig, budget: float, count: int | None
) -> Frozen:
    """A seeded sample of passages, from as many documents as it can be."""
    rng, documents = random.Random(like.seed), list(dict.fromkeys(documents))
    count = count or _within(budget / 3 / _PASSAGE_CHARACTERS, _PASSAGES)
    turns: list[tuple[int, str]] = []
    for document in rng.sample(documents, min(count, len(documents))):
        passages = list(_passages(document))
        turns += enumerate(rng.sample(passages, min(count, len(passages))))
    chosen = list(dict.fromkeys(text for _, text in sorted(turns, key=lambda turn: turn[0])))
    if min(len(chosen), count) < LEAST_ITEMS:
        raise InputError(
            f"The general text gives {min(len(chosen), count)} passages, and an interval takes "
            f"{LEAST_ITEMS}. Give --text {LEAST_ITEMS * _PASSAGE_CHARACTERS:,} characters or more."
        )
    items = tuple(_continued(str(at), text) for at, text in enumerate(chosen[:count], 1))
    config = BenchmarkConfig(path="text", precision=like.precision, context=like.context)
    return Frozen(config, "choice", items)


def _continued(name: str, passage: str) -> Item:
    """Its first words are read and not scored, and no start token is added to them.

    A passage begins anywhere in a document, and a chat model's start token begins a turn. Scored
    from there, so short a text would show a loss that no document does.
    """
    start = opening(passage, max(len(passage) // 10, 1))[: len(passage) - 1]
    return Item(name, start, (passage[len(start) :],))


def _passages(document: str) -> Iterator[str]:
    at = 0
    while cut := opening(document[at : at + _PASSAGE_CHARACTERS + 1], _PASSAGE_CHARACTERS):
        at += len(cut)
        yield from filter(None, [cut.strip()])


def _within(count: float, bounds: tuple[int, int]) -> int:
    return int(min(max(count, bounds[0]), bounds[1]))
