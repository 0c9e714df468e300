"""Which of a study's stages are submitted and unfinished: guarding them, and ending them."""

from dataclasses import dataclass

from pipeline.execution.backend import Backend, QueuedJob
from pipeline.execution.job_records import (
    JobRecord,
    job_record_path,
    read_job_records,
    still_unfinished,
    submitted_graph_path,
)
from pipeline.execution.local import Local
from pipeline.execution.locks import exclusive
from pipeline.execution.slurm.backend import Slurm
from pipeline.layout import Layout
from pipeline.stages.specs import Specs, read_spec
from shadows_core.errors import InputError


@dataclass(frozen=True)
class Activity:
    records: dict[str, JobRecord]
    jobs: list[QueuedJob]

    def __bool__(self) -> bool:
        return bool(self.jobs)

    @property
    def is_local(self) -> bool:
        """Whether a `submit --local` is at work. A study has jobs in one place at a time."""
        return any(
            job.name in self.records and self.records[job.name].scheduler for job in self.jobs
        )


def _backends(layout: Layout, submits_to_slurm: bool = False) -> list[Backend]:
    return [Local(layout), Slurm(layout, submits_to_slurm)]


def read_activity(layout: Layout, submits_to_slurm: bool = False) -> Activity:
    """Slurm is asked only by a study that has submitted to it, or is about to."""
    records = read_job_records(layout)
    jobs = [job for one in _backends(layout, submits_to_slurm) for job in one.jobs(records)]
    return Activity(still_unfinished(layout, records), jobs)


def still_running(consequence: str) -> InputError:
    return InputError(
        f"This study has submitted stages that are not finished, {consequence}. "
        "Wait for them (`shadows status`), or end them (`shadows cancel`)."
    )


def refuse_change(layout: Layout, specs: Specs) -> None:
    """Refuse settings other than those that the study's jobs were submitted with."""
    for (stage, run), spec in specs.items():
        is_known = layout.spec(stage, run).exists()
        if not is_known or read_spec(layout, stage, run).fingerprint != spec.fingerprint:
            name = f"{stage}@{run}" if run else stage
            raise still_running(f"and this would change {name}")


def cancel(layout: Layout) -> list[str]:
    """End the study's jobs and wait until they are gone; give the names of their stages."""
    with exclusive(layout, "submit", writes=False):
        activity = read_activity(layout)
        if not activity:
            return []
        submitted_graph_path(layout).unlink(missing_ok=True)
        for backend in _backends(layout):
            backend.stop(activity.records)
        # Deferred stages behind a failed one have no job, and are withdrawn all the same.
        ended = {name for name, record in activity.records.items() if record.is_deferred}
        ended |= {job.name for job in activity.jobs} & activity.records.keys()
        for name in ended:
            job_record_path(layout, name).unlink(missing_ok=True)
    return sorted(ended)
