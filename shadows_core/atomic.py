"""Outputs that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRATCH_PREFIX = ".partial-"


def scratch_beside(path: Path, ending: str = "") -> Path:
    """A free name, which by default no search for the ending of `path` finds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{SCRATCH_PREFIX}{uuid.uuid4().hex[:8]}{ending}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` if the block succeeds."""
    scratch = scratch_beside(path, f"-{path.name}")  # some writers choose a format by suffix
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces the folder `path` if the block succeeds."""
    scratch, replaced = (scratch_beside(path, f"-{path.name}") for _ in range(2))
    scratch.mkdir()
    try:
        yield scratch
        if path.exists():
            path.rename(replaced)
        scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        shutil.rmtree(replaced, ignore_errors=True)


@contextmanager
def first_to_finish(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `path` unless another process has made that meanwhile.

    The winner's folder stays, since it may be in use.
    """
    scratch = scratch_beside(path)
    scratch.mkdir()
    try:
        yield scratch
        try:
            scratch.rename(path)
        except OSError:
            if not path.is_dir():
                raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file or a tree a second name, with no second copy where hard links work."""
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        for child in source.iterdir():
            link_or_copy(child, target / child.name)
        return
    with atomic_file(target) as scratch:
        try:
            os.link(source.resolve(), scratch)
        except OSError:
            shutil.copyfile(source, scratch)
