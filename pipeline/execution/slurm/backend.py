"""The Slurm back end: giving stages their jobs, all at once or under a limit as room appears.

A stage that finds no room stays deferred, for a top-up job, which goes by job records and the queue
alone. Whoever queues jobs holds the lock `submit`.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from graphlib import TopologicalSorter

from pipeline.config.launcher import LauncherConfig
from pipeline.execution.backend import PENDING, QueuedJob, Submission
from pipeline.execution.job_records import (
    JobRecord,
    log_path,
    read_job_records,
    still_unfinished,
    write_job_record,
)
from pipeline.execution.locks import exclusive
from pipeline.execution.repository import Repository
from pipeline.execution.slurm import client
from pipeline.execution.slurm.script import TOP_UP, Script, job_script, top_up_script
from pipeline.layout import Layout
from shadows_core.errors import InputError


class NoRoomError(InputError):
    """The queue is at its limit."""


class RefusedError(InputError):
    """Slurm will not take a job as it is."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(
            f"Slurm refused {name} ({cause}). Check launcher.slurm; `shadows submit --dry-run` "
            "prints the scripts."
        )


class Slurm:
    """Jobs go on without the process that submitted them.

    One that `submits` asks for the queue whatever the records say, and once no job is just ending.
    """

    def __init__(self, layout: Layout, submits: bool = False) -> None:
        self.layout, self.submits = layout, submits

    def start(self, submission: Submission) -> dict[str, str]:
        records, earlier = submission.records, [job for job in submission.earlier if job.id]
        client.cancel(job.id for job in earlier if job.name in records)
        queued = {job.name: str(job.id) for job in earlier if job.name not in records}
        # Jobs are left on hold only by a submission that was killed.
        wanted = {TOP_UP, *submission.due} - records.keys()
        held = [job for job in earlier if job.reason == "JobHeldUser" and job.name in wanted]
        _release(self.layout, {job.name: str(job.id) for job in held})
        try:
            return self._queue(records, queued) if records else {}
        except NoRoomError as error:
            raise InputError(
                f"Your jobs fill Slurm's queue ({error}), so nothing was queued. Submit again "
                "when there is room for three more."
            ) from None
        except RefusedError as error:
            raise InputError(f"Nothing was queued. {error}") from None

    def _queue(self, records: Mapping[str, JobRecord], queued: Mapping[str, str]) -> dict[str, str]:
        def give_up(_: str, error: RefusedError) -> None:
            raise error

        launcher = _launcher(self.layout, records)
        try:
            return _queue_all(self.layout, launcher, records, queued)
        except NoRoomError:
            return _queue_ready(self.layout, launcher, give_up)

    def wait(
        self, submission: Submission, repository: Repository, ended: Callable[[str], None]
    ) -> None:
        left = list(submission.due)
        for _ in client.polls():
            records = read_job_records(self.layout)
            try:
                names = {job.name for job in self._and_deferred(client.queue(self.layout), records)}
            except client.NoAnswerError:  # the jobs go on without their controller
                continue
            for name in left:
                if name not in names:
                    ended(name)
            left = [name for name in left if name in names]
            # A last top-up job has nothing to queue, but would make the study look busy.
            if not left and names != {TOP_UP}:
                return

    def jobs(self, records: Mapping[str, JobRecord]) -> list[QueuedJob]:
        if self.submits:
            return self._and_deferred(client.settled_queue(self.layout), records)
        if any(record.on_slurm for record in records.values()):
            return self._and_deferred(client.queue(self.layout), records)
        return []

    def _and_deferred(
        self, jobs: list[QueuedJob], records: Mapping[str, JobRecord]
    ) -> list[QueuedJob]:
        """`records` must be older than `jobs`, or a stage queued in between would be in neither."""
        names = {job.name for job in jobs}
        deferred = _viable(still_unfinished(self.layout, records), names) if TOP_UP in names else []
        return jobs + [QueuedJob(None, name, PENDING, "room in Slurm's queue") for name in deferred]

    def stop(self, records: Mapping[str, JobRecord]) -> None:
        jobs = [job for job in self.jobs(records) if job.id]
        while jobs:  # again, for a job that requeued itself or started an array meanwhile
            client.cancel(job.id for job in jobs)
            jobs = client.settled_queue(self.layout)


def _launcher(layout: Layout, records: Mapping[str, JobRecord]) -> LauncherConfig:
    return next(iter(records.values())).read_runtime(layout).launcher


