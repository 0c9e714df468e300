"""NumPy arrays with an entry for each document or span, of which a pool may have billions.

Every array here is a real one, and any NumPy function works on it. These functions differ from
NumPy's own in where a large result lies: in a scratch file that is mapped into memory, whose pages
the kernel can write out and take back. They make no temporary larger than a block.
"""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from shadows_core.errors import InputError

Array = NDArray[Any]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

#: A larger result goes to a scratch file. Neither size changes any value.
MEMORY_BYTES = 10**8
BLOCK_ROWS = 2**20

_SCRATCH = ContextVar[Path | None]("scratch", default=None)
_REMEDIES: dict[int | None, str] = {
    errno.EMFILE: "Raise `ulimit -n`",
    errno.ENOMEM: "Raise `ulimit -v`, which counts mapped files, or run the stage as a job",
}


@contextmanager
def scratch_in(folder: Path) -> Iterator[None]:
    """The system's temporary folder is often small, or is itself in memory."""
    token = _SCRATCH.set(folder)
    try:
        yield
    finally:
        _SCRATCH.reset(token)


@contextmanager
def writing_scratch() -> Iterator[Path]:
    """Gives the folder for scratch files. A failure to write there names it, and a remedy."""
    named = os.environ.get("SHADOWS_SCRATCH") or _SCRATCH.get() or gettempdir()
    folder = Path(named).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        remedy = _REMEDIES.get(
            error.errno, "Make room there, or name another folder in SHADOWS_SCRATCH"
        )
        raise InputError(
            f"A scratch file could not be written to {folder} ({error.strerror}). {remedy}."
        ) from None


