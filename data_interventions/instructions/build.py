"""From any source of instruction data to tokenised examples and their tests."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from data_interventions.instructions.benchmarks import InstructionBenchmark, benchmarks_of
from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.encoding import Encoder
from data_interventions.instructions.example import Example, Splits, digest
from data_interventions.instructions.generated.digits import digit_splits
from data_interventions.instructions.generated.words import word_splits
from data_interventions.instructions.sources import Reader
from data_interventions.instructions.writer import write_examples
from data_interventions.sources.files import Files
from shadows_core.errors import InputError

#: For each benchmark, the positions of those texts that overlap its test items.
FindOverlap = Callable[[list[str]], Mapping[str, Iterable[int]]]
_CHUNK = 4096


@dataclass(frozen=True)
class Built:
    benchmarks: list[InstructionBenchmark]
    #: By split and by what became of them.
    counts: dict[tuple[str, str], int]
    #: By benchmark whose overlap is kept, the examples that overlap it.
    overlapping: dict[str, list[int]]


def build_instructions(
    config: InstructionsConfig,
    files: Files,
    encoder: Encoder,
    folder: Path,
    text: str = "",
    image_shape: tuple[int, int] | None = None,
    find_overlap: FindOverlap = lambda _: {},
    kept_overlap: Collection[str] = (),
) -> Built:
    """Write the training examples to `folder`. Generated words come from `text`.

    `image_shape` is an image's side and its number of tokens, for a model that sees images.
    """
    reader = Reader(config, files, image_shape[0] if image_shape else None)
    splits = _splits(config, reader, text)
    sieve = _Sieve(splits, config.test_fraction, find_overlap, kept_overlap, reader.dropped)
    count = write_examples(sieve.chunks(), encoder, config.near, image_shape, folder)
    test = sieve.held_out if splits.test is None else splits.test
    if not count:
        causes = ", ".join(f"{n:,} {why}" for (_, why), n in reader.dropped.items()) or "no records"
        raise InputError(f"instructions: no example is left to train on ({causes}). Give more.")
    if not test:
        raise InputError(
            "instructions: there is no test item. Name a file of them with instructions.test, "
            "or raise instructions.test_fraction."
        )
    if trained := sorted(sieve.tasks & {example.task for example in splits.unseen}):
        raise InputError(
            f'instructions.unseen has items of the task "{trained[0]}", which is trained on. '
            "Move them to instructions.test."
        )
    benchmarks = benchmarks_of(
        test, splits.unseen, splits.rewordings, config.test_items, config.seed
    )
    kept = {"train": count, "test": len(test), "unseen": len(splits.unseen)}
    counts = {(split, "kept"): n for split, n in kept.items()} | dict(reader.dropped)
    return Built(list(benchmarks), counts, sieve.overlapping)


def _splits(config: InstructionsConfig, reader: Reader, text: str) -> Splits:
    if config.generator == "words":
        return word_splits(config, text)
    if config.generator == "digits":
        if reader.image_size is None:
            raise InputError("The digits are images. Set tuning.vision.enabled=true.")
        return digit_splits(config, reader.image_size)
    return reader.splits()


@dataclass
class _Sieve:
    """Keeps test items out of training: the data's own, and those of the study's benchmarks."""

    splits: Splits
    test_fraction: float
    find_overlap: FindOverlap
    kept_overlap: Collection[str]
    dropped: Counter[tuple[str, str]]
    held_out: list[Example] = field(default_factory=list)
    tasks: set[str] = field(default_factory=set)
    overlapping: dict[str, list[int]] = field(default_factory=dict)

    def chunks(self) -> Iterator[Sequence[Example]]:
        examples, done = self._without_own_tests(), 0
        while chunk := list(islice(examples, _CHUNK)):
            found = self.find_overlap([example.text for example in chunk])
            culprits = {int(at): n for n in found if n not in self.kept_overlap for at in found[n]}
            self.dropped.update(("train", f"overlaps {name}") for name in culprits.values())
            kept = [at for at in range(len(chunk)) if at not in culprits]
            for name in set(found) & set(self.kept_overlap):
                own = set(map(int, found[name]))
                numbers = (done + number for number, at in enumerate(kept) if at in own)
                self.overlapping.setdefault(name, []).extend(numbers)
            done += len(kept)
            self.tasks.update(chunk[at].task for at in kept)
            yield [chunk[at] for at in kept]

    def _without_own_tests(self) -> Iterator[Example]:
        asked = {item.question for item in (*(self.splits.test or ()), *self.splits.unseen)}
        for example in self.splits.train:
            if example.question in asked:
                self.dropped["train", "asks what a test item asks"] += 1
            elif self.splits.test is None and self._is_held_out(example):
                self.dropped["train", "held out for tests"] += 1
                self.held_out.append(example)
            else:
                yield example

    def _is_held_out(self, example: Example) -> bool:
        # By content, so that copies go together, and so do all questions about one image.
        key = digest(example.image) if example.image else example.question
        return int.from_bytes(key[:4]) < self.test_fraction * 2**32
