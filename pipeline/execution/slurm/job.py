"""Inside a stage's Slurm job: its nodes, when it stops early, and whether it is requeued.

A job is requeued only while it gets somewhere, so none goes round for ever.
"""

import os
import re
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event

from pipeline.config.launcher import LauncherConfig
from pipeline.execution.attempt import BAD_INPUT, Attempt
from pipeline.execution.graph import Node
from pipeline.execution.job_records import job_record_path, read_job_record, write_job_record
from pipeline.execution.lifetime import handling
from pipeline.execution.locks import has_flock
from pipeline.execution.repository import open_repository
from pipeline.execution.slurm import client
from pipeline.execution.warm import WARM_VARIABLE
from pipeline.layout import Layout
from shadows_core.atomic import SCRATCH_PREFIX
from shadows_core.errors import InputError
from train.errors import STOPPED
from train.launch import Placement

#: The folder of `work/cache` in which a stage keeps finished pieces of its work.
_PIECES = {
    **dict.fromkeys(("pool", "overlap", "instructions", "corpus"), "data"),
    "spectra": "spectra",
    "evaluate": "scores",
}


def run_job(layout: Layout, name: str, warned: Event) -> int:
    """Bring one submitted stage up to date, and give its exit status."""
    job = SlurmJob(layout, name, warned)
    with open_repository(layout) as repository:
        attempt = Attempt(repository, repository.stage(name), sys.stdout)
        attempt.begin()
        with handling([signal.SIGTERM], lambda *_: setattr(job, "is_terminated", True)):
            # A job has no second stage that would repay a warm server.
            attempt.run({WARM_VARIABLE: "0"}, job.must_stop)
        with handling((signal.SIGTERM, signal.SIGINT), signal.SIG_IGN):  # too late to save time
            status = attempt.end()
    job.end(status)
    return status


class SlurmJob:
    """One start of it. `warned` is set when Slurm says that the time limit is near."""

    def __init__(self, layout: Layout, name: str, warned: Event) -> None:
        self.layout, self.name, self._warned = layout, name, warned
        self.is_terminated = False
        self._path, node = job_record_path(layout, name), Node(name, (), None)
        self._record = read_job_record(self._path)
        self._path.touch()
        self._began = self._path.stat().st_mtime_ns  # by the file system's clock
        self._pieces = layout.cache / _PIECES[node.stage] if node.stage in _PIECES else None
        trains = node.stage == "train"
        self._state = layout.resume(node.run) if trains and node.run else None
        self._saved = self._resume_checkpoints()
        if self._state and not has_flock(layout):
            # The trainer's lock is then a plain file, which a killed attempt has left behind.
            (self._state / "lock").unlink(missing_ok=True)

    def must_stop(self) -> bool:
        """After a request to stop, or Slurm's warning, even one from before the stage began."""
        return self.is_terminated or (self._warned.is_set() and self._gains_by_restart)

    @cached_property
    def _gains_by_restart(self) -> bool:
        """Any other stage that has kept nothing by the warning is left to go on."""
        return bool(self._state) or self._has_kept_work()

    def end(self, status: int) -> None:
        """Act on the exit status of the stage's command."""
        if status in (STOPPED, -signal.SIGTERM):
            stalled = self._warned.is_set() and not self._has_kept_work()
            if stalled and self._record.stalled:
                raise InputError(
                    f"{self.name} was twice near its time limit before it had kept any work. Give "
                    "it more time in launcher.slurm, or lower launcher.slurm.warning_seconds."
                )
            self._requeue(stalled)
        elif self._state and status not in (0, BAD_INPUT) and self._has_kept_work():
            # A lost node or GPU. A fault that comes back before the next checkpoint ends the job.
            print(f"{self.name} crashed after a new resume checkpoint, and goes on.", flush=True)
            self._requeue(stalled=False)

    def _requeue(self, stalled: bool) -> None:
        if self._record.on_slurm:
            if stalled != self._record.stalled:
                write_job_record(self.layout, self.name, replace(self._record, stalled=stalled))
            client.requeue_if_running(os.environ["SLURM_JOB_ID"])

    def _has_kept_work(self) -> bool:
        if self._pieces:
            return _has_file_since(self._pieces, self._began)
        return bool(self._resume_checkpoints() - self._saved)

    def _resume_checkpoints(self) -> set[Path]:
        return set(self._state.glob("*/saves/step*")) if self._state else set()


def _has_file_since(top: Path, moment: int) -> bool:
    for parent, folders, files in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(SCRATCH_PREFIX)]
        paths = (Path(parent, name) for name in files if not name.startswith(SCRATCH_PREFIX))
        with suppress(FileNotFoundError):
            is_changed = Path(parent).stat().st_mtime_ns > moment
            if is_changed and any(path.stat().st_mtime_ns > moment for path in paths):
                return True
    return False


def placement(launcher: LauncherConfig) -> Placement | None:
    """One launcher on each node of the job, meeting at a port that is free on the first."""
    if launcher.nodes == 1 or "SLURM_JOB_NODELIST" not in os.environ:
        return None
    nodes = client.call(["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]).split()
    if len(nodes) < launcher.nodes:
        raise InputError(
            f"launcher.nodes is {launcher.nodes}, but this job has {len(nodes)}. "
            "Ask Slurm for more, or lower launcher.nodes."
        )
    # A node's name in Slurm need not be one that the network knows.
    known = re.search(r"NodeAddr=(\S+)", client.call(["scontrol", "show", "node", nodes[0]]))
    address = launcher.main_address or (known[1] if known else nodes[0])
    prefix = [
        "srun",
        f"--nodes={launcher.nodes}",
        f"--ntasks={launcher.nodes}",
        "--ntasks-per-node=1",
        f"--nodelist={','.join(nodes[: launcher.nodes])}",
        "--kill-on-bad-exit=1",
    ]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # srun does not inherit it
        prefix.append(f"--cpus-per-task={cpus}")
    port = launcher.main_port or _free_port()
    return Placement(tuple(prefix), address, port, node_rank_variable="SLURM_NODEID")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
