"""A stored corpus, and the batch at each step."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.corpus.stream import ConcatenatedPools, Stream
from data_interventions.pool.store import Pool
from shadows_core.atomic import atomic_folder, link_or_copy
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.schema import added_later, plain

VIEW = Format("benchmark-shadows-view", 1)
_COLUMNS = ("documents", "skips", "ends")


@dataclass(frozen=True)
class Shape:
    steps: int
    batch_size: int
    sequence_length: int
    #: Whether rows are shuffled across steps. Otherwise a batch is consecutive text.
    shuffle_rows: bool = added_later(False)
    #: Of a branch: the number that its first step has in tables. Here steps always count from 0.
    first_step: int = added_later(0)
    #: A branch shuffles its rows as a run of `period` steps does, from that run's step `offset` on.
    period: int = added_later(0)
    offset: int = added_later(0)

    def has_batches_of(self, other: "Shape") -> bool:
        keys = ("batch_size", "sequence_length", "shuffle_rows")
        return all(getattr(self, key) == getattr(other, key) for key in keys)

    def after(self, trunk: "Shape") -> "Shape":
        """This shape, for a branch that leaves a run of that one at `first_step`."""
        if not self.has_batches_of(trunk):
            return self
        offset = trunk.offset + self.first_step - trunk.first_step
        return replace(self, period=trunk.period or trunk.steps, offset=offset)

    @property
    def step_tokens(self) -> int:
        return self.batch_size * self.sequence_length

    @property
    def tokens(self) -> int:
        return self.steps * self.step_tokens

    def window_steps(self, window: tuple[float, float]) -> tuple[int, int]:
        """The first step of a window, counted from 0, and the first after it."""
        return round(window[0] * self.steps), round(window[1] * self.steps)


@dataclass(frozen=True)
class Corpus:
    shape: Shape
    #: In the order of training. If rows are shuffled, no span goes past the end of a row.
    stream: Stream
    dataset: ConcatenatedPools

    def batch(self, step: int, rows: slice = slice(None)) -> dict[str, Ints]:
        """These rows of the global batch at `step`, which counts from 0."""
        shape, width = self.shape, self.shape.sequence_length
        if not 0 <= step < shape.steps:
            numbers = f"from {shape.first_step} to {shape.first_step + shape.steps - 1}"
            raise InputError(f"There is no step {shape.first_step + step}. Give one {numbers}.")
        wanted = np.arange(shape.batch_size)[rows]
        first, end = (int(wanted.min()), int(wanted.max()) + 1) if len(wanted) else (0, 1)
        start = step * shape.step_tokens
        # The text goes on in the next row, unless that is shuffled. Taking a target from the next
        # step would let a window leak into this one.
        goes_on = end < shape.batch_size and not shape.shuffle_rows
        spans = self.stream.between(start + first * width, start + end * width + goes_on)
        tokens = self.dataset.read(spans).astype(np.int64)
        inputs = tokens[: len(tokens) - goes_on].reshape(-1, width)
        targets = np.roll(tokens, -1)[: inputs.size].reshape(-1, width)
        if not goes_on:
            ending = np.arange(len(inputs))[0 if shape.shuffle_rows else -1 :]
            last_spans = np.searchsorted(spans.ends, (ending + 1) * width)
            targets[ending, -1] = self.dataset.following(spans, last_spans)
        return {"input_ids": inputs[wanted - first], "targets": targets[wanted - first]}

    def prefix_fingerprint(self, steps: int) -> str:
        """Equal for two corpora only if their first `steps` batches are. Nothing is copied."""
        stream, tokens = self.stream, steps * self.shape.step_tokens
        count = int(stream.ends.searchsorted(tokens)) + (tokens > 0)
        documents, skips, ends = (getattr(stream, name)[:count] for name in _COLUMNS)
        pools = [(pool.identity, first) for pool, first in self.dataset.holding(documents)]
        cut_ends = arrays.digest(ends[:-1], np.full_like(ends[-1:], tokens))
        columns = [arrays.digest(documents), arrays.digest(skips), cut_ends]
        return fingerprint([self.shape, pools, columns])


def write_view(corpus: Corpus, folder: Path) -> None:
    """Store a corpus, with links to the tokens of any pool but the first."""
    dataset, pools = corpus.dataset, list[dict[str, object]]()
    used = [pool for pool, _ in dataset.holding(corpus.stream.documents)]
    with atomic_folder(folder) as scratch:
        for pool, first in zip(dataset.pools, dataset.firsts, strict=True):
            if pools and pool not in used:
                continue
            name = f"pools/{len(pools)}" if pools else None
            if name:
                for entry in ("pool.json", "tokens", "index"):
                    link_or_copy(pool.folder / entry, scratch / name / entry)
            pools.append({"folder": name, "first_document": first, "identity": pool.identity})
        for column in _COLUMNS:
            np.save(scratch / f"{column}.npy", getattr(corpus.stream, column))
        VIEW.write(scratch / "view.json", {"shape": plain(corpus.shape), "pools": pools})


def open_corpus(view_folder: str | Path, pool_folder: str | Path) -> Corpus:
    view_folder, pool_folder = Path(view_folder), Path(pool_folder)
    view, pools = VIEW.read(view_folder / "view.json"), []
    for entry in view["pools"]:
        pools.append(
            Pool(view_folder / entry["folder"], pool_folder / "tokenizer")
            if entry["folder"]
            else Pool(pool_folder)
        )
        if pools[-1].identity != entry["identity"]:
            raise InputError(
                f"{view_folder} was made for another pool than {pools[-1].folder}. Run `dvc repro`."
            )
    columns = (np.load(view_folder / f"{name}.npy", mmap_mode="r") for name in _COLUMNS)
    dataset = ConcatenatedPools(pools, [entry["first_document"] for entry in view["pools"]])
    return Corpus(Shape(**view["shape"]), Stream(*map(np.asarray, columns)), dataset)
