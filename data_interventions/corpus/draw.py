"""Documents in the order in which a window would take them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from data_interventions import out_of_core as ooc
from data_interventions.arrays import Ints
from data_interventions.corpus.stream import Stream
from data_interventions.out_of_core import permutation
from shadows_core.errors import InputError


class ShortageError(InputError):
    """There is less text than was asked for."""


@dataclass(frozen=True)
class Draw:
    """A window takes tokens from the front until it is full. The rest is its reserve.

    The arrays of a large one are on disk: see `out_of_core`.
    """

    #: Numbers in the registry. One may occur many times.
    documents: Ints
    #: The tokens taken from each: all of it, unless `cut` shortened it.
    lengths: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.documents)

    def __getitem__(self, which: Any) -> "Draw":
        """Index with a slice, a mask or positions, as in NumPy."""
        columns = (self.documents, self.lengths)
        if not isinstance(which, np.ndarray | ooc.DiskArray):
            return Draw(*(column[which] for column in columns))
        if which.dtype == bool:
            return Draw(*(ooc.compress(cast(ooc.Array, which), column) for column in columns))
        return Draw(*ooc.take_columns(columns, cast(Ints, which)))

    @cached_property
    def ends(self) -> Ints:
        return ooc.cumsum(self.lengths)

    @property
    def middles(self) -> NDArray[np.float64]:
        return self.ends - self.lengths / 2

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))

    def count(self, tokens: int) -> int:
        """How many documents it takes to reach `tokens`; all, if they do not."""
        return min(int(ooc.searchsorted(self.ends, tokens)) + (tokens > 0), len(self))

    def cut(self, tokens: int) -> "Draw":
        """The first `tokens` exactly, or all if there are fewer."""
        count = self.count(tokens)
        if not count:
            return self[:0]
        last = self.lengths[count - 1] - max(self.ends[count - 1] - tokens, 0)
        lengths = ooc.concatenate([self.lengths[: count - 1], np.array([last], self.lengths.dtype)])
        return Draw(self.documents[:count], lengths)

    def stream(self, tokens: int) -> Stream:
        count = self.count(tokens)
        ends = np.minimum(self.ends[:count], tokens)
        return Stream(self.documents[:count], ooc.full(count, 0, np.int32), ends)

    def loaded(self) -> "Draw":
        """With NumPy arrays, however large."""
        return Draw(ooc.load(self.documents), ooc.load(self.lengths))

    @staticmethod
    def join(*draws: "Draw") -> "Draw":
        return Draw(
            ooc.concatenate([draw.documents for draw in draws]),
            ooc.concatenate([draw.lengths for draw in draws]),
        )

    @staticmethod
    def merge(parts: Iterable[tuple["Draw", NDArray[np.float64]]]) -> "Draw":
        """The documents of all parts, in the order of the times that each comes with."""
        columns = ((times, draw.documents, draw.lengths) for draw, times in parts)
        return Draw(*ooc.sort_by(*ooc.collect_columns(columns)))

    def grouped(self, groups: NDArray[Any], count: int) -> list["Draw"]:
        """The documents of each group, from 0 to below `count`, in their order."""
        return list(self.each_group(groups, count))

    def each_group(self, groups: NDArray[Any], count: int) -> Iterator["Draw"]:
        """Like `grouped`, with one group in memory at a time."""
        narrow = groups.astype(np.min_scalar_type(count))  # NumPy sorts these by radix
        ordered = Draw(*ooc.sort_by(narrow, self.documents, self.lengths))
        ends = np.cumsum(ooc.load(ooc.bincount(groups, minlength=count))).tolist()
        return (ordered[first:end] for first, end in pairwise([0, *ends]))

    def shuffled(self, rng: np.random.Generator) -> "Draw":
        return self[permutation(len(self), rng)]

    def passes(self, count: int, rng: np.random.Generator) -> "Draw":
        """All of it so many times over, each time in a new order."""
        each = (self.shuffled(rng) for _ in range(count))
        columns = ((draw.documents, draw.lengths) for draw in each)
        return Draw(*ooc.collect_columns(columns)) if count > 0 else self[:0]

    def blend(self, other: "Draw") -> "Draw":
        """Both draws, each spread evenly over the whole."""
        if not len(self) or not len(other):
            return self if len(self) else other
        return Draw.merge((draw, draw.middles / draw.ends[-1]) for draw in (self, other))
