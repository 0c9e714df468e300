"""What ties a run to its corpus and its measurements, and what marks one that never began."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING

from data_interventions.sources.files import Files
from pipeline.layout import Layout, Run
from shadows_core.atomic import atomic_folder
from shadows_core.checkpoints import checkpoints_in
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import RUN
from shadows_core.tables import write_csv

if TYPE_CHECKING:
    from pipeline.stages.job import Job
    from pipeline.stages.train.starts import TrunkRun

_TABLE = "measured_checkpoints.csv"


def checkpoint_files(layout: Layout, run: Run) -> dict[str, str]:
    """The fingerprint of each file of a run's checkpoints as they are now, named as in run.json."""
    folder = layout.run(run)
    steps = checkpoints_in(folder).values()
    paths = [path for step in steps for path in sorted(step.rglob("*")) if path.is_file()]
    found = Files(layout.root, layout.cache / "checkpoints" / run.path).fingerprints(paths)
    return {p.relative_to(folder).as_posix(): value for p, value in zip(paths, found, strict=True)}


def verified_checkpoints(layout: Layout, run: Run) -> str:
    """One fingerprint of a run's checkpoints, which are refused unless training wrote them so."""
    found = checkpoint_files(layout, run)
    record = RUN.read_if_valid(layout.run(run) / "run.json", "checkpoint_files")
    recorded = record["checkpoint_files"] if record else found  # release 0.1.0 recorded none
    if changed := sorted(
        name for name in recorded | found if recorded.get(name) != found.get(name)
    ):
        raise InputError(
            f"{layout.run(run) / changed[0]} is not as training wrote it, so it is not measured. "
            f"Restore it, or train the run again: `dvc repro --force --single-item train@{run}`, "
            "and then `dvc repro`."
        )
    return fingerprint(found)


def write_measured(folder: Path, run: Run, table: str, checkpoints: str) -> None:
    header = ("condition", "seed", "table", "fingerprint")
    write_csv(folder / _TABLE, header, [(run.condition, run.seed, table, checkpoints)])


def read_measured(folder: Path) -> str | None:
    """The fingerprint of the checkpoints that the tables in this folder are of, if they say."""
    if not (folder / _TABLE).exists():
        return None
    with (folder / _TABLE).open(newline="", encoding="utf-8") as file:
        return next((row["fingerprint"] for row in csv.DictReader(file)), None)


_KEY = "not_started"


def leave_unstarted(job: "Job", trunk: "TrunkRun") -> bool:
    """Whether the trunk did not get as far as the point. If so, the run's record says just that."""
    layout, run = job.layout, job.run
    record = RUN.read_if_valid(trunk.folder / "run.json") or {}
    step = record.get("diverged_at")
    diverged = step is not None and step <= trunk.step
    if not (cause := f"{trunk.run} diverged at step {step}" if diverged else record.get(_KEY)):
        return False
    own = {"condition": run.condition, "seed": run.seed, _KEY: cause}
    with atomic_folder(layout.run(run)) as folder:
        RUN.write(
            folder / "run.json", own | {"spec_fingerprint": job.fingerprint, "code": job.code}
        )
    with atomic_folder(layout.live(run)) as folder:  # DVC expects these of every run
        (folder / "metrics.json").write_text("{}\n")
        (folder / "plots").mkdir()
    print(f"{run} is not trained, since {cause}.")
    return True


def why_unstarted(layout: Layout, run: Run) -> str | None:
    record = RUN.read_if_valid(layout.run(run) / "run.json", _KEY)
    return str(record[_KEY]) if record else None


def left_unmeasured(job: "Job", out: Path) -> bool:
    """Whether the run did not start. If so, `out` is left with the cause in place of tables."""
    if cause := why_unstarted(job.layout, job.run):
        with atomic_folder(out) as folder:
            (folder / f"{_KEY}.txt").write_text(f"{cause}\n")
    return bool(cause)


def view_fingerprint(view: Path, files: Files | None = None) -> str:
    """The fingerprint of every file of a corpus view, which names its pools by their content.

    `files` remembers those of unchanged files.
    """
    paths = [path for path in view.rglob("*") if path.is_file()]
    names = (path.relative_to(view).as_posix() for path in paths)
    return fingerprint(dict(zip(names, (files or Files(view)).fingerprints(paths), strict=True)))
