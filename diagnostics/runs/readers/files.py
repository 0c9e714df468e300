"""From a manifest's globs to files, and to the step of each."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from diagnostics.runs.readers.manifest import Globs, ImportedRun
from diagnostics.weights.steps import step_folders, step_in
from shadows_core.errors import InputError, nearest
from shadows_core.locations import local_path

#: As lm-evaluation-harness and lighteval put it into the names of their files.
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d.:-]*\d")

_HUB_REVISION = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?@[\w./-]+")
_NOT_A_STEP = re.compile(
    r"(seed|shots?|run|rank|shard|part|job|size|lr|tokens?|samples|epochs?|version|attempt"
    r"|(?<![a-z])([sv]|ep|tok))[-_=/]?$"
)
#: What is read of a folder that a glob names.
_IN_A_FOLDER = {
    "results": ("**/*.json", "scores.csv"),
    "samples": ("**/samples_*.jsonl*",),
    "logs": ("**/trainer_state.json", "**/*tfevents*", "wandb_export*.csv"),
}


@dataclass(frozen=True)
class Found:
    path: Path
    #: As the manifest would write it.
    shown: str
    #: The step that the manifest gives it.
    step: int | None = None


def find(run: ImportedRun, key: str, root: Path) -> list[Found]:
    """The files of `results`, `samples` or `logs`, or the folders of `checkpoints`."""
    found: dict[Path, Found] = {}
    for step, pattern in _patterns(getattr(run, key)):
        paths = [inner for path in _matching(pattern, root) for inner in _inside(path, key)]
        if not paths and key == "checkpoints" and _HUB_REVISION.fullmatch(pattern):
            found[Path(pattern)] = Found(Path(pattern), pattern, step)
        elif not paths:
            wanted = root / pattern
            beside = [p.name for p in wanted.parent.iterdir()] if wanted.parent.is_dir() else []
            raise InputError(
                f'{run.name}: {key} "{pattern}" matches no file that can be read.'
                f"{nearest(wanted.name, beside)} Paths start from {root.absolute()}."
            )
        for path in paths:  # by its real name, so that a link to the latest is not a second copy
            shown = os.path.relpath(path, root)
            if not path.is_symlink() or path.resolve() not in found:
                found[path.resolve()] = Found(path, shown, step)
    return list(found.values())


def named_file(run: ImportedRun, key: str, root: Path) -> Path | None:
    """That of `batches`, `corpus` or `settings`. A Megatron export may go by its prefix."""
    if not (name := getattr(run, key)):
        return None
    for path in (root / name, *[root / f"{name}.bin"] * (key == "corpus")):
        if path.exists():
            return Path(path)
    raise InputError(
        f'{run.name}: {key} "{name}" is not there. Paths start from {root.absolute()}.'
    )


def files_of(run: ImportedRun, root: Path) -> list[Path]:
    """Every local file that the run's tables and its audit are made from."""
    paths = [each.path for key in (*_IN_A_FOLDER, "checkpoints") for each in find(run, key, root)]
    paths += [sample for path in paths for sample in samples_beside(path)]
    paths += filter(None, (named_file(run, key, root) for key in ("batches", "corpus", "settings")))
    if run.corpus:  # an export's other files, whose names go on from its own
        corpus = root / run.corpus
        paths += corpus.parent.glob(f"{glob.escape(corpus.stem)}.*")
    inside = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sorted({file for file in inside if file.is_file()})


def samples_beside(results: Path) -> list[Path]:
    """The harness names the samples of a results file by the same time."""
    if not results.name.startswith("results") or not (time := TIMESTAMP.search(results.name)):
        return []
    return sorted(results.parent.glob(f"samples_*_{time[0]}.jsonl*"))


def with_steps(files: Sequence[Found], stated: Sequence[int | None]) -> list[Found]:
    """Each with its step, if it can be told. `stated` is what each one's content says."""
    stepped = []
    for file, own in zip(files, stated, strict=True):
        named = step_in(file.shown)
        if file.step is None and None not in (own, named) and own != named:
            raise InputError(
                f"{file.path} is named as step {named}, but its content says step {own}. Rename "
                "it, or give each step its files in the manifest: {1000: a.json, 2000: b.json}."
            )
        steps = (file.step, own, named)
        stepped.append(replace(file, step=next((s for s in steps if s is not None), None)))
    if any(file.step is not None for file in stepped):
        return stepped
    numbers = _telling_numbers([file.shown for file in files])
    return [replace(f, step=n) for f, n in zip(files, numbers, strict=True)] if numbers else stepped


def _telling_numbers(names: Sequence[str]) -> list[int]:
    """The one number in which the names differ, as in `Exp1_100` and `Exp1_200`."""
    pieces = [re.split(r"(\d+)", TIMESTAMP.sub("", name)) for name in names]
    if len({tuple(own[::2]) for own in pieces}) != 1:
        return []
    differing = [at for at in range(1, len(pieces[0]), 2) if len({p[at] for p in pieces}) > 1]
    if len(differing) != 1:
        return []
    (at,) = differing
    before, after = pieces[0][at - 1].lower(), pieces[0][at + 1]
    is_step = not _NOT_A_STEP.search(before) and re.match(r"/|\.[a-z]|$", after)
    return [int(own[at]) for own in pieces] if is_step else []


def _patterns(globs: Globs) -> Iterator[tuple[int | None, str]]:
    if isinstance(globs, dict):
        yield from globs.items()
    else:
        yield from ((None, pattern) for pattern in ([globs] if isinstance(globs, str) else globs))


def _matching(pattern: str, root: Path) -> list[Path]:
    pattern = str(local_path(pattern, "A manifest"))
    if (root / pattern).exists():  # a name may hold brackets
        return [root / pattern]
    names = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207  (takes any path)
    return [root / name for name in sorted(names)]


def _inside(path: Path, key: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    if key == "checkpoints":
        return list(step_folders(path).values()) or [path]
    files = sorted(file for pattern in _IN_A_FOLDER[key] for file in path.glob(pattern))
    return [
        file
        for file in files
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
