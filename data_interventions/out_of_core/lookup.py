"""Random access to an array on disk. Requests are grouped by block, and each block is read once."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from data_interventions.arrays import Ints
from data_interventions.out_of_core.array import (
    Array,
    DiskArray,
    arange,
    are_small,
    blocks,
    full,
    load,
    read,
    row_bytes,
)
from data_interventions.out_of_core.buckets import Buckets
from data_interventions.out_of_core.files import collect, collect_columns
from data_interventions.out_of_core.limits import block_rows, fits
from data_interventions.out_of_core.scans import cumsum

Side = Literal["left", "right"]
#: Is given requests, the number of a block's first row, and that block of each table.
Answer = Callable[[Array, int, Sequence[Array]], Sequence[Array]]


def take(table: Array, places: Array) -> Array:
    return take_columns([table], places)[0]


def take_columns(tables: Sequence[Array], places: Ints) -> Sequence[Array]:
    """The same rows of each table. A table on disk takes no negative places."""
    if not getattr(places, "shape", ()):  # a number, or a list
        return [load(table).take(places, axis=0) for table in tables]

    def answer(asked: Ints, first: int, held: Sequence[Array]) -> list[Array]:
        local = asked - first if first else asked
        return [table.take(local, axis=0) for table in held]

    return _look_up(tables, places, answer, lambda rows: _block_of_place(len(tables[0]), rows))


def searchsorted(ascending: Array, values: Any, side: Side = "left") -> Any:
    if getattr(values, "shape", ()):
        return search(
            [ascending],
            values,
            lambda asked, first, held: [first + np.searchsorted(held[0], asked, side)],
            side,
        )
    if isinstance(ascending, DiskArray):
        return (bisect_left if side == "left" else bisect_right)(ascending, values)
    return np.searchsorted(ascending, values, side)


def interp(x: Array, xp: Array, fp: Array) -> Array:
    return search([xp, fp], x, lambda asked, _, held: [np.interp(asked, held[0], held[1])], "right")


def search(tables: Sequence[Array], values: Array, answer: Answer, side: Side) -> Array:
    """Answer each value from the block in which it would stand in the ascending first table."""

    def block_of(rows: int) -> Callable[[Array], Array]:
        keys = tables[0]
        firsts = np.array([keys[row] for row in range(rows, len(keys), rows)], keys.dtype)
        return lambda asked: np.searchsorted(firsts, asked, side)

    return _look_up(tables, values, answer, block_of)[0]


def _look_up(
    tables: Sequence[Array],
    requests: Array,
    answer: Answer,
    block_of: Callable[[int], Callable[[Array], Array]],
) -> Sequence[Array]:
    size = sum(map(row_bytes, tables))
    rows = block_rows(size)
    if are_small(*tables):
        if are_small(requests) and fits(len(requests), size):
            return answer(requests, 0, tables)
        return collect_columns(answer(asked, 0, tables) for (asked,) in blocks(requests, rows=rows))
    starts = range(0, max(len(tables[0]), 1), rows)
    routed = Buckets.of([requests], block_of(rows), len(starts), rows, with_order=True)
    counts, order = routed.counts, routed.columns[1]

    def answers(requests: Buckets) -> Iterator[Sequence[Array]]:
        for first, (asked,) in zip(starts, requests, strict=True):
            if len(asked) or not first:
                # With the next block's first row, for a value that lies between the two.
                held = [read(table, first, first + rows + 1) for table in tables]
                yield from (answer(some, first, held) for (some,) in blocks(asked, rows=rows))

    found = Buckets(collect_columns(answers(Buckets(routed.columns[:1], counts))), counts.T)
    del routed
    return collect_columns(
        [_unordered(column, places) for column in columns]
        for (places,), columns in zip(blocks(order, rows=rows), found, strict=True)
    )


def _unordered(values: Array, order: Array) -> Array:
    result = np.empty(values.shape, values.dtype)
    result[order] = read(values, 0, len(values))
    return result


def _block_of_place(length: int, rows: int) -> Callable[[Ints], Ints]:
    def block_of(places: Ints) -> Ints:
        if len(places) and not 0 <= places.min() <= places.max() < length:
            raise IndexError(f"A place is outside an array of {length:,} rows.")
        return places // rows

    return block_of


def put(
    base: Array,
    places: Ints,
    values: Any,
    write: Callable[[Array, Ints, Any], None] = np.ndarray.__setitem__,
) -> Array:
    """A copy of `base` after `write(base, places, values)`, which goes through them in order."""
    columns = [places, values] if getattr(values, "shape", ()) else [places]

    def written(first: int, end: int, own: Sequence[Array]) -> Array:
        block = read(base, first, end).copy()
        for at, *some in blocks(*own):
            write(block, at - first if first else at, some[0] if some else values)
        return block

    if are_small(base):
        return written(0, len(base), columns)
    rows = block_rows(row_bytes(base))
    starts = range(0, max(len(base), 1), rows)
    buckets = Buckets.of(columns, _block_of_place(len(base), rows), len(starts))
    return collect(written(at, at + rows, own) for at, own in zip(starts, buckets, strict=True))


def marks(length: int, places: Ints) -> Array:
    """True at these places."""
    return put(full(length, False), places, True)


def bincount(bins: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    length = max(int(bins.max()) + 1 if len(bins) else 0, minlength)
    if fits(length) and are_small(bins, *[weights] if weights is not None else []):
        return np.bincount(bins, weights, minlength)
    if weights is None:
        return put(full(length, 0), bins, 1, np.add.at)
    return put(full(length, 0.0), bins, weights.astype(np.float64), np.add.at)


def repeat(values: Array, counts: Ints) -> Array:
    total = int(counts.sum())
    if are_small(values, counts) and fits(total):
        return np.repeat(values, counts)
    return take(values, searchsorted(cumsum(counts), arange(total), "right"))
