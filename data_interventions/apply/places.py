"""The shards to read, the folder to write them to, and what keeps the two apart."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from data_interventions.sources.files import Files
from data_interventions.sources.folders import file_names
from shadows_core.errors import InputError
from shadows_core.locations import Location, Url, filesystem, locate, matches, reaching
from shadows_core.records import file_kind

#: The folder in the output for all but the shards. No file in it stays with a suffix of data.
BOOKS = ".shadows"
_WILDCARD = re.compile(r"[*?[]")


def state(path: Location) -> str:
    """Changes with the content, and takes no reading."""
    if isinstance(path, Url):
        return f"{path.seen().size} {path.seen().version}"
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}"


@dataclass(frozen=True)
class Shard:
    path: Location
    #: Its path in the output.
    name: str
    state: str
    #: What `domain_field: _file` gives.
    file_name: str


def list_shards(patterns: Sequence[str], root: Path) -> list[Shard]:
    """Each is named from the folder that holds all the sources in its store."""
    found: dict[Location, tuple[Location, tuple[str, ...]]] = {}
    tops: dict[str, list[tuple[str, ...]]] = {}
    for pattern in patterns:
        top, _ = _split(pattern, root)
        tops.setdefault(_store(top), []).append(top.resolve().parts)
        for path in Files(root).find([pattern], "SOURCE"):
            if not file_kind(path):
                raise InputError(
                    f"The name of {path} does not tell its format. Rename it to end in .jsonl, "
                    ".parquet, .arrow, .csv, .tsv or .txt, or leave it out."
                )
            below = path.parts[len(top.parts) :]
            if ".." in below:
                raise InputError(f'{pattern} has ".." after a wildcard. Write it without.')
            found.setdefault(path.resolve(), (path, (*top.resolve().parts, *below)))
    common = {store: len(_shared(folders)) for store, folders in tops.items()}
    names, shards = file_names(path for path, _ in found.values()), dict[str, Shard]()
    for path, parts in found.values():
        name = "/".join(parts[common[_store(path)] :])
        if name in shards:
            raise InputError(
                f"{shards[name].path} and {path} would both be written to {name}. Apply the "
                "condition to each source with an --out of its own."
            )
        shards[name] = Shard(path, name, state(path), names[path])
    return [shards[name] for name in sorted(shards)]


def _shared(folders: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    return list(takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False)))


def _split(pattern: str, root: Path) -> tuple[Location, tuple[str, ...]]:
    """The last folder that a pattern spells out, and its parts after that."""
    whole = top = locate(pattern, root)
    is_glob = matches(pattern, root) != [whole]
    if is_glob:
        spelt = len(root.parts) if isinstance(whole, Path) and whole.is_relative_to(root) else 0
        plain = takewhile(lambda part: not _WILDCARD.search(part), whole.parts[spelt:])
        for _ in whole.parts[spelt + len(list(plain)) :]:
            top = top.parent
    elif not whole.is_dir():
        top = whole.parent
    return top, whole.parts[len(top.parts) :]


def _store(path: Location) -> str:
    return "" if isinstance(path, Path) else f"{type(filesystem(path)[0])} {path.parts[0]}"


def _below(path: Location, folder: Location) -> tuple[str, ...] | None:
    """Its parts below the folder, wherever links lead; None if it is not in it."""
    parts, top = path.resolve().parts, folder.resolve().parts
    return (
        parts[len(top) :] if parts[: len(top)] == top and _store(path) == _store(folder) else None
    )


def require_apart(
    out: Location, patterns: Sequence[str], inputs: Sequence[Location], root: Path
) -> None:
    """No input is in `out`, and nothing that is written there would be taken for an input."""
    if isinstance(out, Url) and (
        _WILDCARD.search(out.text) or {".", ".."} & set(out.text.split("/"))
    ):
        raise InputError(
            f'--out {out} has a wildcard, "." or "..". Give the plain URL of a folder.'
        )
    for path in inputs:
        if _below(path, out) is not None:
            raise InputError(f"--out {out} holds the input {path}. Give a new folder.")
    for pattern in patterns:
        top, rest = _split(pattern, root)
        # A link among a folder's files may lead to a folder elsewhere, which is read whole.
        linked = {p.parent for p in inputs if not rest and p.parts[: len(top.parts)] == top.parts}
        for folder in (top, *linked):
            below = _below(out, folder)
            if below is not None and all(map(fnmatchcase, below, takewhile("**".__ne__, rest))):
                raise InputError(f"--out {out} is inside the input {pattern}. Give a new folder.")


@dataclass(frozen=True)
class Output:
    """A folder, here or in a store, in which each file appears whole or not at all."""

    folder: Location

    def __truediv__(self, name: str) -> "Output":
        return Output(self.folder / name)

    def __str__(self) -> str:
        return str(self.folder)

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, str]]:
        """fsspec's file system, and the folder's path in it."""
        url = self.folder
        with reaching(url) if isinstance(url, Url) else nullcontext():
            yield filesystem(url) if isinstance(url, Url) else (LocalFileSystem(), str(url))

    @property
    def for_datatrove(self) -> tuple[str, Any]:
        with self.opened() as (fs, path):
            return path, fs

    def names(self) -> list[str]:
        """Of the files at any depth, hidden ones and links too."""
        with self.opened() as (fs, path):
            found = fs.find(path) if fs.exists(path) else []
        return [name[len(path) + 1 :] for name in found if not name.endswith("/")]

    def read(self, name: str) -> bytes | None:
        with self.opened() as (fs, path), suppress(FileNotFoundError):
            return bytes(fs.cat_file(f"{path}/{name}"))
        return None

    def write(self, name: str, content: bytes, scratch: Path) -> None:
        with self.writing(name, scratch) as path:
            path.write_bytes(content)

    @contextmanager
    def writing(self, name: str, scratch: Path) -> Iterator[Path]:
        """Yield a path to write to. If a file is then there, it gets its name."""
        is_local = isinstance(self.folder, Path)
        if is_local:
            scratch.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=scratch if is_local else None) as folder:
            yield (file := Path(folder, "partial"))
            if not file.exists():
                return
            if isinstance(target := self.folder / name, Path):
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
            else:
                with self.opened() as (fs, path):
                    fs.put_file(str(file), f"{path}/{name}")

    def remove(self) -> None:
        if isinstance(self.folder, Url):
            names = self.names()
            with self.opened() as (fs, path), suppress(FileNotFoundError):
                fs.rm([f"{path}/{name}" for name in names] or path)
        elif self.folder.is_dir():
            shutil.rmtree(self.folder)
        else:
            self.folder.unlink(missing_ok=True)
