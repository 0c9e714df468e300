"""Documents in the order in which a window would take them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Floats, Ints
from data_interventions.corpus.stream import Stream
from shadows_core.errors import InputError


class ShortageError(InputError):
    """There is less text than was asked for."""


@dataclass(frozen=True)
class Draw:
    """A window takes tokens from the front until it is full. The rest is its reserve."""

    #: Numbers in the registry. One may occur many times.
    documents: Ints
    #: The tokens taken from each: all of it, unless `cut` shortened it.
    lengths: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.documents)

    def __getitem__(self, which: Any) -> "Draw":
        """Index with a slice, a mask or positions, as in NumPy."""
        columns = (self.documents, self.lengths)
        if not isinstance(which, np.ndarray):
            return Draw(*(column[which] for column in columns))
        if which.dtype == bool:
            return Draw(*(arrays.compress(which, column) for column in columns))
        return Draw(*(arrays.take(column, which) for column in columns))

    @cached_property
    def ends(self) -> Ints:
        return arrays.cumsum(self.lengths)

    @property
    def middles(self) -> Floats:
        return arrays.blockwise(lambda end, length: end - length / 2, self.ends, self.lengths)

    @property
    def progress(self) -> Floats:
        """Each document's middle, as a fraction of all tokens."""
        middles = self.middles
        middles /= max(self.tokens, 1)
        return middles

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))

    def count(self, tokens: int) -> int:
        """How many documents it takes to reach `tokens`; all, if they do not."""
        return min(int(self.ends.searchsorted(tokens)) + (tokens > 0), len(self))

    def cut(self, tokens: int) -> "Draw":
        """The first `tokens` exactly, or all if there are fewer."""
        count = self.count(tokens)
        if not count:
            return self[:0]
        lengths = arrays.blockwise(np.copy, self.lengths[:count])
        lengths[-1] -= max(self.ends[count - 1] - tokens, 0)
        return Draw(self.documents[:count], lengths)

    def stream(self, tokens: int) -> Stream:
        count = self.count(tokens)
        skips = arrays.blockwise(lambda ends: np.zeros(len(ends), np.int32), self.ends[:count])
        ends = arrays.blockwise(lambda ends: np.minimum(ends, tokens), self.ends[:count])
        return Stream(self.documents[:count], skips, ends)

    @staticmethod
    def join(*draws: "Draw") -> "Draw":
        return Draw(*arrays.collect_columns((draw.documents, draw.lengths) for draw in draws))

    @staticmethod
    def merge(parts: Iterable[tuple["Draw", Floats]]) -> "Draw":
        """The documents of all parts, in the order of the times that each comes with."""
        columns = ((times, draw.documents, draw.lengths) for draw, times in parts)
        times, documents, lengths = arrays.collect_columns(columns)
        return Draw(documents, lengths)[arrays.argsort(times)]

    def grouped(self, groups: NDArray[Any], count: int) -> Iterator["Draw"]:
        """The documents of each group, from 0 to below `count`, in their order."""
        ordered = self[arrays.argsort(groups.astype(np.min_scalar_type(count)))]
        sizes = arrays.bincount(groups, np.broadcast_to(1, len(groups)), count)
        ends = np.cumsum(sizes.astype(np.int64)).tolist()
        return (ordered[first:end] for first, end in pairwise([0, *ends]))

    def distinct(self) -> "Draw":
        """Each document once, at the greatest length that it has, in the order of their numbers."""
        firsts, members = arrays.distinct(self.documents)
        lengths = arrays.take(self.lengths, firsts)
        for places, some in arrays.blocks(members, self.lengths):
            np.maximum.at(lengths, places, some)
        return Draw(arrays.take(self.documents, firsts), lengths)

    def shuffled(self, rng: np.random.Generator) -> "Draw":
        return self[arrays.permutation(len(self), rng)]

    def passes(self, count: int, rng: np.random.Generator) -> "Draw":
        """All of it so many times over, each time in a new order."""
        each = (self.shuffled(rng) for _ in range(count))
        columns = ((draw.documents, draw.lengths) for draw in each)
        return Draw(*arrays.collect_columns(columns)) if count > 0 else self[:0]

    def blend(self, other: "Draw") -> "Draw":
        """Both draws, each spread evenly over the whole."""
        if not len(self) or not len(other):
            return self if len(self) else other
        return Draw.merge((draw, draw.progress) for draw in (self, other))
