"""What the functions of the API do with their arguments before any work starts."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from shadows_core.errors import InputError
from shadows_core.locations import local_path

Paths: TypeAlias = str | Path | Iterable[str | Path]


def as_texts(paths: Paths) -> list[str]:
    """One path or name, or several."""
    return [str(paths)] if isinstance(paths, str | os.PathLike) else [str(p) for p in paths]


def writable_folder(out: str | Path) -> Path:
    """Fail before the work and not after it, and make no folder for work that may be refused."""
    out = local_path(out, "--out")
    existing = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(
            f"--out {out} cannot be written ({existing}: {error.strerror}). Choose another folder."
        ) from None
    return out
