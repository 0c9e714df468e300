"""Warm workers: a server imports torch and the like once, and forks a worker for each stage.

The local scheduler asks it directly. Under `dvc repro` each stage's own process asks, and stays as
the worker's stand-in. That is why this is not multiprocessing's fork server, which serves only the
process that started it, and in one environment.

Libraries read their environment as they are imported. So a server is shared only by stages with the
same environment, and one with other threads or GPUs gets another server, as does one that starts
after our code was edited. A server computes nothing, so a worker starts its own threads and CUDA.
It stays in its owner's process group, so that Ctrl-C and a kill of the group reach workers.

A worker that has measured one run is resident: it waits for the next, with its model and tokenised
benchmarks. Any failure ends it, and so touches no other run.
"""

import atexit
import ctypes
import errno
import gc
import hashlib
import importlib
import json
import os
import selectors
import signal
import socket
import struct
import subprocess
import sys
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from pipeline.execution.lifetime import POLL_SECONDS, handling, is_alive
from pipeline.execution.repository import STAGE_VARIABLE
from shadows_core.imports import PACKAGES

#: With 0, a stage runs in its own process.
WARM_VARIABLE = "SHADOWS_WARM"

#: Variables that may differ between the stages of one server, since no library reads them.
_PER_STAGE = ("SHADOWS_", STAGE_VARIABLE)

_EVERY_STAGE = ("typer", "pydantic.type_adapter", "pydantic.fields", "numpy.random", "tqdm", "yaml")
_COMMAND = ("pipeline.cli", "pipeline.commands.stage", "pipeline.execution.stage")
_TABLES = (*_COMMAND, "pandas", "pyarrow.parquet")
_MODELS = (
    "torch",
    "transformers.modeling_utils",
    "transformers.modeling_layers",
    "transformers.generation.utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.qwen3.modeling_qwen3",
)
_TRACKING = ("dvclive", "dvc.repo", "dvc.repo.experiments", "dvc.repo.datasets", "scmrepo.git")
#: What stages import. A module that is missing here costs only time.
_MODULES = {
    "corpus": (
        *(*_TABLES, "tokenizers", "pipeline.stages.corpus.stage"),
        *("data_interventions.corpus.build", "data_interventions.instructions.corpus"),
    ),
    "train": (
        *(*_TABLES, *_MODELS, *_TRACKING, "accelerate", "pipeline.stages.train.stage"),
        *("data_interventions.corpus.view", "data_interventions.instructions.view", "train.run"),
    ),
    "spectra": _TABLES,
    "evaluate": (*_TABLES, *_MODELS),
    "compare": (*_TABLES, "pipeline.stages.compare.stage", "diagnostics.effects.analysis"),
    "report": (*_TABLES, "pipeline.stages.report", "diagnostics.report.comparison_page"),
}
#: These set nothing in their process that the next run's stage would find.
_RESIDENT = ("spectra", "evaluate")
#: A larger worker would keep too much from other stages, and its start is a small part of its work.
_RESIDENT_BYTES = 2**30
_RESIDENT_IDLE_SECONDS, _IDLE_SECONDS = 30, 600
_CUDA_NOT_INITIALIZED = 3
_LARGEST_REQUEST = 2**20
_STARTED = b"started "


class Worker:
    """A stage that a server has forked, with as much of `subprocess.Popen` as a stage needs."""

    def __init__(self, server: socket.socket, pid: int) -> None:
        self._server, self.pid = server, pid
        self.returncode: int | None = None

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            self._server.settimeout(timeout)
            try:
                reply = self._server.recv(32)
            except TimeoutError:
                raise subprocess.TimeoutExpired("a warm worker", timeout or 0) from None
            self._server.close()
            if not reply:  # the server was killed, and can no longer say how its worker ends
                self.send_signal(signal.SIGKILL)
            self.returncode = int(reply or -signal.SIGKILL)
        return self.returncode


def start_worker(
    owner: psutil.Process,
    argv: Sequence[str],
    environment: Mapping[str, str],
    folder: str,
    streams: Sequence[int],
) -> Worker | None:
    """Have the server of `owner` run a `shadows stage` command; None if it does not take it."""
    if server := _ask(owner, argv, environment, folder, streams):
        with suppress(OSError):
            if (reply := server.recv(32)).startswith(_STARTED):
                return Worker(server, int(reply.removeprefix(_STARTED)))
        server.close()
    return None


def warm_up(owner: psutil.Process, stage: str, environment: Mapping[str, str], folder: str) -> None:
    """Have a server begin to import what such a stage will need, without waiting for it."""
    if stage in _MODULES and (
        server := _ask(owner, ["shadows", "stage", stage], environment, folder)
    ):
        server.close()


