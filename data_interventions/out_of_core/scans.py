"""What one pass over an array gives."""

from collections.abc import Iterator

import numpy as np

from data_interventions.arrays import Ints
from data_interventions.out_of_core.array import (
    Array,
    apply,
    arange,
    are_small,
    blocks,
    concatenate,
)
from data_interventions.out_of_core.files import collect


def cumsum(counts: Array) -> Ints:
    def sums() -> Iterator[Ints]:
        total = 0
        for (block,) in blocks(counts, rows=len(counts) if are_small(counts) else None):
            ends = block.astype(np.int64)
            ends[:1] += total
            np.cumsum(ends, out=ends)
            total = ends[-1] if len(ends) else 0
            yield ends

    return collect(sums())


def diff(ends: Ints) -> Ints:
    """The counts whose `cumsum` these are."""
    return apply(np.subtract, ends, concatenate([np.zeros(1, ends.dtype), ends])[:-1])


def compress(mask: Array, values: Array) -> Array:
    if are_small(mask, values):
        return np.asarray(values[mask])
    return collect(block[wanted] for wanted, block in blocks(mask, values))


def flatnonzero(mask: Array) -> Ints:
    return np.flatnonzero(mask) if are_small(mask) else compress(mask, arange(len(mask)))
