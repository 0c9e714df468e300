"""Job records: one small file for each stage that was submitted and has not succeeded yet.

They say the same on either back end. A stage whose record is gone has succeeded. One with a record
and no job has failed if it has a log, and otherwise never began. What many stages share, which is
the settings that they were submitted with and the graph, is stored once.
"""

import os
import shutil
import socket
import time
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.config.launcher import UNKNOWN_NEED, Need
from pipeline.layout import Layout
from pipeline.stages.job import Runtime
from pipeline.stages.specs import RUNTIME
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.schema import parse, plain

if TYPE_CHECKING:
    from pipeline.execution.graph import Node

_FORMAT = Format("benchmark-shadows-ticket", 2)
_GRAPH = Format("benchmark-shadows-submitted-graph", 1)
_SUFFIX = ".ticket.json"
_SILENT_SECONDS = 180

#: Names the job record to the stage that a job starts.
JOB_RECORD_VARIABLE = "SHADOWS_TICKET"


@dataclass(frozen=True)
class Scheduler:
    """The process of a `submit --local`."""

    host: str
    pid: int
    #: Tells it from a later process with the same number.
    started: float

    @classmethod
    def this(cls) -> "Scheduler":
        import psutil

        process = psutil.Process()
        return cls(socket.gethostname(), process.pid, process.create_time())

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def heartbeat(self, layout: Layout) -> Path:
        """A file that it keeps touching, for other machines to go by."""
        return layout.jobs / f"{self.host}-{self.pid}.alive"

    def is_alive(self, layout: Layout) -> bool:
        import psutil

        try:
            if not self.is_here:
                return time.time() - self.heartbeat(layout).stat().st_mtime < _SILENT_SECONDS
            process = psutil.Process(self.pid)
            is_same = abs(process.create_time() - self.started) < 2
            return bool(is_same and process.status() != psutil.STATUS_ZOMBIE)
        except (psutil.Error, FileNotFoundError):
            return False


@dataclass(frozen=True)
class JobRecord:
    #: The name that `store_runtime` gave to its settings. Version 1 held the settings themselves.
    runtime: str | dict[str, Any]
    #: The study's folder at that time; a copy of a study has no jobs.
    root: str
    on_slurm: bool
    #: While a local scheduler still means to run the stage.
    scheduler: Scheduler | None = None
    need: Need = UNKNOWN_NEED
    #: While the stage waits for its back end to start it: the stages that it follows.
    deferred_after: tuple[str, ...] | None = None
    #: Whether its last attempt was near its time limit before it had kept any work.
    stalled: bool = False

    @property
    def is_deferred(self) -> bool:
        return self.deferred_after is not None

    def can_start(self, unfinished: Container[str]) -> bool:
        return not any(name in unfinished for name in self.deferred_after or ())

    def released(self) -> "JobRecord":
        """The record once no scheduler or top-up job is to start the stage any more."""
        return replace(self, scheduler=None, deferred_after=None)

    def read_runtime(self, layout: Layout) -> Runtime:
        if isinstance(self.runtime, str):
            return _read_runtime(_runtimes(layout) / self.runtime)
        return parse(Runtime, self.runtime)


def store_runtime(layout: Layout, runtime: Runtime) -> str:
    name = f"{fingerprint(runtime)}.json"
    RUNTIME.write(_runtimes(layout) / name, {"runtime": runtime})
    return name


@cache
def _read_runtime(path: Path) -> Runtime:
    return parse(Runtime, RUNTIME.read(path)["runtime"])


def _runtimes(layout: Layout) -> Path:
    return layout.jobs / "runtimes"


def job_record_path(layout: Layout, name: str) -> Path:
    return layout.jobs / f"{name}{_SUFFIX}"


def log_path(layout: Layout, name: str) -> Path:
    return layout.jobs / f"{name}.log"


def write_job_record(layout: Layout, name: str, record: JobRecord) -> None:
    _FORMAT.write(job_record_path(layout, name), {"ticket": plain(record)})


def issue_job_record(layout: Layout, name: str, record: JobRecord) -> None:
    """Start afresh: from now on, a log means that a new job has begun."""
    log = log_path(layout, name)
    if log.exists():
        log.replace(log.with_suffix(".previous.log"))
    write_job_record(layout, name, record)


def read_job_record(path: Path) -> JobRecord:
    return parse(JobRecord, _FORMAT.read(path)["ticket"])


def unfinished_stages(layout: Layout) -> set[str]:
    """Those that have a record. Listing the folder also refreshes a network file system's cache."""
    names = os.listdir(layout.jobs) if layout.jobs.is_dir() else []  # noqa: PTH208
    return {
        name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX) and name[0] != "."
    }


def read_job_records(layout: Layout) -> dict[str, JobRecord]:
    records = {}
    for name in sorted(unfinished_stages(layout)):
        try:
            record = read_job_record(job_record_path(layout, name))
        except InputError:
            if job_record_path(layout, name).exists():
                raise
            continue  # its job has just succeeded
        if record.root == str(layout.root):
            records[name] = record
    return records


def still_unfinished(layout: Layout, records: Mapping[str, JobRecord]) -> dict[str, JobRecord]:
    """Without those that succeeded while a queue was read, and would pass for failed."""
    names = unfinished_stages(layout)
    return {name: record for name, record in records.items() if name in names}


def submitted_graph_path(layout: Layout) -> Path:
    """It is removed before any record whose stage has not succeeded."""
    return layout.jobs / "graph.json"


def write_submitted_graph(
    layout: Layout, nodes: Sequence["Node"], submitted: Collection[str]
) -> None:
    rows = [(node.name, node.upstream, node.reason, node.name in submitted) for node in nodes]
    _GRAPH.write(submitted_graph_path(layout), {"stages": rows})


def read_submitted_graph(layout: Layout) -> list[tuple[str, list[str], str | None, bool]] | None:
    """Each stage at the last submission: what it followed, why it was due, and if it had a job."""
    content = _GRAPH.read_if_valid(submitted_graph_path(layout), "stages")
    return content["stages"] if content else None


def finished_stages(layout: Layout, unfinished: Container[str]) -> set[str]:
    """Those that were up to date at the last submission, or have succeeded since."""
    return {
        name
        for name, _, reason, was_submitted in read_submitted_graph(layout) or ()
        if not reason or (was_submitted and name not in unfinished)
    }


def drop_job_records(layout: Layout) -> None:
    submitted_graph_path(layout).unlink(missing_ok=True)
    for name in unfinished_stages(layout):
        job_record_path(layout, name).unlink(missing_ok=True)
    shutil.rmtree(_runtimes(layout), ignore_errors=True)
