"""Arrays in files: scratch files, which vanish with the array or the process, and stored ones."""

import errno
import math
import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike
from xxhash import xxh3_128

from data_interventions.out_of_core.array import Array, blocks, concatenate, lazy, load, row_bytes
from data_interventions.out_of_core.limits import fits, scratch_folder
from shadows_core.atomic import SCRATCH_PREFIX
from shadows_core.errors import InputError


def collect(parts: Iterable[Array]) -> Array:
    """One or more arrays, end to end. Each is let go once it is written."""
    return collect_columns((part,) for part in parts)[0]


def collect_columns(parts: Iterable[Sequence[Array]]) -> tuple[Array, ...]:
    """Like `collect`, for parts that have several arrays of one length."""
    parts, held, rows = iter(parts), list[Sequence[Array]](), 0
    for columns in parts:
        rows += len(columns[0])
        if not fits(rows, sum(map(row_bytes, columns))):
            held.append(columns)
            held.reverse()
            return _written(chain((held.pop() for _ in range(len(held))), parts))
        # A slice would keep all of the array that it was cut from.
        held.append([c if c.base is None else c.copy() for c in map(load, columns)])
    return tuple(held[0]) if len(held) == 1 else tuple(map(np.concatenate, zip(*held, strict=True)))


def _written(parts: Iterable[Sequence[Array]]) -> tuple[Array, ...]:
    """A column goes on in another file when a part needs a wider type."""
    files: dict[int, list[_Scratch]] = defaultdict(list)
    for part in parts:
        for number, column in enumerate(part):
            own = files[number]
            dtype = np.result_type(column.dtype, *[file.dtype for file in own])
            if not own or dtype != own[-1].dtype:
                own.append(_Scratch(dtype, column.shape[1:]))
            own[-1].append(column)
    stored = ([lazy(file.rows, file.read) for file in own] for own in files.values())
    return tuple(concatenate(own) if own[1:] else own[0] for own in stored)


class _Scratch:
    def __init__(self, dtype: np.dtype[Any], row: tuple[int, ...]) -> None:
        self.rows, self.dtype, self._row = 0, dtype, row
        self._folder = scratch_folder()
        with writing_scratch(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, array: Array) -> None:
        for (block,) in blocks(array):
            left = _bytes(block.astype(self.dtype, copy=False))
            with writing_scratch(self._folder):
                while len(left):  # a disk that is nearly full takes a part, and then refuses
                    left = left[self._file.write(left) :]
        self.rows += len(array)

    def read(self, start: int, end: int) -> Array:
        rows = np.empty((end - start, *self._row), self.dtype)
        return _filled(rows, self._file.fileno(), start * row_bytes(rows), self._folder)


@contextmanager
def writing_scratch(folder: Path) -> Iterator[None]:
    """A failure within it names the folder and a remedy."""
    try:
        yield
    except OSError as error:
        remedy = (
            "Raise `ulimit -n`"
            if error.errno == errno.EMFILE
            else "Make room there, or name another folder in SHADOWS_SCRATCH"
        )
        raise InputError(
            f"A scratch file could not be written to {folder} ({error.strerror}). {remedy}."
        ) from None


def scratch_directory() -> tempfile.TemporaryDirectory[str]:
    """For scratch files that need names, since other processes write them."""
    folder = scratch_folder()
    with writing_scratch(folder):
        folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder)


def open_raw(path: Path, dtype: DTypeLike, shape: Sequence[int], header: int = 0) -> Array:
    """It stays lazy, and holds neither the file open nor a page of it mapped."""

    def reader(start: int, end: int) -> Array:
        rows = np.empty((end - start, *shape[1:]), dtype)
        if start == end:
            return rows
        with path.open("rb", buffering=0) as file:
            return _filled(rows, file.fileno(), header + start * row_bytes(rows), path)

    return lazy(shape[0], reader)


def open_npy(path: Path) -> Array:
    """Like `open_raw`, for a file that `numpy.save` wrote."""
    with path.open("rb") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        (shape, is_by_column, dtype), header = read_header(file), file.tell()
    if dtype.hasobject or (is_by_column and math.prod(shape[1:]) > 1):
        return np.asarray(np.load(path))
    return open_raw(path, dtype, shape, header)


def save_npy(path: Path, array: Array) -> None:
    """The file that `numpy.save` would write."""
    description = npy.dtype_to_descr(array.dtype)
    with path.open("wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": description, "fortran_order": False, "shape": array.shape}
        )
        for (block,) in blocks(array):
            file.write(_bytes(block))


def digest(array: Array) -> str:
    """The XXH3-128 of its bytes."""
    state = xxh3_128()
    for (block,) in blocks(array):
        state.update(_bytes(block))
    return state.hexdigest()


def _bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _filled(rows: Array, descriptor: int, offset: int, name: Path) -> Array:
    left = _bytes(rows)
    while len(left):
        if not (size := os.preadv(descriptor, [left], offset)):
            raise InputError(
                f"{name} is cut off. Delete what it belongs to in work/, and run `dvc repro`."
            )
        left, offset = left[size:], offset + size
    return rows