def blocks(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    """The same rows of each array, in turn. Empty arrays give one empty block."""
    if len({len(array) for array in arrays}) > 1:
        raise ValueError(f"Arrays differ in length: {[len(array) for array in arrays]}.")
    for start in range(0, max(len(arrays[0]), 1), BLOCK_ROWS):
        yield tuple(array[start : start + BLOCK_ROWS] for array in arrays)


def positions(start: int, end: int) -> Iterator[Ints]:
    """The blocks of `numpy.arange`."""
    for first in range(start, max(end, start + 1), BLOCK_ROWS):
        yield np.arange(first, min(first + BLOCK_ROWS, end))


def collect(parts: Iterable[Array]) -> Array:
    """One or more arrays of one type, end to end. Each is let go once it is written."""
    return collect_columns((part,) for part in parts)[0]


def collect_columns(parts: Iterable[Sequence[Array]]) -> Sequence[Array]:
    """Like `collect`, for parts that have several columns."""
    parts, held, size = iter(parts), list[Sequence[Array]](), 0
    for columns in parts:
        held.append(columns)
        size += sum(column.nbytes for column in columns)
        if size > MEMORY_BYTES and len(held) > 1:
            held.reverse()
            models = [np.concatenate([c[:0] for c in same]) for same in zip(*held, strict=True)]
            return _mapped(chain((held.pop() for _ in range(len(held))), parts), models)
    return held[0] if len(held) == 1 else [np.concatenate(c) for c in zip(*held, strict=True)]


def _mapped(parts: Iterable[Sequence[Array]], models: Sequence[Array]) -> list[Array]:
    """The files have no names, so they vanish with their arrays, or with a killed process.

    They are written before they are mapped, so that a full disk is an error and not a SIGBUS.
    """
    with ExitStack() as stack:
        with writing_scratch() as folder:
            files = [stack.enter_context(TemporaryFile("r+b", 0, dir=folder)) for _ in models]
        for columns in parts:
            with writing_scratch():
                for file, column, model in zip(files, columns, models, strict=True):
                    _append(file, column, model.dtype)
        with writing_scratch():
            return [
                np.asarray(np.memmap(file, model.dtype, "r+")).reshape(-1, *model.shape[1:])
                for file, model in zip(files, models, strict=True)
            ]


def _append(file: IO[bytes], array: Array, dtype: np.dtype[Any]) -> None:
    for (block,) in blocks(array):
        left = _bytes(block.astype(dtype, copy=False))
        while len(left):  # a disk that is nearly full takes a part, and then refuses
            left = left[file.write(left) :]


def _bytes(block: Array) -> memoryview:
    return np.ascontiguousarray(block).reshape(-1).view(np.uint8).data


def blockwise(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, for a function that treats each row by itself."""
    return collect(function(*block) for block in blocks(*arrays))


def take(table: Array, places: Array) -> Array:
    return blockwise(table.__getitem__, places)


def compress(mask: Mask, values: Array) -> Array:
    return blockwise(np.ndarray.__getitem__, values, mask)


def marks(length: int, places: Ints) -> Mask:
    """True at these places. At a byte an entry, masks stay in memory."""
    mask = np.zeros(length, bool)
    mask[places] = True
    return mask


def cumsum(counts: Array) -> Ints:
    def totals() -> Iterator[Ints]:
        before = 0
        for (block,) in blocks(counts):
            yield (ends := np.cumsum(block, dtype=np.int64) + before)
            before = ends[-1] if len(ends) else 0

    return collect(totals())


def bincount(bins: Array, weights: Array, minlength: int = 0) -> Floats:
    totals = np.zeros(max(int(bins.max(initial=-1)) + 1, minlength))
    for some, weight in blocks(bins, weights):
        np.add.at(totals, some, weight.astype(np.float64))
    return totals


def digest(*parts: Array) -> str:
    """The XXH3-128 of their bytes, end to end."""
    state = xxh3_128()
    for (block,) in chain.from_iterable(map(blocks, parts)):
        state.update(_bytes(block))
    return state.hexdigest()


def argsort(keys: Array) -> Ints:
    """A stable order.

    NumPy sorts integers in place, in long stretches that suit a mapped file, and far faster than it
    orders them. So it is given each key's leading bits, with the key's place in the bits below.
    """
    if len(keys) <= BLOCK_ROWS:
        return np.argsort(keys, kind="stable")
    low, high = _unsigned(np.array([np.fmin.reduce(keys), keys.max()]))
    bits = len(keys).bit_length()
    lost, place = max(int(high - low).bit_length() + bits - 64, 0), np.uint64(2**bits - 1)
    packed = collect(
        (_unsigned(block) - low) >> lost << bits | at.view(np.uint64)
        for (block,), at in zip(blocks(keys), positions(0, len(keys)), strict=True)
    )
    packed.sort()
    # Keys with the same leading bits are now together. No piece between these cuts parts them.
    probes = packed[::BLOCK_ROWS]
    cuts = np.union1d(
        packed.searchsorted(probes & ~place), packed.searchsorted(probes | place, "right")
    )
    packed &= place
    order = packed.view(np.int64)
    for start, end in pairwise([*cuts, len(order)]) if lost else ():
        piece = order[start:end]
        piece[:] = take(piece, argsort(take(keys, piece)))
    return order


def _unsigned(keys: Array) -> NDArray[np.uint64]:
    """Integers in the order of the keys. As in NumPy, -0.0 equals 0.0, and NaN comes last."""
    if keys.dtype.kind in "ub":
        return keys.astype(np.uint64, copy=False)
    if keys.dtype.kind == "f":
        keys = np.where(np.isnan(keys), np.nan, keys.astype(np.float64) + 0.0).view(np.int64)
        keys ^= keys >> 63 & 2**63 - 1
    return keys.astype(np.int64, copy=False).view(np.uint64) ^ np.uint64(2**63)


def permutation(size: int, rng: np.random.Generator) -> Ints:
    """A random order. Sorting random keys is faster than swapping, which misses the cache."""
    place, raw = np.uint64(2 ** size.bit_length() - 1), rng.bit_generator.random_raw
    order = collect(raw(len(at)) & ~place | at.view(np.uint64) for at in positions(0, size))
    order.sort()
    order &= place
    return order.view(np.int64)


def is_new(values: Array) -> Mask:
    """Marks each value that differs from the one before it, and the first."""
    mask = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=mask[1:])
    return mask


def unique(values: Array) -> Array:
    ascending = blockwise(np.copy, values)
    ascending.sort()
    return compress(is_new(ascending), ascending)


def searchsorted(ascending: Array, values: Array) -> Ints:
    def found(block: Array) -> Ints:
        order, places = np.argsort(block), np.empty(len(block), np.int64)
        places[order] = ascending.searchsorted(block[order])  # in order, the cache is hit
        return places

    return blockwise(found, values)


def isin(values: Array, others: Array) -> Mask:
    if not len(known := unique(others)):
        return np.zeros(len(values), bool)
    return blockwise(
        lambda some: known.take(searchsorted(known, some), mode="clip") == some, values
    )


def distinct(values: Array) -> tuple[Ints, Ints]:
    """The index and the inverse of `numpy.unique`."""
    order = argsort(values)
    firsts = compress(is_new(take(values, order)), order)
    return firsts, searchsorted(take(values, firsts), values)


class Repeats(NamedTuple):
    """For each entry whose value came before, three places. They are ordered by value."""

    own: Ints
    #: Of the last entry with its value before it, and of the first.
    previous: Ints
    first: Ints


def repeats(values: Array) -> Repeats:
    order = argsort(values)
    is_later = blockwise(lambda at, before: values[at] == values[before], order[1:], order[:-1])
    own, previous = compress(is_later, order[1:]), compress(is_later, order[:-1])
    opens = np.ones(len(own), bool)
    opens[1:] = previous[1:] != own[:-1]
    groups = cumsum(opens)
    groups -= 1
    return Repeats(own, previous, take(compress(opens, previous), groups))
