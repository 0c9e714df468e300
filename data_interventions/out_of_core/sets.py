"""Equal values, found by sorting."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_interventions.arrays import Ints
from data_interventions.out_of_core.array import Array, arange, concatenate, full
from data_interventions.out_of_core.lookup import put, search, take
from data_interventions.out_of_core.scans import compress, cumsum
from data_interventions.out_of_core.sorting import argsort, sort, sort_by


class Repeats(NamedTuple):
    """For each entry whose value came before, three places. They are ordered by value."""

    own: Ints
    #: Of the last entry with its value before it, and of the first.
    previous: Ints
    first: Ints


def is_new(values: Array) -> Array:
    """Marks each value that differs from the one before it, and the first."""
    return concatenate([np.ones(min(len(values), 1), bool), values[1:] != values[:-1]])


def unique(values: Array) -> Array:
    ascending = sort(values)
    return compress(is_new(ascending), ascending)


def distinct(values: Array) -> tuple[Ints, Ints]:
    """The index and the inverse of `numpy.unique`."""
    ascending, order = sort_by(values, values, arange(len(values)))
    opens = is_new(ascending)
    return compress(opens, order), put(full(len(values), 0), order, cumsum(opens) - 1)


def repeats(values: Array) -> Repeats:
    ascending, order = sort_by(values, values, arange(len(values)))
    is_later = ascending[1:] == ascending[:-1]
    own, previous = compress(is_later, order[1:]), compress(is_later, order[:-1])
    opens = concatenate([np.ones(min(len(own), 1), bool), previous[1:] != own[:-1]])
    return Repeats(own, previous, take(compress(opens, previous), cumsum(opens) - 1))


def isin(values: Array, others: Array) -> Array:
    if not len(others):
        return full(len(values), False)

    def answer(asked: Array, _: int, held: Sequence[Array]) -> list[Array]:
        order, found = argsort(asked), np.empty(len(asked), bool)  # in order, the cache is hit
        ascending = asked.take(order)
        found[order] = held[0].take(np.searchsorted(held[0], ascending), mode="clip") == ascending
        return [found]

    return search([sort(others)], values, answer, "left")
