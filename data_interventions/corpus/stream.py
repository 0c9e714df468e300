"""A run's tokens as spans of documents, laid end to end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions import out_of_core as ooc
from data_interventions.arrays import Ints
from data_interventions.pool.store import Pool

_FEW_RANGES = 3  # which are quicker to slice one by one


@dataclass(frozen=True)
class Stream:
    """The arrays of a large one are on disk: see `out_of_core`."""

    documents: Ints
    #: The tokens left out at each document's start.
    skips: NDArray[np.int32]
    #: Where each span ends in the stream.
    ends: Ints

    @property
    def tokens(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0

    @cached_property
    def lengths(self) -> Ints:
        return ooc.diff(self.ends)

    def loaded(self) -> "Stream":
        """With NumPy arrays, however large."""
        return Stream(ooc.load(self.documents), ooc.load(self.skips), ooc.load(self.ends))

    def between(self, start: int, end: int) -> "Stream":
        if start >= end:
            return Stream(self.documents[:0], self.skips[:0], self.ends[:0])
        first = int(ooc.searchsorted(self.ends, start, side="right"))
        last = min(int(ooc.searchsorted(self.ends, end)) + 1, len(self.ends))
        skip = int(self.skips[first]) + start - (self.ends[first - 1] if first else 0)
        return Stream(
            self.documents[first:last],
            ooc.concatenate([np.array([skip], np.int32), self.skips[first + 1 : last]]),
            ooc.concatenate([self.ends[first : last - 1] - start, np.array([end - start])]),
        )

    def select(self, ranges: Ints) -> "Stream":
        """These ranges, a start and an end each, laid end to end."""
        if len(ranges) <= _FEW_RANGES:
            parts = [self.between(start, end) for start, end in ranges.tolist()]
            return parts[0] if len(parts) == 1 else Stream.join(self.between(0, 0), *parts)
        starts, ends = ranges[ranges[:, 0] < ranges[:, 1]].T
        firsts = ooc.searchsorted(self.ends, starts, side="right")
        counts = ooc.searchsorted(self.ends, ends) + 1 - firsts
        owners = ooc.repeat(ooc.arange(len(counts)), counts)
        offsets, starts, ends = ooc.take_columns(
            [firsts - ooc.cumsum(counts) + counts, starts, ends], owners
        )
        documents, skips, own_ends, lengths = ooc.take_columns(
            [self.documents, self.skips, self.ends, self.lengths], ooc.arange(len(owners)) + offsets
        )
        low, high = np.maximum(own_ends - lengths, starts), np.minimum(own_ends, ends)
        skips = ooc.collect([(skips + low - own_ends + lengths).astype(np.int32)])
        return Stream(documents, skips, ooc.cumsum(high - low))

    def gaps(self, ranges: Ints) -> Ints:
        """The ranges before, between and after these ascending ones. Some may be empty."""
        return np.concatenate([[0], ranges.ravel(), [self.tokens]]).reshape(-1, 2)

    def replaced(self, ranges: Ints, other: "Stream") -> "Stream":
        """With the tokens of `other`, in their order, in place of these ascending ranges."""
        pieces = np.empty((2 * len(ranges) + 1, 2), np.int64)
        pieces[::2] = self.gaps(ranges)
        pieces[1::2, 1] = self.tokens + np.cumsum(ranges[:, 1] - ranges[:, 0])
        pieces[1::2, 0] = pieces[1::2, 1] - (ranges[:, 1] - ranges[:, 0])
        return Stream.collect([Stream.join(self, other).select(pieces)])  # which lets both go

    @staticmethod
    def join(*streams: "Stream") -> "Stream":
        columns = zip(*_end_to_end(streams), strict=True)
        return Stream(*map(ooc.concatenate, columns))

    @staticmethod
    def collect(streams: Iterable["Stream"]) -> "Stream":
        """Like `join`, for more of them than memory holds."""
        return Stream(*ooc.collect_columns(_end_to_end(streams)))


def _end_to_end(streams: Iterable[Stream]) -> Iterator[tuple[ooc.Array, ...]]:
    before = 0
    for stream in streams:
        yield stream.documents, stream.skips, stream.ends + before
        before += stream.tokens


@dataclass(frozen=True)
class ConcatenatedPools:
    """Pools whose documents are numbered as one series."""

    pools: Sequence[Pool]
    #: The number of each pool's first document, ascending.
    firsts: Sequence[int]

    def holding(self, documents: Ints) -> list[tuple[Pool, int]]:
        """Each pool that holds some of `documents`, however many, and its first number."""
        if len(self.pools) == 1:
            return [(self.pools[0], self.firsts[0])]
        pairs = list(zip(self.pools, self.firsts, strict=True))
        unseen = dict(pairs)
        for (some,) in ooc.blocks(documents):
            for pool, first in list(unseen.items()):
                if ((first <= some) & (some < first + pool.documents)).any():
                    del unseen[pool]
            if not unseen:
                break
        return [(pool, first) for pool, first in pairs if pool not in unseen]

    def gather(self, documents: Ints, column: Callable[[Pool], ooc.Array]) -> ooc.Array:
        """For each document, its row of its pool's column."""
        return ooc.take(self.joined(documents, column), documents)

    def joined(self, documents: Ints, column: Callable[[Pool], ooc.Array]) -> ooc.Array:
        """A row for each number. Only the pools that hold some of `documents` are asked."""
        parts, end = [], 0
        for pool, first in self.holding(documents) or [(self.pools[0], self.firsts[0])]:
            own = column(pool)
            blank = np.zeros(own.shape[1:], own.dtype)
            parts += [ooc.full(first - end, blank), own] if first > end else [own]
            end = first + len(own)
        return ooc.concatenate(parts) if len(parts) > 1 else ooc.settled(parts[0])

    def split(self, documents: Ints) -> Iterator[tuple[Pool, Any, Ints]]:
        """Each pool that holds some of `documents`, their places, and their numbers within it."""
        if len(self.pools) == 1:
            yield self.pools[0], slice(None), documents
            return
        owners = np.searchsorted(self.firsts, documents, side="right") - 1
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            places = np.flatnonzero(owners == owner)
            yield self.pools[owner], places, documents[places] - self.firsts[owner]

    def read(self, stream: Stream, offsets: Ints | None = None) -> NDArray[Any]:
        """`offsets`, if they are at hand, say where each span's document starts in its pool."""
        stream = stream.loaded()
        tokens, lengths = np.empty(stream.tokens, self.pools[0].dtype), ooc.load(stream.lengths)
        for pool, places, documents in self.split(stream.documents):
            starts = pool.offsets[documents] if offsets is None else offsets[places]
            skips, at = stream.skips[places], (stream.ends - lengths)[places]
            pool.read(starts + skips, lengths[places], tokens, at, (documents, skips))
        return tokens

    def read_blocks(self, stream: Stream, size: int) -> Iterator[tuple[Stream, NDArray[Any]]]:
        """Its spans and tokens, `size` tokens at a time. No page of the pools' index is mapped."""
        offsets = self.gather(stream.documents, lambda pool: pool.whole_column("offsets")[:-1])
        for start in range(0, stream.tokens, size):
            spans = stream.between(start, min(start + size, stream.tokens)).loaded()
            first = ooc.searchsorted(stream.ends, start, side="right")
            yield spans, self.read(spans, ooc.load(offsets[first : first + len(spans.ends)]))

    def following(self, stream: Stream, spans: Ints) -> NDArray[Any]:
        """The token after each of these spans in its own document, or else the separator."""
        documents, skips = stream.documents[spans], stream.skips[spans] + stream.lengths[spans]
        goes_on = np.empty(len(spans), bool)
        for pool, places, local in self.split(documents):
            goes_on[places] = skips[places] < pool.offsets[local + 1] - pool.offsets[local]
        tokens = np.full(len(spans), self.pools[0].separator)
        ends = np.arange(1, np.count_nonzero(goes_on) + 1)
        tokens[goes_on] = self.read(Stream(documents[goes_on], skips[goes_on], ends))
        return tokens
