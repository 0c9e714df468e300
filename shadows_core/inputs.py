"""Noticing that a file changes while a result is being made from it.

Whatever takes the fingerprint of an input notes the file here. A stage takes those of its spec
again as it starts, and so learns which files to watch. An edit shows in a file's size or time,
also one that was undone, so no file is read for this. Workers find the list by their environment.
An object in a store is checked whenever it is listed, since a read gives the listed version.
"""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from shadows_core.atomic import SCRATCH_PREFIX
from shadows_core.errors import InputError, first_few

#: A file's size and time; empty if it is missing.
Stamp = list[int]

_VARIABLE = "SHADOWS_WATCHED_FILES"
#: More files than this are a source's. To check them all after each shard would be quadratic.
_FEW = 100
_NAMED = 5

_noting: list["Watch"] = []


class InputChanged(InputError):
    """The work was done, or would be, from other inputs than it would be recorded under."""


@dataclass(frozen=True)
class Input:
    """Something outside the study's settings that a stage's spec has the fingerprint of."""

    #: As an error names it.
    name: str
    specified: object
    now: object


@dataclass
class Watch:
    stamps: dict[str, Stamp] = field(default_factory=dict)
    #: The files that any piece of the work may read, such as code and models.
    shared: list[str] = field(default_factory=list)
    #: The size and version of each URL.
    objects: dict[str, str] = field(default_factory=dict)

    def changed(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if path in self.stamps and stamp(path) != self.stamps[path]]


def stamp(path: str) -> Stamp:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return []
    return [status.st_size, status.st_mtime_ns]


def note_inputs(paths: Sequence[Path]) -> None:
    """Call this before the files are read."""
    for watch in _noting:
        given = [str(path.absolute()) for path in paths]
        new = {path: stamp(path) for path in given if path not in watch.stamps}
        watch.stamps |= new
        watch.shared += new if len(given) <= _FEW else ()


def note_object(url: str, version: str) -> None:
    """Call this for an object whose fingerprint is taken."""
    for watch in _noting:
        watch.objects.setdefault(url, version)


def require_version(url: str, version: str) -> None:
    """Call this for every object that is listed."""
    if (watch := current_watch()) and watch.objects.get(url, version) != version:
        raise changed_meanwhile([url])


@contextmanager
def noting_inputs() -> Iterator[Watch]:
    """Yield what will have the files that are fingerprinted within the block."""
    _noting.append(Watch())
    try:
        yield _noting[-1]
    finally:
        _noting.pop()


@contextmanager
def watching(watch: Watch, folder: Path) -> Iterator[None]:
    """Within the block, `require_unchanged` holds this process and its workers to these files."""
    path = folder / f"{SCRATCH_PREFIX}{uuid.uuid4().hex[:8]}-watched.json"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(vars(watch)))
    os.environ[_VARIABLE] = str(path.absolute())
    try:
        yield
    finally:
        del os.environ[_VARIABLE]
        path.unlink(missing_ok=True)


def current_watch() -> Watch | None:
    """This process's own copy, to which it may add files."""
    return _read(path) if (path := os.environ.get(_VARIABLE)) else None


def require_unchanged(own: Iterable[object] = (), everything: bool = False) -> None:
    """Call this before a result is kept. `own` are the files of a source that it was read from."""
    if watch := current_watch():
        local = (str(path.absolute()) for path in own if isinstance(path, Path))
        paths = watch.stamps if everything else [*watch.shared, *local]
        if changed := watch.changed(paths):
            raise changed_meanwhile(changed)


def changed_meanwhile(paths: Iterable[str]) -> InputChanged:
    return InputChanged(
        f"{listed(paths)} changed while it was in use, so nothing that was made from it since is "
        "kept. Run again, which takes it as it is now. If your own code writes that file, move it "
        "to a hidden folder, which is not watched."
    )


def listed(paths: Iterable[str]) -> str:
    return first_few(sorted(path.removeprefix(f"{Path.cwd()}/") for path in paths), _NAMED)


@lru_cache(maxsize=1)
def _read(path: str) -> Watch:
    content: Mapping[str, Any] = json.loads(Path(path).read_bytes())
    return Watch(**content)
