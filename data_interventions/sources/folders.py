"""Which of a folder's files are its data, and what each file is called."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from shadows_core.errors import InputError, note
from shadows_core.locations import Location, Url, contents
from shadows_core.records import file_kind, saved_dataset_files

_ABOUT_THE_DATA = re.compile(
    r"(?i:(readme|licen[cs]e|copying|changelog|checksums|(md5|sha\d+)sums?)\.(txt|text|md|rst)"
    r"|(dataset_infos?|dataset_dict|state|manifest|meta|metadata|stats|index|config|croissant)"
    r"\.json|(readme|licen[cs]e)\.\w+)|(NOTICE|CITATION|MANIFEST|SOURCES|AUTHORS)\.(txt|md)"
)
_NAMES_SHOWN = 10
_NO_NAME = re.compile(r"(part|shard|chunk)?[-_]?\d+([-_]of[-_]\d+)?|train|test|dev|valid(ation)?")
_YEAR = re.compile(r"(19|20)\d\d")


def data_files(matches: Sequence[Location], place: str) -> list[Location]:
    """The data among files and folders, at any depth. All that is left out is named."""
    found = [(path, match.is_dir()) for match in matches for path in _inside(match)]
    saved = {p.parent: saved_dataset_files(p.parent) for p, _ in found if p.name == "state.json"}
    for folder, files in saved.items():
        splits = [other.name for other in saved if other.parent == folder.parent]
        if len(splits) > 1 and (folder.parent / "dataset_dict.json").exists():
            raise InputError(
                f"{place} holds the splits {', '.join(splits)}. Give the folder of each that you "
                f"mean, such as {folder.parent / max(splits, key='train'.__eq__)}."
            )
        if missing := [file for file in files if not file.is_file()]:
            raise InputError(f"{missing[0]} is missing from its data set. Copy or save it again.")
    for path in (path for path, in_folder in found if in_folder and file_kind(path)):
        if not path.exists() and not _ABOUT_THE_DATA.fullmatch(path.name):
            raise InputError(
                f"{place}: {path} links to a file that is not there, so a part of the data would "
                "be missing. Fetch or mount that file, or remove the link."
            )
    readable = [
        path
        for path, in_folder in found
        if (path.is_file() and file_kind(path)) or not in_folder
        if path in (saved.get(path.parent) or [path])
    ]
    files = _without_metadata(readable)
    kept = set(files)
    if files and (left := [path for path, _ in found if path not in kept]):
        names = ", ".join(
            str(p) if isinstance(p, Url) else os.path.relpath(p) for p in left[:_NAMES_SHOWN]
        )
        note(
            f"{place}: {len(left):,} of {len(found):,} files were left out, as metadata or because "
            f"they are no readable file of a known format: {names}"
            f"{', ...' * (len(left) > _NAMES_SHOWN)}. To read one, give its own path, ending in "
            "its format."
        )
    return files


def _inside(match: Location) -> list[Location]:
    if not match.is_dir():
        return [match]
    return [path for path in contents(match) if not _is_open_folder(path)]


def _is_open_folder(path: Location) -> bool:
    return path.is_dir() and (isinstance(path, Url) or os.access(path, os.R_OK | os.X_OK))


def _without_metadata(files: list[Location]) -> list[Location]:
    others = [path for path in files if not _ABOUT_THE_DATA.fullmatch(path.name)]
    if not others:
        return [path for path in files if file_kind(path) != "text"] or files
    texts = [path for path in others if path.stem.lower() != "metadata"]
    if not texts or any(file_kind(path) != "text" for path in texts):
        return others
    # A table named metadata lists the texts beside it, and among pages a README is one more.
    pages, kept = {path.suffix for path in texts} & {".md", ".rst"}, set(texts)
    return [path for path in files if path in kept or path.suffix in pages]


def file_names(paths: Iterable[Location]) -> dict[Location, str]:
    """Each file's name up to its first dot; and beyond, where more than shards differ there.

    `web.v1.jsonl` and `web.v2.jsonl` have two names, and `web.001.jsonl` and `web.002.jsonl` one.
    """
    groups: dict[str, dict[Location, list[str]]] = {}
    for path in paths:
        first, *parts = path.name.split(".")
        while parts and file_kind(Path(".".join([first, *parts]))):
            parts.pop()
        groups.setdefault(first, {})[path] = parts
    names: dict[Location, str] = {}
    for first, group in groups.items():
        numbers = [part for parts in group.values() for part in parts if part.isdigit()]
        years = set(numbers) if all(map(_YEAR.fullmatch, numbers)) else set()
        full = {
            path: ".".join([first, *(p for p in parts if p in years or not _NO_NAME.fullmatch(p))])
            for path, parts in group.items()
        }
        names |= full if len(set(full.values())) > 1 else dict.fromkeys(group, first)
    return names