def _ask(
    owner: psutil.Process,
    argv: Sequence[str],
    environment: Mapping[str, str],
    folder: str,
    streams: Sequence[int] = (),
) -> socket.socket | None:
    # Elsewhere, system libraries do not survive a fork.
    if sys.platform != "linux" or environment.get(WARM_VARIABLE) == "0":
        return None
    own = {name: value for name, value in environment.items() if name.startswith(_PER_STAGE)}
    shared = sorted(environment.items() - own.items())
    request = {"argv": list(argv), "environment": own | {WARM_VARIABLE: "0"}}
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with suppress(OSError):
        key = repr([owner.pid, owner.create_time(), sys.executable, folder, shared, _code_stamps()])
        # An abstract socket leaves no file behind, however its server ends.
        address = f"\0shadows-{hashlib.sha256(key.encode()).hexdigest()}"
        _start_server(address, owner, environment, folder)
        server.connect(address)
        if _peer(server):
            socket.send_fds(server, [json.dumps(request).encode()], streams)
            return server
    server.close()
    return None


def _code_stamps() -> list[tuple[str, int, int]]:
    """The size and time of each of our files. A stage must run the code that DVC records for it."""
    stamps, packages = [], map(importlib.import_module, (*PACKAGES, "shadows_core"))
    folders = [folder for package in packages for folder in package.__path__]
    while folders:
        for entry in os.scandir(folders.pop()):
            if entry.name.startswith((".", "__pycache__")):
                continue
            if entry.is_dir():
                folders.append(entry.path)
            else:
                stamps.append((entry.path, entry.stat().st_size, entry.stat().st_mtime_ns))
    return sorted(stamps)


def run_warm(owner: psutil.Process) -> int | None:
    """Stand in for a worker that runs this process's command; None if no worker took it.

    This process lends its standard streams, passes signals on, and ends as the worker does.
    """
    if None in (sys.stdin, sys.stdout, sys.stderr):  # a closed one cannot be lent
        return None
    if not (worker := start_worker(owner, sys.argv, os.environ, str(Path.cwd()), [0, 1, 2])):
        return None
    with handling((signal.SIGTERM, signal.SIGINT), lambda number, _: worker.send_signal(number)):
        status = worker.wait()
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


def _peer(connection: socket.socket) -> int | None:
    """The process at the other end, if it belongs to this user."""
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    pid, user, _ = struct.unpack("iII", peer)
    return int(pid) if user == os.geteuid() else None


def _start_server(
    address: str, owner: psutil.Process, environment: Mapping[str, str], folder: str
) -> None:
    """Whoever binds the address starts its server. Requests wait in the socket meanwhile."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        try:
            listener.bind(address)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return
            raise
        listener.listen(socket.SOMAXCONN)
        arguments = [str(listener.fileno()), str(owner.pid)]
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *arguments],
            cwd=folder,
            env=environment,
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


@dataclass
class _Child:
    """A worker, as its server sees it."""

    stage: str
    #: Takes requests to it, and brings word that it has succeeded and waits. Closing it ends that.
    line: socket.socket
    #: Waits for its exit status. None while it has no stage.
    client: socket.socket | None = None
    has_stand_in: bool = False
    idle_since: float = 0

    @property
    def has_line(self) -> bool:
        return self.line.fileno() >= 0

    def report(self, status: int) -> None:
        if self.client:
            with self.client, suppress(OSError):
                self.client.send(b"%d" % status)
        self.client, self.has_stand_in, self.idle_since = None, False, time.monotonic()

    def attend(self, pid: int, ready: Sequence[socket.socket]) -> None:
        if self.line in ready:
            try:
                has_succeeded = bool(self.line.recv(1))
            except OSError:  # it died before it had read its request
                has_succeeded = False
            self.report(0) if has_succeeded else self.line.close()
        elif self.client in ready:  # a stand-in says nothing more, so it has died
            os.kill(pid, signal.SIGKILL)
            self.has_stand_in = False
            self.line.close()
        elif not self.client and time.monotonic() > self.idle_since + _RESIDENT_IDLE_SECONDS:
            self.line.close()


def _serve(listener: socket.socket, owner: psutil.Process) -> socket.socket | None:
    """Serve until the owner is gone and no stage runs. Only in a worker, give its line."""
    children: dict[int, _Child] = {}
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    # A signal to the whole group is for the workers. The server stays to report how they end.
    handled = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    earlier = {number: signal.signal(number, lambda *_: None) for number in handled}
    last_busy = time.monotonic()
    while True:
        clients = [child.client for child in children.values() if child.client]
        if clients:
            last_busy = time.monotonic()
        elif not is_alive(owner) or time.monotonic() > last_busy + _IDLE_SECONDS:
            return None
        lines = [child.line for child in children.values() if child.has_line]
        stand_ins = [c.client for c in children.values() if c.client and c.has_stand_in]
        ready = _readable([listener, woken, *lines, *stand_ins])
        if woken in ready:
            woken.recv(1024)
        for pid, child in children.items():
            child.attend(pid, ready)
        while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if gone := children.pop(ended[0], None):
                gone.line.close()
                gone.report(os.waitstatus_to_exitcode(ended[1]))
        if listener not in ready or not (accepted := _accept(listener)):
            continue
        client, stage, request, streams = accepted
        idle = (c for c in children.values() if c.stage == stage and c.has_line and not c.client)
        if not (worker := next(idle, None)):
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                for number, handler in earlier.items():
                    signal.signal(number, handler)
                for other in (listener, woken, wake, ours, client, *lines, *clients):
                    other.close()
                _close(streams)
                return theirs
            theirs.close()
            worker = children[pid] = _Child(stage, ours)
        # A worker that outlives its owner saves first.
        worker.client, worker.has_stand_in = client, _peer(client) != owner.pid
        with suppress(OSError):  # it has just died, and the client will hear of that
            socket.send_fds(worker.line, [request], [client.fileno(), *streams])
        _close(streams)


def _readable(sockets: Sequence[socket.socket]) -> list[socket.socket]:
    """`select` itself refuses the descriptors of a machine with some hundred workers."""
    with selectors.PollSelector() as selector:
        for each in sockets:
            selector.register(each, selectors.EVENT_READ, each)
        return [key.data for key, _ in selector.select(POLL_SECONDS)]


def _close(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _accept(listener: socket.socket) -> tuple[socket.socket, str, bytes, list[int]] | None:
    """The next request, once its modules are here. If we hang up, the stage runs by itself."""
    client, streams = listener.accept()[0], list[int]()
    with suppress(OSError, ValueError):
        if _peer(client):
            request, streams, _, _ = socket.recv_fds(client, _LARGEST_REQUEST, 3)
            stage = json.loads(request)["argv"][2]
            is_warm = all(map(_preload, (*_EVERY_STAGE, *_MODULES.get(stage, ()))))
            if is_warm and stage == "train":
                _fill_caches()
            if is_warm and streams and not _has_started_cuda():
                return client, stage, request, streams
    _close(streams)
    client.close()
    return None


@cache
def _preload(library: str) -> bool:
    """Import it; False if that has failed."""
    # With this, a library that asks torch whether there is a GPU does not start CUDA.
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"
    users_own = name in os.environ
    os.environ.setdefault(name, "1")
    try:
        with suppress(ModuleNotFoundError):
            importlib.import_module(library)
    except Exception:  # the stage will meet it too, and can show it
        return False
    finally:
        if not users_own:
            del os.environ[name]
        gc.freeze()  # a worker's collector would copy every page that it looks at
    return True


@cache
def _fill_caches() -> None:
    """To save a model, transformers first compiles the patterns of every family that it knows."""
    with suppress(ImportError):
        from transformers.conversion_mapping import get_checkpoint_conversion_mapping

        get_checkpoint_conversion_mapping("qwen3")
        gc.freeze()


def _has_started_cuda() -> bool:
    """CUDA does not survive a fork. Asking the driver this does not start it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALIZED)


