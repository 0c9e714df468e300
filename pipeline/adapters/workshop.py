"""Where the data stages keep their shards, and who works on them."""

from typing import TYPE_CHECKING

from data_interventions.workers import Processes
from data_interventions.workshop import Workshop

if TYPE_CHECKING:
    from pipeline.job import Job
    from pipeline.layout import Layout


def workshop(layout: "Layout", job: "Job | None" = None) -> Workshop:
    """Outside a job, the work is done in this process."""
    executor = (job.executor or Processes(job.workers)) if job else Processes()
    return Workshop(layout.cache / "data", layout.root, executor)
