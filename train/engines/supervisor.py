"""The parent of a run's processes: it starts them, passes on a stop, and outlives none of them.

A child gets its assignment, and later any request to stop, as lines on its standard input. The end
of that input tells it that its parent has died, however that happened and on whichever node.

torch's elastic launcher (2.13) cannot take its place. Its ranks run in sessions of their own, and
live on when it is killed. It takes exit status 75 for a failure, and kills the other ranks 30
seconds after the first has ended. Its handler also replaces ours for SIGTERM.
"""

import base64
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from shadows_core.errors import InputError
from shadows_core.process import thread_limits
from train.config import LaunchConfig
from train.engines.network import is_loopback, listen
from train.errors import STOPPED, RankError, Stopped, TrainingError
from train.plan import RunPlan

# -P keeps the working folder off the path, where a user's train.py would hide this package.
_WORKER = (sys.executable, "-P", "-m", "train.engines.worker")
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Assignment:
    plan: RunPlan
    launcher: LaunchConfig
    main_address: str
    #: 0: any free port, which works on one node only.
    main_port: int
    node_rank_variable: str
    threads: int

    def encode(self) -> bytes:
        """With the import path, on which the module of the plan's batches may be."""
        return base64.b64encode(pickle.dumps((sys.path, pickle.dumps(self)))) + b"\n"

    @staticmethod
    def decode(line: bytes) -> "Assignment":
        """Only for the line that the parent process wrote."""
        path, pickled = pickle.loads(base64.b64decode(line))
        sys.path += [entry for entry in path if entry not in sys.path]  # last, so it hides nothing
        assignment: Assignment = pickle.loads(pickled)
        return assignment


def run_nodes(prefix: Sequence[str], assignment: Assignment, stop: threading.Event) -> None:
    """Have `prefix` start one `run_node` on each node."""
    with _child([*prefix, *_WORKER, "node"]) as nodes:
        _wait([nodes], assignment, stop)
        if nodes.returncode:
            raise RankError(
                f"Training failed: {prefix[0]} ended with status {nodes.returncode}. "
                "The error of the rank that failed stands above."
            )


def run_node(assignment: Assignment, stop: threading.Event) -> None:
    """Run this node's ranks to their end. The first to fail ends the others."""
    launcher = assignment.launcher
    first_rank = _node_rank(assignment) * launcher.processes
    with ExitStack() as stack:
        port, listener = assignment.main_port, None
        if first_rank == 0:
            # Bound here and handed to rank 0, so no other job can take the port in between.
            listener = stack.enter_context(listen(assignment.main_address, port))
            port = listener.getsockname()[1]
        children, reports = [], []
        for local_rank in range(launcher.processes):
            report = stack.enter_context(tempfile.TemporaryFile())
            files = [report.fileno(), *([listener.fileno()] if listener and not local_rank else [])]
            environment = _environment(assignment, port, first_rank + local_rank, local_rank)
            command = [*_WORKER, "rank", *map(str, files)]
            children.append(stack.enter_context(_child(command, environment, files)))
            reports.append(report)
        _wait(children, assignment, stop)
        statuses = [child.poll() for child in children]
        _raise_first_failure(statuses, reports, first_rank)
    if STOPPED in statuses:
        raise Stopped


def _node_rank(assignment: Assignment) -> int:
    nodes, name = assignment.launcher.nodes, assignment.node_rank_variable
    if nodes == 1:
        return 0
    value = os.environ.get(name, "")
    if not value.isdecimal() or int(value) >= nodes:
        raise InputError(
            f'launcher.nodes is {nodes}, but {name} is "{value}". Set it to a different number '
            f"from 0 to {nodes - 1} on each node."
        )
    return int(value)


def _environment(assignment: Assignment, port: int, rank: int, local_rank: int) -> dict[str, str]:
    environment = os.environ | thread_limits(assignment.threads)
    if is_loopback(assignment.main_address):
        interface = "lo0" if sys.platform == "darwin" else "lo"
        environment |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    settings = {
        "MASTER_ADDR": assignment.main_address,
        "MASTER_PORT": port,
        "RANK": rank,
        "LOCAL_RANK": local_rank,
        "WORLD_SIZE": assignment.launcher.world_size,
        "LOCAL_WORLD_SIZE": assignment.launcher.processes,
    }
    return environment | {name: str(value) for name, value in settings.items()}


@contextmanager
def _child(
    command: Sequence[str], environment: Mapping[str, str] | None = None, files: Sequence[int] = ()
) -> Iterator["subprocess.Popen[bytes]"]:
    try:
        child = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, pass_fds=files)
    except OSError as error:
        raise InputError(f"Cannot start {command[0]} ({error.strerror}). Check PATH.") from None
    try:
        yield child
    finally:
        assert child.stdin is not None
        with suppress(BrokenPipeError):
            child.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout=1)
        child.kill()
        child.wait()


def _wait(
    children: Sequence["subprocess.Popen[bytes]"], assignment: Assignment, stop: threading.Event
) -> None:
    """Until all have ended or one has failed."""

    def tell(line: bytes) -> None:
        for child in children:
            assert child.stdin is not None
            with suppress(BrokenPipeError):  # its status will say why
                child.stdin.write(line)
                child.stdin.flush()

    tell(assignment.encode())
    told_to_stop = False
    while True:
        statuses = {child.poll() for child in children}
        if None not in statuses or statuses - {None, 0, STOPPED}:
            break
        if stop.is_set() and not told_to_stop:
            tell(b"stop\n")
            told_to_stop = True
        time.sleep(_POLL_SECONDS)


def _raise_first_failure(
    statuses: Sequence[int | None], reports: Sequence[IO[bytes]], first_rank: int
) -> None:
    """The others fail only because they lost a peer, so the earliest failure is the cause."""
    failures = []
    for rank, (status, report) in enumerate(zip(statuses, reports, strict=True), first_rank):
        report.seek(0)
        with suppress(ValueError):  # no report
            failure = json.load(report)
            failures.append((failure["time"], rank, failure["message"], failure["is_user_error"]))
            continue
        if status not in (None, 0, STOPPED):
            failures.append((0.0, rank, _cause_of(status), False))
    if failures:
        _, rank, message, is_user_error = min(failures)
        if is_user_error:
            raise TrainingError(message)
        raise RankError(
            f"Training failed in rank {rank}. The last resume checkpoint is kept.\n{message}"
        )


def _cause_of(status: int) -> str:
    if status > 0:
        return f"It exited with status {status}."
    hint = " The system does that when memory runs out." if -status == signal.SIGKILL else ""
    return f"It was killed by {signal.Signals(-status).name}.{hint}"


@contextmanager
def stop_on_sigterm() -> Iterator[threading.Event]:
    """Yield an event that SIGTERM sets, in place of ending the process."""
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # only it can have handlers
        yield stop
        return
    before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
    try:
        yield stop
    finally:
        signal.signal(signal.SIGTERM, before)
