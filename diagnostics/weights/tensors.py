"""Stored tensors that are read only when asked for, and those of a safetensors file."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from shadows_core.errors import InputError

#: Weights: float32, which holds float16 and bfloat16 exactly, or float64.
Weights: TypeAlias = NDArray[np.floating[Any]]
Float64: TypeAlias = NDArray[np.float64]
#: Along the first axis; None for all of a tensor.
Index: TypeAlias = int | slice | None

#: The types that can be analysed, under their safetensors names.
FLOAT_TYPES = frozenset({"F16", "BF16", "F32", "F64"})


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    #: `read(None)` gives all of it, and `read(i)` its slice i along the first axis.
    read: Callable[[Index], Weights]


@dataclass(frozen=True)
class Checkpoint:
    """The tensors of one model, with the content of its `config.json` if it has one."""

    #: What messages call it.
    origin: str
    tensors: Mapping[str, Tensor]
    config: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    #: The files that its tensors are read from; an adapter's come before those of its base.
    files: tuple[Path, ...] = ()
    #: Where its configuration and tokenizer may lie, in the same order.
    folders: tuple[Path, ...] = ()

    def folder_with(self, *patterns: str) -> Path:
        """The first of its folders that has such a file; else the first."""
        found = (f for f in self.folders if any(any(f.glob(pattern)) for pattern in patterns))
        return next(found, self.folders[0])


def read_safetensors(path: Path) -> dict[str, Tensor]:
    """The file's tensors. Only the header is read, and it is checked against the file's size."""
    with _opened(path) as file:
        slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        return {
            name: Tensor(name, tuple(s.get_shape()), s.get_dtype(), partial(_read, path, name))
            for name, s in slices.items()
        }


def _read(path: Path, name: str, index: Index) -> Weights:
    # Mapped pages count as memory in use, so the file is mapped only for a slice, and briefly.
    with _opened(path, "pread" if index is None else "mmap") as file:
        if file.get_slice(name).get_dtype() == "BF16":
            return _read_bfloat16(path, name, index)
        stored: Weights = file.get_tensor(name) if index is None else file.get_slice(name)[index]
    return stored if stored.dtype == np.float64 else stored.astype(np.float32, copy=False)


def _read_bfloat16(path: Path, name: str, index: Index) -> Weights:
    """It is the upper half of a float32. A library that gives NumPy the type is slow to import."""
    whole = np.asarray(np.memmap(path, mode="r"))
    header_end = 8 + int.from_bytes(whole[:8].tobytes(), "little")
    entry = json.loads(whole[8:header_end].tobytes())[name]
    bits = whole[header_end:][slice(*entry["data_offsets"])].view("<u2").reshape(entry["shape"])
    wanted = bits if index is None else bits[index]
    return np.asarray(np.left_shift(wanted, 16, dtype=np.uint32)).view(np.float32)


@contextmanager
def _opened(path: Path, backend: str = "pread") -> Iterator[Any]:
    try:
        with safe_open(path, "numpy", backend=backend) as file:
            yield file
    except SafetensorError as error:
        raise InputError(
            f"{path} is cut off, damaged or not a safetensors file ({error}). "
            "Download, copy or save it again."
        ) from None