def _take_over(client: socket.socket, streams: Sequence[int]) -> None:
    """Take over the client's streams, and tell it where to send signals."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    _close(streams)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))  # type: ignore[union-attr]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        client.send(b"%b%d" % (_STARTED, os.getpid()))
    except OSError:  # it was stopped while the server imported
        os._exit(1)
    client.close()


def _interrupt(*_: object) -> None:
    """Ctrl-C comes twice, directly and through the stand-in. The second would break cleaning up."""
    until = time.monotonic() + 1

    def again(*_: object) -> None:
        if time.monotonic() > until:
            _interrupt()

    signal.signal(signal.SIGINT, again)
    raise KeyboardInterrupt


def _work(line: socket.socket) -> None:
    """Run the stage that the server sends, and as a resident each further one."""
    # What the server's libraries mean to clean up at exit is the server's, and torch has much.
    weakref.finalize._registry.clear()  # type: ignore[attr-defined]
    gc.enable()
    while (received := socket.recv_fds(line, _LARGEST_REQUEST, 4))[0]:
        request, (client, *streams) = json.loads(received[0]), received[1]
        _take_over(socket.socket(fileno=client), streams)
        _run_command(request["argv"], request["environment"])
        is_large = psutil.Process().memory_info().rss > _RESIDENT_BYTES
        if request["argv"][2] not in _RESIDENT or is_large or _has_started_cuda():
            return
        sys.stdout.flush()
        sys.stderr.flush()
        with open(os.devnull, "r+b") as nothing:  # noqa: PTH123
            for number in range(3):  # or whoever reads them would wait for us
                os.dup2(nothing.fileno(), number)
        line.send(b"0")


def _run_command(argv: list[str], environment: Mapping[str, str]) -> None:
    """It returns only if the stage has succeeded."""
    for name in [name for name in os.environ if name.startswith(_PER_STAGE)]:
        del os.environ[name]
    os.environ.update(environment)
    sys.argv, sys.path[:] = argv, dict.fromkeys(sys.path)
    importlib.invalidate_caches()
    sys.modules["numpy"].random.seed()  # as in a new process; Python's own generator does this
    try:
        importlib.import_module("pipeline.cli").main()
    except SystemExit as end:
        if end.code:
            raise


def main() -> None:
    gc.disable()
    succeeded = False

    @atexit.register  # first, so that it runs after every other exit handler
    def skip_teardown() -> None:
        """Taking the libraries' modules apart would cost more than many a stage."""
        if succeeded:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    descriptor, owner = map(int, sys.argv[1:])
    if line := _serve(socket.socket(fileno=descriptor), psutil.Process(owner)):
        _work(line)
    succeeded = True


if __name__ == "__main__":
    main()
