"""Finished results, under the content of the matrices that gave them.

So a result is found again whatever the model is called, wherever it lies and however it is
sharded, and is never found for a file that was edited.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import xxhash

from diagnostics.weights.tensors import Float64, Weights
from shadows_core.atomic import atomic_file

#: Raise this whenever a cached quantity would come out differently.
_VERSION = 1
_CHECKSUM_BYTES = 8


def digest(matrix: Weights) -> str:
    """A name for a contiguous matrix's content."""
    content = xxhash.xxh3_128(f"{matrix.dtype}{matrix.shape}".encode())
    content.update(matrix.data)
    return content.hexdigest()


class Cache:
    """Keeps results in memory, and in `folder` if there is one. Threads may share it."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder and folder / f"v{_VERSION}"
        self._memory: dict[str, Float64] = {}
        self._locks: dict[str, threading.Lock] = {}
        #: Why results could not be stored, if they could not. The work goes on without.
        self.failure: OSError | None = None

    def get(self, kind: str, inputs: Iterable[object], compute: Callable[[], Float64]) -> Float64:
        name = xxhash.xxh3_128_hexdigest(repr([kind, *inputs]).encode())
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._memory:
                path = self._folder and self._folder / name[:2] / name[2:]
                values = _load(path) if path else None
                if values is None:
                    values = np.asarray(compute(), "<f8")
                    self._store(path, values)
                self._memory[name] = values
            return self._memory[name]

    def _store(self, path: Path | None, values: Float64) -> None:
        if path is None:
            return
        try:
            with atomic_file(path) as scratch:
                scratch.write_bytes(xxhash.xxh3_64_digest(values.tobytes()) + values.tobytes())
        except OSError as error:
            self.failure = error


def _load(path: Path) -> Float64 | None:
    """None if the entry is absent, or was damaged as by a power cut."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if xxhash.xxh3_64_digest(content[_CHECKSUM_BYTES:]) == content[:_CHECKSUM_BYTES]:
            return np.frombuffer(content[_CHECKSUM_BYTES:], "<f8")
    return None
