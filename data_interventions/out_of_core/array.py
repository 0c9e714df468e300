"""An array that is read, or worked out, a block at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from operator import itemgetter, methodcaller
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from data_interventions.out_of_core.limits import block_rows, fits

Array = NDArray[Any]
#: Gives the rows from a start to an end.
Reader = Callable[[int, int], Array]

#: NumPy adds up to this many numbers in one loop, and halves any longer stretch.
_PAIRWISE_BLOCK = 128


def _reduction(method: Callable[..., Any]) -> Callable[..., Any]:
    """With NumPy's arguments. The method itself reduces over all axes, and takes only `dtype`."""

    @wraps(method)
    def reduce(array: "DiskArray", *arguments: Any, **options: Any) -> Any:
        given = {key: value for key, value in options.items() if value is not None}
        if arguments or given.keys() - {"dtype"}:
            return getattr(np.asarray(array), method.__name__)(*arguments, **options)
        return method(array, **given)

    return reduce


class DiskArray(NDArrayOperatorsMixin):
    """It cannot be changed. Slices and arithmetic are lazy: they are done as blocks are read.

    Whatever else a NumPy array can do is done by loading it whole.
    """

    def __init__(self, length: int, reader: Reader, width: int = 0) -> None:
        empty = reader(0, 0)
        self.read, self.dtype, self.shape = reader, empty.dtype, (int(length), *empty.shape[1:])
        #: The bytes of the widest row that reading one of its own goes through.
        self.width = max(width, row_bytes(empty))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, str):
            return apply(itemgetter(which), cast(Array, self))
        if isinstance(which, slice) and which.step is None:
            rows = range(len(self))[which]
            return settled(part(cast(Array, self), rows.start, rows.start + len(rows)))
        if isinstance(which, int | np.integer):
            row = range(len(self))[which]
            return self.read(row, row + 1)[0]
        return np.asarray(self)[which]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        """For code that knows nothing of this class, which then needs the memory for all of it."""
        return np.asarray(load(cast(Array, self)), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        changed = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(one, DiskArray) for one in changed):
            return NotImplemented
        is_by_row = method == "__call__" and ufunc.nout == 1 and not ufunc.signature
        if is_by_row and options.keys() <= {"dtype"}:
            return apply(partial(ufunc, **options), *inputs)
        options = {key: _for_numpy(value) for key, value in options.items()}
        return getattr(ufunc, method)(*map(_for_numpy, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"A DiskArray has no {name}.")
        whole = np.asarray(self).view()
        whole.flags.writeable = False  # or `sort` would change a copy, and seem to have worked
        return getattr(whole, name)

    def __iter__(self) -> Iterator[Any]:
        return (row for (block,) in blocks(cast(Array, self)) for row in block)

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def astype(self, dtype: DTypeLike, **options: Any) -> Array:
        return apply(methodcaller("astype", dtype, **options), cast(Array, self))

    @_reduction
    def sum(self, dtype: DTypeLike | None = None) -> Any:
        """In NumPy's order of pairs, so that a sum of floats is rounded as NumPy rounds it."""
        return self._sum(0, len(self), dtype)

    def _sum(self, start: int, end: int, dtype: DTypeLike | None) -> Any:
        if end - start <= max(block_rows(self.width), _PAIRWISE_BLOCK):
            return self.read(start, end).sum(dtype=dtype)
        middle = start + (end - start) // 16 * 8
        return self._sum(start, middle, dtype) + self._sum(middle, end, dtype)

    @_reduction
    def any(self) -> bool:
        return any(block.any() for (block,) in blocks(cast(Array, self)))

    @_reduction
    def all(self) -> bool:
        return all(block.all() for (block,) in blocks(cast(Array, self)))

    @_reduction
    def min(self) -> Any:
        return np.min([block.min() for (block,) in blocks(cast(Array, self))])

    @_reduction
    def max(self) -> Any:
        return np.max([block.max() for (block,) in blocks(cast(Array, self))])


def _for_numpy(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, DiskArray) else value


def lazy(length: int, reader: Reader, width: int = 0) -> Array:
    return cast(Array, DiskArray(length, reader, width))


def row_bytes(array: Array) -> int:
    return array.dtype.itemsize * math.prod(array.shape[1:])


def width(*arrays: Array) -> int:
    return sum(a.width if isinstance(a, DiskArray) else row_bytes(a) for a in arrays)


def are_small(*arrays: Array) -> bool:
    """Whether NumPy may be given these whole."""
    return all(not isinstance(a, DiskArray) and fits(len(a), row_bytes(a)) for a in arrays)


def read(array: Array, start: int, end: int) -> Array:
    start, end = min(start, len(array)), min(end, len(array))
    return array.read(start, end) if isinstance(array, DiskArray) else array[start:end]


def part(array: Array, start: int, end: int) -> Array:
    """A slice that stays lazy, however short it is."""
    return lazy(end - start, lambda low, high: read(array, start + low, start + high), width(array))


def blocks(*arrays: Array, rows: int | None = None) -> Iterator[tuple[Array, ...]]:
    """The same rows of each of these, in turn. Empty arrays give one empty block."""
    if len({len(array) for array in arrays}) > 1:
        raise ValueError(f"Arrays differ in length: {[len(array) for array in arrays]}.")
    rows = rows or block_rows(width(*arrays))
    for start in range(0, max(len(arrays[0]), 1), rows):
        yield tuple(read(array, start, start + rows) for array in arrays)


def load(array: Array) -> Array:
    """As a NumPy array, however large."""
    if not isinstance(array, DiskArray):
        return array
    if len(array) <= block_rows(array.width):
        return np.ascontiguousarray(array.read(0, len(array)))
    whole, start = np.empty(array.shape, array.dtype), 0
    for (block,) in blocks(array):
        whole[start : start + len(block)] = block
        start += len(block)
    return whole


def settled(array: Array) -> Array:
    """As a NumPy array if it fits, and otherwise as a `DiskArray`."""
    if fits(len(array), row_bytes(array)):
        return load(array)
    return array if isinstance(array, DiskArray) else part(array, 0, len(array))


def apply(function: Callable[..., Array], *inputs: Any) -> Array:
    """A function that treats each row by itself, of arrays of one length and of scalars."""
    arrays = [one for one in inputs if getattr(one, "shape", ())]
    if are_small(*arrays):
        return function(*inputs)
    if len({len(array) for array in arrays}) > 1:
        raise ValueError(f"Arrays differ in length: {[len(array) for array in arrays]}.")

    def reader(start: int, end: int) -> Array:
        return function(*(read(x, start, end) if getattr(x, "shape", ()) else x for x in inputs))

    return settled(lazy(len(arrays[0]), reader, max(map(width, arrays))))


def arange(start: int, end: int | None = None) -> NDArray[np.int64]:
    start, end = (0, start) if end is None else (start, end)
    if fits(end - start):
        return np.arange(start, end)
    return lazy(end - start, lambda low, high: np.arange(start + low, start + high))


def full(length: int, value: Any, dtype: DTypeLike | None = None) -> Array:
    """`value` may be a whole row."""
    row = np.asarray(value, dtype)
    return settled(lazy(length, lambda start, end: np.full((end - start, *row.shape), row)))


def concatenate(arrays: Sequence[Array]) -> Array:
    """A large result copies nothing and keeps its parts, where `collect` lets each go."""
    counts = [len(array) for array in arrays]
    if are_small(*arrays) and fits(sum(counts), row_bytes(arrays[0])):
        return np.concatenate(arrays)
    return pieces(arrays, np.zeros(len(arrays), np.int64), np.array(counts))


def pieces(arrays: Sequence[Array], starts: Array, counts: Array) -> Array:
    """So many rows of each array from its start, end to end."""
    ends, dtype = np.cumsum(counts), np.result_type(*{array.dtype for array in arrays})
    begins = ends - counts

    def reader(start: int, end: int) -> Array:
        first, last = np.searchsorted(ends, start, side="right"), np.searchsorted(begins, end)
        found = [
            read(arrays[n], starts[n] + max(start - begins[n], 0), starts[n] + stop - begins[n])
            for n in range(first, last)
            if (stop := min(end, ends[n])) > begins[n]
        ]
        if len(found) == 1:
            return found[0].astype(dtype, copy=False)
        return np.concatenate(found or [read(arrays[0], 0, 0)], dtype=dtype)

    return settled(lazy(ends[-1], reader, max(map(width, arrays))))
