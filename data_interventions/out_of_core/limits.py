"""How large an array may be in memory, and where larger ones go. Neither changes a result."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

#: The limits count rows of up to this many bytes. Of wider rows, fewer are held.
_ROW_BYTES = 24


@dataclass(frozen=True)
class Limits:
    #: A longer array is kept on disk.
    rows: int = 12_000_000
    #: Of such an array, this many are worked on at once.
    block: int = 2**21
    #: For scratch files; None is the system's temporary folder.
    folder: Path | None = None


_LIMITS = ContextVar("limits", default=Limits())  # noqa: B039 (it is frozen)


@contextmanager
def limited(**changes: Any) -> Iterator[None]:
    token = _LIMITS.set(replace(_LIMITS.get(), **changes))
    try:
        yield
    finally:
        _LIMITS.reset(token)


def in_memory() -> AbstractContextManager[None]:
    """Within it every result is a NumPy array, however large."""
    return limited(rows=2**62)


def scratch_in(folder: Path) -> AbstractContextManager[None]:
    """The system's temporary folder is often small, or is itself in memory."""
    return limited(folder=folder)


def scratch_folder() -> Path:
    named = os.environ.get("SHADOWS_SCRATCH") or _LIMITS.get().folder
    return Path(named or tempfile.gettempdir()).expanduser()


def fits(rows: int, row_bytes: int = 0) -> bool:
    return rows * max(row_bytes, _ROW_BYTES) <= _LIMITS.get().rows * _ROW_BYTES


def block_rows(row_bytes: int = 0) -> int:
    return max(_LIMITS.get().block * _ROW_BYTES // max(row_bytes, _ROW_BYTES), 1)
