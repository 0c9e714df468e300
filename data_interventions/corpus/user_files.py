"""The files that a user's operation reads: those that its settings name, and those that it opens.

What it opens is known only once it runs, too late for its fingerprint. So the study pins each such
file as it is first found, and the fingerprint gains those that differ from their pins. No result
that was cached before a file was found has read that file.
"""

import ast
import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import source_from_cache
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import shadows_core
from data_interventions.sources.files import Files
from shadows_core.code import code_fingerprint, code_paths
from shadows_core.fingerprint import fingerprint
from shadows_core.imports import PACKAGES
from shadows_core.inputs import Stamp, changed_meanwhile, current_watch, stamp
from shadows_core.locations import objects_at
from shadows_core.pins import Pins, study_pins

#: Such as lists/* or *.txt. Other text with a star is likelier to be a regular expression.
_GLOB = re.compile(r"\w.*/.*\*|\*[\w-]*\.\w+$")


#: In place of a file's fingerprint.
_MISSING, _WRITTEN = "missing", "written"
#: What libraries read there differs from node to node.
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr", "/lib", "/lib64", "/bin", "/sbin")


@dataclass
class Opened:
    """What Python opens while a user's code runs, by absolute path."""

    #: As each was when it was first opened.
    read: dict[str, Stamp] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)

    def __enter__(self) -> None:
        _install_hook()
        _listening.append(self)

    def __exit__(self, *_: object) -> None:
        _listening.pop()


_listening: list[Opened] = []
#: A module may keep what it has read for as long as it lives.
_OPENED_BY: WeakKeyDictionary[ModuleType, Opened] = WeakKeyDictionary()


def import_users(name: str) -> ModuleType:
    """Bytecode is trusted within a second of an edit, so none is written."""
    opened, writes, sys.dont_write_bytecode = Opened(), sys.dont_write_bytecode, True
    try:
        with opened:
            module = import_module(name)
    finally:
        sys.dont_write_bytecode = writes
    _OPENED_BY.setdefault(module, opened)
    return module


@dataclass(frozen=True)
class UserCode:
    """A user's function or class, as module.name, with its settings as they were written."""

    name: str
    settings: Mapping[str, Any]

    def changed_files(self, files: Files) -> dict[str, str]:
        """The fingerprints of the files that it opens, where they are not as first found."""
        if not (pins := study_pins()):
            return {}
        subject, (opened, spelt) = self._subject(), self._found(pins)
        first = pins.of(subject)
        unchanged = {n for n, was in opened.read.items() if _stamp(pins.root / n) == was}
        written = opened.written | {name for name in first if _WRITTEN in first[name]}
        now = _fingerprints(sorted((first.keys() | unchanged | spelt) - written), pins, files)
        pins.add(subject, {name: value for name, value in now.items() if name not in first})
        return {name: value for name, value in now.items() if first.get(name, {value}) != {value}}

    def opened_files(self) -> list[str]:
        """The names of those that it has been seen to read in this study."""
        first = pins.of(self._subject()) if (pins := study_pins()) else {}
        return sorted(name for name in first if _WRITTEN not in first[name])

    def fingerprint(self, opened: list[str], files: Files) -> str:
        """Of its code, the files that its settings name and `opened`. It needs no study."""
        named = named_fingerprints(self.settings, files)
        others = _fingerprints(opened, Pins(files.root), files)
        return fingerprint([code_fingerprint(self._module), named, others])

    @contextmanager
    def running(self) -> Iterator[Opened]:
        """Yield what to enter while it runs. The files that it opened are then pinned."""
        yield _OPENED_BY[import_users(self._module)]
        if not (pins := study_pins()):
            return
        opened = self._found(pins)[0]
        if not (opened.read or opened.written):
            return
        subject, watch = self._subject(), current_watch()
        first, changed = pins.of(subject), []
        pins.add(subject, {n: _WRITTEN for n in opened.written if _WRITTEN not in first.get(n, ())})
        written = opened.written | {name for name in first if _WRITTEN in first[name]}
        read = {name: was for name, was in opened.read.items() if name not in written}
        watched = watch.stamps if watch else {}
        new = [name for name in read if str(pins.root / name) not in watched]
        now = _fingerprints(new, pins, Files(pins.root, pins.cache / "data"))
        for name, was in read.items():
            path = pins.root / name
            # A file that is not watched had no pin when the stage began, or it is a folder.
            has_moved_on = (
                watch and was and name in now and first.get(name, {now[name]}) != {now[name]}
            )
            if has_moved_on or _stamp(path) != was or watched.get(str(path), was) != was:
                changed.append(str(path))
        if changed:
            raise changed_meanwhile(changed)
        pins.add(subject, {name: value for name, value in now.items() if name not in first})
        for name in written if watch else ():
            watched.pop(str(pins.root / name), None)

    @property
    def _module(self) -> str:
        return self.name.rpartition(".")[0]

    def _subject(self) -> str:
        which = fingerprint([self.settings, code_fingerprint(self._module)])
        return f"{self.name}-{which[:16]}"

    def _found(self, pins: Pins) -> tuple[Opened, set[str]]:
        """By their names in the study: what it has opened here, and the files that its code spells.

        Modules that share a helper share what they opened, since the helper may have kept it.
        The names in the code stand for what a compiled library opens without Python.
        """
        own, found = code_paths(self._module), Opened()
        for module, opened in list(_OPENED_BY.items()):
            is_current = sys.modules.get(module.__name__) is module
            if is_current and _can_locate(module) and own & (code := code_paths(module.__name__)):
                for path, was in opened.read.items():
                    if Path(path) not in code and (name := _name_in_study(path, pins.root)):
                        found.read[name] = was
                found.written |= {n for p in opened.written if (n := _name_in_study(p, pins.root))}
        places = (
            os.path.abspath(folder / os.path.expanduser(text))  # noqa: PTH100, PTH111
            for path in own
            for text in _strings_in(path, *stamp(str(path)))
            for folder in {pins.root, path.parent}
        )
        spelt = (p for p in places if os.path.isfile(p) and Path(p) not in own)  # noqa: PTH113
        return found, {name for path in spelt if (name := _name_in_study(path, pins.root))}