class _Batch:
    """Jobs that are submitted on hold, and then released or cancelled together."""

    def __init__(self, layout: Layout, launcher: LauncherConfig) -> None:
        self.layout, self.most = layout, launcher.slurm.max_jobs
        #: Read before any record, or a stage that ends in between would look failed.
        self.earlier = client.queue(layout)
        self.new: dict[str, str] = {}
        self._tried: set[str] = set()

    def add(self, name: str, script: Script, after: tuple[str, ...] = ()) -> None:
        if self.most and len(self.earlier) + len(self.new) >= self.most:
            raise NoRoomError(f"launcher.slurm.max_jobs is {self.most}")
        self._tried.add(name)
        try:
            self.new[name] = client.submit_held(self.layout, script.text, after, script.overruling)
        except client.NoAnswerError:
            raise
        except InputError as error:
            if client.SUBMIT_LIMIT.search(str(error)):
                raise NoRoomError(str(error)) from None
            raise RefusedError(name, str(error)) from None

    def add_stage(self, name: str, record: JobRecord, after: tuple[str, ...] = ()) -> None:
        launcher = record.read_runtime(self.layout).launcher
        self.add(name, job_script(self.layout, name, launcher, record.need), after)

    def cancel_others(self) -> None:
        """By name, to catch a job whose id a time-out or an interrupt kept from us."""
        kept = {*self.new.values(), *(job.id for job in self.earlier)}
        jobs = client.queue(self.layout)
        client.cancel(job.id for job in jobs if job.name in self._tried and job.id not in kept)


@contextmanager
def _batch(layout: Layout, launcher: LauncherConfig) -> Iterator[_Batch]:
    batch = _Batch(layout, launcher)
    try:
        yield batch
        batch.cancel_others()
        _release(layout, batch.new)
    except BaseException:
        batch.new = {}
        with suppress(client.NoAnswerError):  # the next submission finds what stays held
            batch.cancel_others()
        raise


def _release(layout: Layout, held: Mapping[str, str]) -> None:
    """From here on it is Slurm that starts these stages' jobs."""
    if held:
        for name, record in read_job_records(layout).items():
            if name in held and record.is_deferred:
                write_job_record(layout, name, record.released())
        client.release(list(held.values()))


def _queue_all(
    layout: Layout,
    launcher: LauncherConfig,
    records: Mapping[str, JobRecord],
    queued: Mapping[str, str],
) -> dict[str, str]:
    """Queue all of these deferred stages, in their order, or none; give the jobs' ids by stage."""
    with _batch(layout, launcher) as batch:
        if batch.most and len(batch.earlier) + len(records) > batch.most:
            raise NoRoomError(f"launcher.slurm.max_jobs is {batch.most}")
        for name, record in records.items():
            after = (batch.new.get(up) or queued[up] for up in record.deferred_after or ())
            batch.add_stage(name, record, tuple(after))
    return batch.new


def _queue_ready(
    layout: Layout, launcher: LauncherConfig, refused: Callable[[str, RefusedError], None]
) -> dict[str, str]:
    """Queue the deferred stages that can start, as far as there is room, and a top-up job.

    A job that waited for others would only take the room of one that can run, or of an array.
    """
    with _batch(layout, launcher) as batch:
        jobs = {job.name: str(job.id) for job in batch.earlier if job.name != TOP_UP}
        records = read_job_records(layout)
        if not _viable(records, jobs):
            return {}
        # One that is running may have finished its work already.
        if not any(j.name == TOP_UP and j.state == PENDING for j in batch.earlier):
            batch.add(TOP_UP, top_up_script(layout, launcher))
        full = set[str]()  # a limit may be that of one partition
        for name in _viable(records, jobs):
            stage, record = name.partition("@")[0], records[name]
            if stage in full or not record.can_start(records):
                continue
            try:
                batch.add_stage(name, record)
                jobs[name] = batch.new[name]
            except NoRoomError:
                full.add(stage)
            except RefusedError as error:
                refused(name, error)
                records[name] = record.released()
        if not _viable(records, jobs):
            batch.new.pop(TOP_UP, None)
        elif TOP_UP in batch.new:
            others = {str(job.id) for job in batch.earlier if job.name == TOP_UP} | {*jobs.values()}
            own = os.environ.get("SLURM_JOB_ID", "")
            client.start_after_any(batch.new[TOP_UP], sorted(others - {own}))
    return {name: id_ for name, id_ in batch.new.items() if name != TOP_UP}


def _viable(records: Mapping[str, JobRecord], jobs: Collection[str]) -> list[str]:
    """The deferred stages that follow no failed one, the earliest in the graph first."""
    waiting = {
        name: record.deferred_after or ()
        for name, record in sorted(records.items())
        if record.on_slurm and record.is_deferred and name not in jobs
    }
    viable: dict[str, None] = {}
    for name in TopologicalSorter(waiting).static_order():
        if name in waiting and all(
            up in jobs or up in viable or up not in records for up in waiting[name]
        ):
            viable[name] = None
    return list(viable)


def top_up(layout: Layout, say: Callable[[str], None]) -> None:
    """Be the top-up job. A stage that Slurm refuses fails, and the others go on."""

    def fail(name: str, error: RefusedError) -> None:
        log_path(layout, name).write_text(f"Error: {error}\n", encoding="utf-8")
        write_job_record(layout, name, deferred[name].released())

    try:
        with exclusive(layout, "submit"):
            records = read_job_records(layout).items()
            deferred = {name: r for name, r in records if r.on_slurm and r.is_deferred}
            if deferred:
                new = _queue_ready(layout, _launcher(layout, deferred), fail)
                say(f"Queued {', '.join(new) or 'nothing'}.")
    except NoRoomError as error:
        say(f"There is no room for the next top-up job ({error}), so this one is requeued.")
        client.requeue_if_running(os.environ["SLURM_JOB_ID"])
