"""A run's tokens as spans of documents, laid end to end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Array, Ints
from data_interventions.pool.store import Pool


@dataclass(frozen=True)
class Stream:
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
        pairs = arrays.blocks(self.ends[1:], self.ends[:-1])
        return arrays.collect(chain([self.ends[:1]], starmap(np.subtract, pairs)))

    def between(self, start: int, end: int) -> "Stream":
        if start >= end:
            return Stream(self.documents[:0], self.skips[:0], self.ends[:0])
        if (start, end) == (0, self.tokens):
            return self
        first = int(self.ends.searchsorted(start, "right"))
        last = int(self.ends.searchsorted(end)) + 1
        skips = arrays.blockwise(np.copy, self.skips[first:last])
        ends = arrays.blockwise(lambda own: own - start, self.ends[first:last])
        skips[0] += start - (self.ends[first - 1] if first else 0)
        ends[-1] = end - start
        return Stream(self.documents[first:last], skips, ends)

    def select(self, ranges: Ints) -> "Stream":
        """These ranges, a start and an end each, laid end to end."""
        starts, ends = ranges[ranges[:, 0] < ranges[:, 1]].T
        if len(starts) == 1:
            return self.between(int(starts[0]), int(ends[0]))
        lasts = self.ends.searchsorted(ends) + 1
        counts = np.cumsum(lasts - self.ends.searchsorted(starts, "right"))
        # How far each range lies ahead of its place in the result, in spans and in tokens.
        spans_ahead, tokens_ahead = lasts - counts, ends - np.cumsum(ends - starts)

        def selected(places: Ints) -> tuple[Array, ...]:
            owners = counts.searchsorted(places, "right")
            spans = places + spans_ahead[owners]
            begins = np.where(spans > 0, self.ends[spans - 1], 0)
            skips = self.skips[spans] + np.maximum(starts[owners] - begins, 0).astype(np.int32)
            own_ends = np.minimum(self.ends[spans], ends[owners]) - tokens_ahead[owners]
            return self.documents[spans], skips, own_ends

        places = arrays.positions(0, int(counts.max(initial=0)))
        return Stream(*arrays.collect_columns(map(selected, places)))

    def gaps(self, ranges: Ints) -> Ints:
        """The ranges before, between and after these ascending ones. Some may be empty."""
        return np.concatenate([[0], ranges.ravel(), [self.tokens]]).reshape(-1, 2)

    def replaced(self, ranges: Ints, other: "Stream") -> "Stream":
        """With the tokens of `other`, in their order, in place of these ascending ranges."""
        pieces = np.empty((2 * len(ranges) + 1, 2), np.int64)
        pieces[::2] = self.gaps(ranges)
        pieces[1::2, 1] = self.tokens + np.cumsum(ranges[:, 1] - ranges[:, 0])
        pieces[1::2, 0] = pieces[1::2, 1] - (ranges[:, 1] - ranges[:, 0])
        return Stream.join([self, other]).select(pieces)

    @staticmethod
    def join(streams: Iterable["Stream"]) -> "Stream":
        def end_to_end() -> Iterator[tuple[Array, ...]]:
            before = 0
            for one in streams:
                for documents, skips, ends in arrays.blocks(one.documents, one.skips, one.ends):
                    yield documents, skips, ends + before
                before += one.tokens

        return Stream(*arrays.collect_columns(end_to_end()))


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
        for (some,) in arrays.blocks(documents):
            for pool, first in list(unseen.items()):
                if ((first <= some) & (some < first + pool.documents)).any():
                    del unseen[pool]
            if not unseen:
                break
        return [(pool, first) for pool, first in pairs if pool not in unseen]

    def gather(self, documents: Ints, column: Callable[[Pool], Array]) -> Array:
        """For each document, its row of its pool's column. Only pools that hold some are asked."""
        held = self.holding(documents) or [(self.pools[0], self.firsts[0])]
        columns = {pool: column(pool) for pool, _ in held}
        model = columns[held[0][0]]

        def rows(some: Ints) -> Array:
            if len(held) == 1:
                return model[some - held[0][1]]
            found = np.empty((len(some), *model.shape[1:]), model.dtype)
            for pool, places, local in self.split(some):
                found[places] = columns[pool][local]
            return found

        return arrays.blockwise(rows, documents)

    def split(self, documents: Ints) -> Iterator[tuple[Pool, Any, Ints]]:
        """Each pool that holds some of `documents`, their places, and their numbers within it."""
        if len(self.pools) == 1:
            yield self.pools[0], slice(None), documents
            return
        owners = np.searchsorted(self.firsts, documents, side="right") - 1
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            places = np.flatnonzero(owners == owner)
            yield self.pools[owner], places, documents[places] - self.firsts[owner]

    def read(self, stream: Stream) -> Array:
        tokens, lengths = np.empty(stream.tokens, self.pools[0].dtype), stream.lengths
        for pool, places, documents in self.split(stream.documents):
            skips, at = stream.skips[places], (stream.ends - lengths)[places]
            starts = pool.offsets[documents] + skips
            pool.read(starts, lengths[places], tokens, at, (documents, skips))
        return tokens

    def texts(self, spans: Stream, tokens: Array | None = None) -> list[str]:
        """Each span's text, without the separator before its document. `tokens` spares a read."""
        from data_interventions.pool.tokenizer import load_tokenizer

        tokenizer, prefix = load_tokenizer(self.pools[0].folder / "tokenizer")
        pieces = np.split(self.read(spans) if tokens is None else tokens, spans.ends[:-1])
        bare = [
            piece[max(len(prefix) - skip, 0) :].tolist()
            for piece, skip in zip(pieces, spans.skips, strict=True)
        ]
        return list(tokenizer.decode_batch(bare, skip_special_tokens=False))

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