def _can_locate(module: ModuleType) -> bool:
    return Path(module.__file__ or "").is_file()


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _listening or event not in ("open", "sqlite3.connect", "os.listdir", "os.scandir"):
        return
    if not isinstance(arguments[0], str | bytes | os.PathLike):  # a file that is open already
        return
    path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
        _listening[-1].written.add(path)
    elif path not in _listening[-1].read:
        with suppress(ValueError):
            path = source_from_cache(path) if path.endswith(".pyc") else path
        _listening[-1].read.setdefault(path, _stamp(Path(path)))


def _stamp(path: Path) -> Stamp:
    """A folder's time also changes with hidden files, so it has none."""
    return [] if os.path.isdir(path) else stamp(str(path))  # noqa: PTH112


def _name_in_study(text: str, root: Path) -> str | None:
    """Relative where it can be, so that the study may move. None if it is not the user's data."""
    path = Path(text)
    is_inside = path.is_relative_to(root)
    name = path.relative_to(root) if is_inside else path
    home = Path(shadows_core.__file__).parents[1]
    ours = [root / "work", root / "pins", *(home / top for top in (*PACKAGES, "shadows_core"))]
    system = map(Path, [sys.prefix, sys.base_prefix, *_SYSTEM])
    unwatched = [
        *ours,
        *(folder for folder in system if not root.is_relative_to(folder) or not is_inside),
    ]
    if (
        path == root
        or text in sys.path
        or any(path.is_relative_to(folder) for folder in unwatched)
        or any(
            part.startswith((".", "__pycache__")) or part.endswith("-packages")
            for part in name.parts
        )
    ):
        return None
    return name.as_posix()


def _fingerprints(names: list[str], pins: Pins, files: Files) -> dict[str, str]:
    """A folder has that of the names in it."""
    found, paths = dict.fromkeys(names, _MISSING), {}
    for name in names:
        if os.path.isfile(path := pins.root / name):  # noqa: PTH113
            paths[name] = path
        elif os.path.isdir(path):  # noqa: PTH112
            inside = (entry.name for entry in path.glob("[!._]*") if entry.suffix != ".py")
            found[name] = fingerprint(sorted(inside))
    digests = files.fingerprints(list(paths.values())) if paths else []
    return found | dict(zip(paths, digests, strict=True))


@cache
def _strings_in(code: Path, *_version: int) -> set[str]:
    constants = (
        n.value for n in ast.walk(ast.parse(code.read_bytes())) if isinstance(n, ast.Constant)
    )
    return {text for text in constants if isinstance(text, str) and text.isprintable()}


def named_fingerprints(setting: Any, files: Files) -> list[str]:
    """One for each file, folder and glob that is named, at any depth, here or in a bucket."""
    found = []
    for text in _texts(setting):
        # Unlike pathlib's, these take any text: one too long for a name, or "~nobody".
        path = files.root / os.path.expanduser(text)  # noqa: PTH111
        if os.path.isfile(path):  # noqa: PTH113
            found += files.fingerprints([path])
        elif objects := objects_at(text):
            found.append(fingerprint([list(map(str, objects)), files.fingerprints(objects)]))
        elif inside := _files_inside(path, bool(_GLOB.search(text)), files):
            digests = files.fingerprints(list(inside.values()))
            found.append(fingerprint(dict(zip(inside, digests, strict=True))))
    return found


def _texts(setting: Any) -> Iterator[str]:
    if isinstance(setting, Mapping | list | tuple):
        for item in setting.values() if isinstance(setting, Mapping) else setting:
            yield from _texts(item)
    elif isinstance(setting, str):
        yield setting


def _files_inside(path: Path, is_glob: bool, files: Files) -> dict[str, Path]:
    """By their names within the folder, so that a new name counts and a moved study does not."""
    folder = Path(*takewhile(lambda part: "*" not in part, path.parts)) if is_glob else path
    pattern = str(path.relative_to(folder)) if is_glob else "**"
    if not os.path.isdir(folder):  # noqa: PTH112
        return {}
    # "/", "." and "" are likelier to be text. Besides, what holds the study changes as it runs.
    own = (files.root.resolve(), (files.cache or files.root).resolve())
    if "**" in pattern and any(place.is_relative_to(folder.resolve()) for place in own):
        return {}
    names = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
    return {n: folder / n for n in names if "__pycache__" not in n and (folder / n).is_file()}
