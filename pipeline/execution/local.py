"""The local back end: a scheduler that runs several stages at a time on this machine."""

import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from pipeline.execution.attempt import Attempt, environment_of
from pipeline.execution.backend import PENDING, RUNNING, QueuedJob, Submission
from pipeline.execution.graph import Node
from pipeline.execution.job_records import (
    JobRecord,
    Scheduler,
    issue_job_record,
    log_path,
    write_job_record,
)
from pipeline.execution.lifetime import SECONDS_TO_SAVE, handling
from pipeline.execution.machine import Machine, gpu_shares, gpus_wanted, has_small_model
from pipeline.execution.repository import Repository
from pipeline.execution.warm import warm_up
from pipeline.layout import Layout
from shadows_core.errors import InputError, note
from shadows_core.process import thread_limits

_SECONDS_A_BEAT = 10
_POLL_SECONDS = 0.1
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Local:
    """The process that submits is the scheduler, so stages run only while it waits."""

    def __init__(self, layout: Layout, at_once: int | None = None) -> None:
        self.layout, self.at_once = layout, at_once

    def start(self, submission: Submission) -> dict[str, str]:
        if submission.records:
            Scheduler.this().heartbeat(self.layout).touch()
        return {}

    def wait(
        self, submission: Submission, repository: Repository, ended: Callable[[str], None]
    ) -> None:
        if submission.records:
            with _beating(Scheduler.this().heartbeat(self.layout)):
                _Queue(repository, submission.records, self.at_once, ended).run()

    def jobs(self, records: Mapping[str, JobRecord]) -> list[QueuedJob]:
        alive = self._schedulers(records)
        return [
            QueuedJob(None, name, RUNNING)
            if log_path(self.layout, name).exists()
            else QueuedJob(None, name, PENDING, "its turn")
            for name, record in records.items()
            if record.scheduler in alive
        ]

    def stop(self, records: Mapping[str, JobRecord]) -> None:
        for scheduler in self._schedulers(records):
            if not scheduler.is_here:
                raise InputError(
                    f"The study runs on {scheduler.host}. Run `shadows cancel` there, or, if it "
                    "runs inside a Slurm job, end that job with `scancel`."
                )
            with suppress(ProcessLookupError):
                os.kill(scheduler.pid, signal.SIGTERM)
            while scheduler.is_alive(self.layout):
                time.sleep(_POLL_SECONDS)

    def _schedulers(self, records: Mapping[str, JobRecord]) -> set[Scheduler]:
        named = {record.scheduler for record in records.values() if record.scheduler}
        return {scheduler for scheduler in named if scheduler.is_alive(self.layout)}


