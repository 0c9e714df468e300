"""Freeze a benchmark into a folder: its items, and its text for training and decontamination."""

import json
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.frozen import OTHER_WORDINGS, Frozen
from diagnostics.benchmarks.harness.names import definition_fingerprint
from diagnostics.benchmarks.own_text import OWN_TEXT, own_text
from diagnostics.benchmarks.questions import Question, Splits, sample
from diagnostics.benchmarks.sources.facts import generate_facts
from diagnostics.benchmarks.sources.files import read_splits
from diagnostics.benchmarks.sources.images import image_files, with_images
from diagnostics.benchmarks.wording import Wording, scored_items
from shadows_core.errors import InputError, nearest
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.locations import names_beside

_GENERATED_TEST_ITEMS = 400
_QUICK_BYTES = 2_000_000
_SCORED = "scored.jsonl"


@dataclass(frozen=True)
class Prepared:
    """What preparation found, for the user to check."""

    frozen: Frozen
    scored: Sequence[Question]
    train_items: int
    #: Training items dropped because they are also test items.
    leaked: int

    def __str__(self) -> str:
        text = f"{len(self.scored):,} {self.frozen.style} items"
        if images := sum(bool(i.image) for i in self.frozen.items if i.form not in OTHER_WORDINGS):
            text += f", {images:,} with an image"
        if self.train_items:
            text += f", {self.train_items:,} for training"
        if self.leaked:
            text += f" ({self.leaked:,} more dropped: they are test items)"
        return text


def source_fingerprint(config: BenchmarkConfig, root: Path) -> str:
    """Changes when what the benchmark is made from does. Quick, and refuses a missing source."""
    if config.task:
        return definition_fingerprint(config.task, root)
    paths = config.files(root)
    for path in paths:
        if not path.is_file():
            siblings = names_beside(path)
            raise InputError(f"There is no file {path}.{nearest(path.name, siblings)}")
    paths += image_files(config, root) if config.path else []
    return fingerprint([file_fingerprint(path) for path in paths])


def check(config: BenchmarkConfig, root: Path) -> None:
    """Refuse a file that `prepare` would refuse, where it is small enough to tell at once."""
    if config.path and sum(path.stat().st_size for path in config.files(root)) <= _QUICK_BYTES:
        assemble(config, read_splits(config, root), "")


def prepare(
    config: BenchmarkConfig,
    folder: Path,
    root: Path = Path(),
    aligned: bool = False,
    leak_test: bool = False,
) -> Prepared:
    """Write `benchmark.json`, `test.jsonl`, any `train.jsonl` and, for a `leak_test`, `own_text/`.

    Relative paths start at `root`. A harness task's training split is read only if `aligned`.
    """
    splits, outside = read_source(config, folder, root, aligned)
    if config.task and aligned and not splits.train:
        raise InputError(
            f'The harness task "{config.task}" has no training split to align on. Align on another '
            "benchmark, or give its items as your own files, with path and train."
        )
    prepared, wording, train = assemble(config, splits, outside)
    prepared.frozen.write(folder)
    # All of the test split, whatever the limit: scoring more items later must retrain nothing.
    test = (
        # Generated items are written down nowhere else, and so have no other layout.
        {"text": wording.trained(q).solved, "content": q.content}
        | (_parts(q) if q.text and not config.generator else {})
        for q in splits.test
    )
    _write_lines(folder / "test.jsonl", test)
    if config.task:  # the harness builds its own prompts, so `benchmark.json` may have no items
        scored = (wording.trained(q) for q in splits.scored if q.kind not in config.unseen)
        _write_lines(folder / _SCORED, ({"id": i.id, "text": i.solved} for i in scored))
    if train:
        _write_lines(folder / "train.jsonl", ({"text": wording.trained(q).solved} for q in train))
    if leak_test and splits.style != "text" and not any(q.image for q in splits.test):
        _freeze_own_text(config, splits, prepared.scored, train, folder / OWN_TEXT)
    return prepared


