"""What the executor asks of a place where jobs run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from pipeline.execution.job_records import JobRecord
from pipeline.execution.repository import Repository

PENDING, RUNNING = "PENDING", "RUNNING"


@dataclass(frozen=True)
class QueuedJob:
    """A job that has not ended."""

    #: Slurm's id. A local job has none, nor has one that waits for room in Slurm's queue.
    id: str | None
    #: The stage's name in DVC.
    name: str
    #: In Slurm's words.
    state: str
    #: What it is pending for.
    reason: str = ""


@dataclass(frozen=True)
class Submission:
    #: All stages that were asked for and are outdated.
    due: Sequence[str]
    #: Of those among them that need a new job, each after the stages that it follows.
    records: Mapping[str, JobRecord]
    #: The jobs that the study had before.
    earlier: Sequence[QueuedJob] = ()


class Backend(Protocol):
    """It starts, watches and stops jobs. The executor decides which, and keeps their records."""

    def start(self, submission: Submission) -> dict[str, str]:
        """Take on all stages that have a new record, or none. Give any ids of jobs, by stage."""

    def wait(
        self, submission: Submission, repository: Repository, ended: Callable[[str], None]
    ) -> None:
        """Until no stage that is due can get further. `ended` is told each one that has ended."""

    def jobs(self, records: Mapping[str, JobRecord]) -> list[QueuedJob]:
        """The study's jobs in this place, whoever submitted them."""

    def stop(self, records: Mapping[str, JobRecord]) -> None:
        """End all of them, and wait until they are gone."""
