"""The spectra of every checkpoint of a run, and their changes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.stages.run_files import left_unmeasured, verified_checkpoints, write_measured
from shadows_core.atomic import atomic_folder
from shadows_core.checkpoints import checkpoints_in
from shadows_core.errors import InputError
from shadows_core.formats import RUN

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.layout import Run
    from pipeline.stages.job import Job


@dataclass(frozen=True)
class Spec:
    """The checkpoints determine everything else, and DVC tracks those."""

    condition: str
    seed: int


def specify(study: "Study", run: "Run") -> Spec:
    return Spec(run.condition, run.seed)


def execute(spec: Spec, job: "Job") -> None:
    from diagnostics.weights.training_run import analyse_run

    if left_unmeasured(job, job.layout.spectra(job.run)):
        return
    folder = job.layout.run(job.run)
    checkpoints = checkpoints_in(folder)
    first = (RUN.read_if_valid(folder / "run.json") or {}).get("first_step", 0)
    if first not in checkpoints:
        raise InputError(
            f"{folder} has no step{first}. Run `dvc repro` to train it, or `dvc pull`."
        )
    weights = verified_checkpoints(job.layout, job.run)
    cache = job.layout.cache / "spectra" / job.code
    device = "cpu" if job.stays_on_cpu else "auto"
    tables = analyse_run(checkpoints, vars(spec), cache, job.workers, device)
    with atomic_folder(job.layout.spectra(job.run)) as scratch:
        for name, table in tables.items():
            table.write(scratch / f"{name}.csv")
        write_measured(scratch, job.run, "spectra", weights)