def read_source(
    config: BenchmarkConfig, folder: Path, root: Path, with_train: bool
) -> tuple[Splits, str]:
    """Its questions, and the `outside` of its `Frozen`. Images and a task's data go to `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    if config.task:
        from diagnostics.benchmarks.harness.questions import freeze_task

        return freeze_task(config, folder, root, with_train)
    if config.generator:
        test_items = config.limit or _GENERATED_TEST_ITEMS
        return generate_facts(config.seed, config.families, config.train_items, test_items), ""
    return with_images(read_splits(config, root), config, root, folder), ""


def _freeze_own_text(
    config: BenchmarkConfig,
    splits: Splits,
    scored: Sequence[Question],
    train: Sequence[Question],
    folder: Path,
) -> None:
    """With each reference that a condition may have left unread."""
    ids, unseen = {question.id for question in scored}, {*config.unseen, *splits.unseen}
    # A harness task's limit takes its first items, and those after them are no fair sample.
    spare = [] if config.task else [question for question in splits.test if question.id not in ids]
    groups = {"test": scored, "validation": splits.validation, "spare": spare, "train": train}
    groups = {name: [q for q in own if q.kind not in unseen] for name, own in groups.items()}
    if config.generator:  # its validation items are drawn as the test items are, and never read
        del groups["train"]
    own_text(config, groups, splits.test).write(folder)


def scored_texts(folder: Path) -> dict[str, str]:
    """By id, each scored item of a prepared benchmark with its answer, but for unseen kinds."""
    frozen = Frozen.read(folder)
    if frozen.config.task:
        rows = map(json.loads, (folder / _SCORED).read_bytes().splitlines())
        return {row["id"]: row["text"] for row in rows}
    return {item.id: item.solved for item in frozen.items if item.form == "trained"}


def assemble(
    config: BenchmarkConfig, splits: Splits, outside: str, reword: bool = False
) -> tuple[Prepared, Wording, list[Question]]:
    """With the training split. Other frames are scored if there is one, or if `reword`."""
    _check_unseen(config.unseen, splits)
    wording = Wording.of(config, splits)
    unseen = {*config.unseen, *splits.unseen}
    shown = [question for question in splits.train if question.kind not in unseen]
    test_keys = {question.key for question in splits.test}
    train = [question for question in shown if question.key not in test_keys]
    if splits.train and not train:
        raise InputError(
            "Nothing is left of the training split: each item is a test item or of a kind in "
            "unseen. Give a separate training split, or hold back fewer kinds."
        )
    reword = splits.style != "text" and bool(reword or train or config.rewordings)
    if config.task:
        # The harness builds its own prompts, so these items serve the shadow alone.
        scored = splits.scored or splits.test
        is_needed = reword or unseen or "paraphrase" in config.fields
        items = scored_items(scored, wording, [], unseen, reword) if is_needed else []
    else:
        scored, shots = sample(splits.test, config.limit, config.seed), _shots(config, train)
        items = scored_items(scored, wording, shots, unseen, reword)
    if config.samples and splits.style != "generation":
        raise InputError("samples needs a benchmark with generated answers. Remove it.")
    if splits.style == "text" and (config.fewshot or config.chat_template or config.template):
        raise InputError("Plain text has no prompt. Remove fewshot, chat_template and template.")
    frozen = Frozen(config, splits.style, tuple(items), outside=outside)
    return Prepared(frozen, scored, len(train), len(shown) - len(train)), wording, train


def _parts(question: Question) -> dict[str, Any]:
    """What decontamination looks for, however a page lays the item out."""
    answer = question.accepted[0] if question.accepted else question.options[question.label]
    choices = () if question.accepted else question.options
    return {"question": question.text, "answer": answer, "choices": choices}


def _check_unseen(unseen: Sequence[str], splits: Splits) -> None:
    kinds = sorted({question.kind for question in splits.test} - {""})
    for kind in unseen:
        if kind not in kinds:
            raise InputError(
                f'unseen has "{kind}", but no test item is of that kind.{nearest(kind, kinds)} '
                f"Kinds: {', '.join(kinds[:30]) or 'none'}. fields.kind names their column."
            )


def _shots(config: BenchmarkConfig, train: Sequence[Question]) -> list[Question]:
    """The same examples for every item, so that the model reads them once."""
    count = config.fewshot or 0
    if count > len(train):
        raise InputError(
            f"fewshot is {count}, but the training split has {len(train)} items to show. "
            "Name a file of solved examples with train."
        )
    return random.Random(config.seed).sample(train, count)


def _write_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
