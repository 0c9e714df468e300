"""A stable external sort, by distribution: a sample of the keys sets the buckets' bounds."""

from collections.abc import Iterator, Sequence

import numpy as np

from data_interventions.arrays import Ints
from data_interventions.out_of_core.array import Array, arange, are_small, blocks, width
from data_interventions.out_of_core.buckets import Buckets
from data_interventions.out_of_core.files import collect_columns
from data_interventions.out_of_core.limits import block_rows

#: A bucket that is still too large for memory is distributed again.
_MOST_BOUNDS = 2048
_SAMPLES_A_BOUND = 32


def sort(keys: Array) -> Array:
    return sort_by(keys, keys)[0]


def argsort(keys: Array) -> Ints:
    return _stable_order(keys) if are_small(keys) else sort_by(keys, arange(len(keys)))[0]


def sort_by(keys: Array, *columns: Array) -> Sequence[Array]:
    """These columns, which may include `keys`, in the order of the keys. Ties keep theirs."""
    if are_small(keys, *columns):
        return _in_memory(keys, columns)
    return collect_columns(_sorted_parts(keys, columns))


def _sorted_parts(keys: Array, columns: Sequence[Array]) -> Iterator[Sequence[Array]]:
    if are_small(keys, *columns):
        yield _in_memory(keys, columns)
        return
    stored = {id(column): column for column in (keys, *columns)}
    bounds = _bounds(keys, block_rows(width(*stored.values())))

    def bucket_of(some: Array) -> Array:
        """A bound's own key has a bucket to itself, which needs no sorting however large."""
        below = np.searchsorted(bounds, some)
        is_bound = bounds.take(below, mode="clip") == some if len(bounds) else False
        return np.asarray(2 * below + (is_bound | (some != some)))

    for number, own in enumerate(Buckets.of([*stored.values()], bucket_of, 2 * len(bounds) + 2)):
        by_identity = dict(zip(stored, own, strict=True))
        wanted = [by_identity[id(column)] for column in columns]
        yield from [wanted] if number % 2 else _sorted_parts(own[0], wanted)


def _bounds(keys: Array, rows: int) -> Array:
    count, rng = min(len(keys) // rows + 1, _MOST_BOUNDS), np.random.default_rng(0)
    drawn = [
        block[rng.integers(len(block), size=-(-_SAMPLES_A_BOUND * count * len(block) // len(keys)))]
        for (block,) in blocks(keys)
        if len(block)
    ]
    ascending = np.sort(np.concatenate(drawn)) if drawn else keys[:0]
    return np.unique(ascending[len(ascending) // count // 2 :: max(len(ascending) // count, 1)])


def _in_memory(keys: Array, columns: Sequence[Array]) -> list[Array]:
    if all(column is keys for column in columns) and keys.dtype.kind in "iu":
        return [np.sort(keys)] * len(columns)
    order = _stable_order(keys)
    return [column.take(order, axis=0) for column in columns]


def _stable_order(keys: Array) -> Ints:
    """NumPy sorts integers far faster than it orders them, so places go in the low bits."""
    if keys.dtype.kind not in "iu" or keys.dtype.itemsize <= 2 or not len(keys):
        return np.argsort(keys, kind="stable")
    low, high, bits = int(keys.min()), int(keys.max()), len(keys).bit_length()
    lost = max((high - low).bit_length() + bits - 64, 0)
    packed = keys.astype(np.uint64)
    packed -= np.uint64(low % 2**64)
    packed >>= np.uint64(lost)
    packed <<= np.uint64(bits)
    packed |= np.arange(len(keys), dtype=np.min_scalar_type(len(keys)))
    packed.sort()
    packed &= np.uint64(2**bits - 1)
    order = packed.view(np.int64)
    if lost and ((nearly := keys.take(order))[1:] < nearly[:-1]).any():
        return order.take(np.argsort(nearly, kind="stable"))
    return order