class _Queue:
    """Starts stages as those before them succeed. A thread waits for each one's commands."""

    def __init__(
        self,
        repository: Repository,
        records: Mapping[str, JobRecord],
        at_once: int | None,
        ended: Callable[[str], None],
    ) -> None:
        self.repository, self.layout, self.ended = repository, repository.layout, ended
        self.stages, self.machine = repository.stages(), Machine.this()
        self.launcher = next(iter(records.values())).read_runtime(self.layout).launcher
        self.unfinished = dict(records)
        self.waiting = {name: Node(name, (), None) for name in records}
        self.runs = {node.run for node in self.waiting.values() if node.run}
        self.small = {run for run in self.runs if has_small_model(self.layout, run)}
        self.at_once = at_once or self.machine.default_jobs(self.launcher, self.small == self.runs)
        self.free_gpus = Counter(dict.fromkeys(self.machine.gpus, self.launcher.runs_per_gpu))
        self.running: dict[Future[None], tuple[Attempt, Counter[str]]] = {}
        self.stopped_by: int | None = None
        #: The kinds of stage whose imports have begun.
        self.warmed = set[str]()

    def run(self) -> None:
        # A signal only leaves a note, so that DVC's books are never left half kept.
        stops = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
        with (
            handling(stops, lambda number, _: setattr(self, "stopped_by", number)),
            ThreadPoolExecutor(self.at_once) as threads,
        ):
            try:
                while not self.stopped_by and (self._start_next(threads) or self._end_next()):
                    pass
                if self.stopped_by:
                    with suppress(OSError):  # the terminal has closed
                        note("Stopping. Runs save first, and the same command resumes them.")
                while self._end_next(even_if_stopped=True):
                    pass
            except BaseException:
                self.stopped_by = signal.SIGTERM
                raise
        if self.stopped_by:
            sys.exit(128 + self.stopped_by)

    def _is_stopped(self) -> bool:
        return bool(self.stopped_by)

    def _start_next(self, threads: ThreadPoolExecutor) -> bool:
        if len(self.running) >= self.at_once:
            return False
        ready = [
            node
            for name, node in self.waiting.items()
            if self.unfinished[name].can_start(self.unfinished)
        ]
        for node in ready:
            gpus = gpu_shares(node, self.launcher, self.free_gpus)
            if gpus is not None:
                self.free_gpus.subtract(gpus)
                variables = thread_limits(self._threads(node, len(self.running) + len(ready)))
                variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
                del self.waiting[node.name]
                self.warmed.add(node.stage)
                log = log_path(self.layout, node.name).open("a", encoding="utf-8")
                stage = self.stages.get(node.name) or self.repository.stage(node.name)
                attempt = Attempt(self.repository, stage, log)
                attempt.begin()
                running = threads.submit(attempt.run, variables, self._is_stopped, SECONDS_TO_SAVE)
                self.running[running] = attempt, gpus
                return True
        return False

    def _threads(self, node: Node, side_by_side: int) -> int:
        """A run's threads do not depend on what happens to be running, since its rounding does."""
        if node.run:
            return self.machine.threads(min(self.at_once, len(self.runs)), node.run in self.small)
        return self.machine.threads(min(self.at_once, side_by_side))

    def _warm_up_next(self) -> None:
        """Use a free place for the imports of a kind of stage that has to wait for others."""
        if self.stopped_by or len(self.running) >= self.at_once:
            return
        for node in self.waiting.values():
            if node.stage not in self.warmed:
                self.warmed.add(node.stage)
                stage = self.stages.get(node.name)
                # Which GPUs it will get, and so which server, is not known yet.
                if stage and not gpus_wanted(node, self.launcher, len(self.free_gpus)):
                    variables = thread_limits(self._threads(node, 1))
                    environment = environment_of(stage, variables | {"CUDA_VISIBLE_DEVICES": ""})
                    warm_up(psutil.Process(), node.stage, environment, stage.folder)
                return

    def _end_next(self, even_if_stopped: bool = False) -> bool:
        """Wait for one stage. After a stop its run saves first, and one that finishes is kept."""
        if not self.running:
            return False
        # Any thread may be handed a signal, and only this one runs its handler: so it keeps waking.
        while not (over := wait(self.running, _POLL_SECONDS, FIRST_COMPLETED).done):
            if self.stopped_by and not even_if_stopped:
                return False
            self._warm_up_next()
        first = next(future for future in self.running if future in over)
        attempt, gpus = self.running.pop(first)
        self.free_gpus.update(gpus)
        name = attempt.stage.name
        with attempt.log:
            first.result()
            status = attempt.end()
        if not status:
            del self.unfinished[name]
            self.ended(name)
        elif self.stopped_by:  # it has not failed, so it is as if it had not begun
            issue_job_record(self.layout, name, self.unfinished[name])
        else:
            write_job_record(self.layout, name, self.unfinished[name].released())
            self.ended(name)
        return True


@contextmanager
def _beating(heartbeat: Path) -> Iterator[None]:
    """In a thread, since hashing a large output keeps the scheduler busy for minutes."""

    def beat() -> None:
        while not ended.wait(_SECONDS_A_BEAT):
            heartbeat.touch()

    ended = threading.Event()
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        heartbeat.unlink(missing_ok=True)
