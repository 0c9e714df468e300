"""What ties spectra and scores to the weights that were trained."""

import csv
from pathlib import Path

from data_interventions.sources.files import Files
from pipeline.layout import Layout, Run
from shadows_core.checkpoints import checkpoints_in
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import RUN
from shadows_core.tables import write_csv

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
