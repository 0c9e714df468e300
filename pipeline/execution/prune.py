"""Removing what a study no longer needs: half-written or damaged files, and old caches."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.execution.activity import read_activity, still_running
from pipeline.execution.locks import exclusive, no_stage_runs
from pipeline.execution.repository import Repository, being_written
from pipeline.layout import Layout
from pipeline.stages.specs import SPEC
from shadows_core.atomic import SCRATCH_PREFIX
from shadows_core.errors import InputError

#: Entries that are large, and that a stage's output is linked to for as long as it uses them. Any
#: other kind, such as a teacher's answers or a download, is small or costly, and counts as in use.
_LINKED = ("data/text/*", "data/tokens/*/*", "data/pools/*", "data/tokenizers/*", "starts/*")
#: No stage could make these again: the settings that each stage ran with, and finished runs.
_NEVER = ("executed/*", "replaced/*", "states/whole-*")
_LEFTOVERS = "half-written files"

_Inode = tuple[int, int]


@dataclass(frozen=True)
class Pruned:
    #: The bytes that were removed, by their folder in `work/cache`.
    removed: dict[str, int]
    #: What the disk gains. A file that DVC's cache or an output also holds gives nothing back.
    freed: int
    #: The bytes that stay, by folder.
    kept: dict[str, int]


def remove_leftovers(layout: Layout) -> None:
    """Remove half-written files and folders, unless a stage may be writing them.

    The caller has made sure that no job is queued, since a lock may not reach other nodes.
    """
    with no_stage_runs(layout) as is_idle:
        if is_idle:
            for path in _leftovers(layout):
                _remove(path)


def remove_damaged(repository: Repository, say: Callable[[str], None]) -> None:
    if damaged := repository.evict_damaged():
        say(
            f"Warning: {damaged} of the study's files were damaged in place, and so in DVC's cache "
            "too. What they belong to will be made again, training included. To fetch them from a "
            "remote instead, stop now and run `dvc pull --force`."
        )


def prune(layout: Layout, everything: bool = False, dry_run: bool = False) -> Pruned:
    """Remove unused entries of the cache; with `everything`, all that a stage can make again."""
    with exclusive(layout, "submit", writes=False), no_stage_runs(layout) as is_idle:
        if read_activity(layout):
            raise still_running("and they use work/cache")
        if not is_idle or being_written(layout):
            raise InputError("A stage is running, and uses work/cache. Wait for it, or stop it.")
        leftovers = _leftovers(layout)
        entries = [
            entry
            for entry in (_replaceable(layout) if everything else _unused(layout))
            if not any(part.startswith(SCRATCH_PREFIX) for part in _place(layout, entry))
        ]
        outcome = _sizes(layout, leftovers, entries)
        if not dry_run:
            for path in leftovers:
                _remove(path)
            for entry in entries:  # renamed first, since half an entry would pass for a whole one
                _remove(entry.rename(entry.with_name(SCRATCH_PREFIX + entry.name)))
    return outcome


def _leftovers(layout: Layout) -> list[Path]:
    found = []
    for top in (layout.work, layout.root / "runs", layout.results):
        for parent, folders, files in os.walk(top):
            found += [Path(parent, n) for n in folders + files if n.startswith(SCRATCH_PREFIX)]
            folders[:] = [name for name in folders if not name.startswith(SCRATCH_PREFIX)]
    return found


def _replaceable(layout: Layout) -> list[Path]:
    """A folder that is a link, say to another disk, is emptied and stays."""
    kinds = layout.cache.glob("*")
    entries = {entry for kind in kinds for entry in (kind.iterdir() if kind.is_dir() else [kind])}
    return sorted(entries - {entry for pattern in _NEVER for entry in layout.cache.glob(pattern)})


def _unused(layout: Layout) -> list[Path]:
    outputs = [path for path in layout.work.glob("*") if path != layout.cache]
    in_use = {_inode(status) for _, status in _files([*outputs, layout.root / "runs"])}
    # What is newer than the last stage that finished is the work so far of an interrupted one.
    finished = max((s.st_mtime_ns for _, s in _files([layout.cache / "executed"])), default=0)
    unused = [
        entry
        for pattern in _LINKED
        for entry in layout.cache.glob(pattern)
        if not any(_inode(s) in in_use or s.st_mtime_ns > finished for _, s in _files([entry]))
    ]
    specs = (SPEC.read_if_valid(path, "code") for path in layout.specs.glob("spectra/*.json"))
    if codes := {spec["code"] for spec in specs if spec}:  # spectra are kept by their code
        unused += [path for path in layout.cache.glob("spectra/*") if path.name not in codes]
    return unused


def _sizes(layout: Layout, leftovers: list[Path], entries: list[Path]) -> Pruned:
    gone = dict(_files([*leftovers, *entries]))
    half_written = {path for path, _ in _files(leftovers)}
    removed, kept = Counter[str](), Counter[str]()
    for path, status in gone.items():
        removed[_LEFTOVERS if path in half_written else _kind(layout, path)] += status.st_size
    for path, status in _files(layout.cache.glob("*")):
        if path not in gone:
            kept[_kind(layout, path)] += status.st_size
    names = Counter(_inode(status) for status in gone.values())
    last = {_inode(s): s.st_size for s in gone.values() if names[_inode(s)] == s.st_nlink}
    return Pruned(dict(removed), sum(last.values()), dict(kept))


def _place(layout: Layout, path: Path) -> tuple[str, ...]:
    return path.relative_to(layout.cache).parts


def _kind(layout: Layout, path: Path) -> str:
    parts = _place(layout, path)
    return "/".join(parts[:2]) if parts[0] == "data" else parts[0]


def _files(tops: Iterable[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    for top in tops:
        below = (Path(parent, name) for parent, _, names in os.walk(top) for name in names)
        yield from ((path, path.lstat()) for path in ([top] if top.is_file() else below))


def _inode(status: os.stat_result) -> _Inode:
    return status.st_dev, status.st_ino


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
