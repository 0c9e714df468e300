"""Tensors from a safetensors file.

The `safetensors` package gives bfloat16 only through torch, whose import takes longer than a small
model's analysis, and it maps the file, so that all that was read counts as memory in use.
"""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np

from diagnostics.weights.arrays import Weights
from diagnostics.weights.tensors import Tensor
from shadows_core.errors import InputError

_STORED_AS = {"F16": "<f2", "BF16": "<u2", "F32": "<f4", "F64": "<f8"}
#: The format's own limit.
_LARGEST_HEADER = 100_000_000


def read_safetensors(path: Path) -> dict[str, Tensor]:
    """The file's tensors. Only the header is read, and it is checked against the file's size."""
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if size > 8 and (length > _LARGEST_HEADER or file.peek(1)[:1] != b"{"):
            raise _damaged(path, "it does not start with a header")
        if size <= 8 or size < 8 + length:
            raise _cut_off(path, size, max(8 + length, 10))
        text = file.read(length)
    tensors, needed = {}, 8 + length
    try:
        for name, entry in json.loads(text).items():
            if name == "__metadata__":
                continue
            dtype, shape = str(entry["dtype"]), tuple(int(side) for side in entry["shape"])
            start, end = (8 + length + int(offset) for offset in entry["data_offsets"])
            wanted = math.prod(shape) * np.dtype(_STORED_AS.get(dtype, "u1")).itemsize
            if min(start - 8 - length, *shape, 0) < 0 or (
                dtype in _STORED_AS and end - start != wanted
            ):
                raise ValueError(f"the bytes of {name} do not fit its shape")
            needed = max(needed, end)
            tensors[name] = Tensor(name, shape, dtype, partial(_read, path, start, shape, dtype))
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise _damaged(path, f"its header is damaged: {error}") from None
    if size < needed:
        raise _cut_off(path, size, needed)
    return tensors


def _read(path: Path, start: int, shape: tuple[int, ...], dtype: str, index: int | None) -> Weights:
    stored = np.empty(shape if index is None else shape[1:], _STORED_AS[dtype])
    start += (index or 0) * stored.nbytes
    with path.open("rb") as file:
        file.seek(start)
        if file.readinto(stored.data) < stored.nbytes:
            raise _cut_off(path, path.stat().st_size, start + stored.nbytes)
    if dtype == "BF16":  # the upper half of a float32
        return np.asarray(np.left_shift(stored, 16, dtype=np.uint32)).view(np.float32)
    return stored.astype(np.float64 if dtype == "F64" else np.float32, copy=False)


def _cut_off(path: Path, size: int, needed: int) -> InputError:
    return InputError(
        f"{path} is cut off: it has {size:,} bytes, and needs at least {needed:,}. "
        "Download or copy it again."
    )


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is not a valid safetensors file ({cause}). Download or save it again."
    )
