"""Where the data stages keep their shards, and who works on them."""

from dataclasses import replace
from typing import TYPE_CHECKING

from data_interventions.execution import ExecutionContext
from data_interventions.workers import Processes
from shadows_core.process import usable_cores

if TYPE_CHECKING:
    from pipeline.layout import Layout
    from pipeline.stages.job import Job

#: A login node has many cores, and many users.
_MOST_FETCHERS = 16


def execution_context(layout: "Layout", job: "Job | None" = None) -> ExecutionContext:
    """Outside a job, the work is done in this process."""
    executor = (job.executor or Processes(job.workers)) if job else Processes()
    return ExecutionContext(layout.cache / "data", layout.root, executor)


def fetching_context(layout: "Layout") -> ExecutionContext:
    workers = min(usable_cores(), _MOST_FETCHERS)
    return replace(execution_context(layout), executor=Processes(workers))
