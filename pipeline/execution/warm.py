"""Warm workers: a server imports torch and the like once, and forks a worker for each stage.

The local scheduler asks it directly. Under `dvc repro` each stage's own process asks, and stays as
the worker's stand-in. That is why this is not multiprocessing's fork server, which serves only the
process that started it, and in one environment.

Libraries read their environment as they are imported. So a server is shared only by stages with the
same environment, and one with other threads or GPUs gets another server. A server imports no stage
and computes nothing, so a worker reads the code as it is on disk, and starts its own threads and
CUDA. It stays in its owner's process group, so that Ctrl-C and a kill of the group reach workers.
"""

import atexit
import ctypes
import errno
import gc
import hashlib
import importlib
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from pipeline.execution.lifetime import POLL_SECONDS, handling, is_alive
from pipeline.execution.repository import STAGE_VARIABLE
from shadows_core.imports import PACKAGES

#: With 0, a stage runs in its own process.
WARM_VARIABLE = "SHADOWS_WARM"

#: Variables that may differ between the stages of one server, since no library reads them.
_PER_STAGE = ("SHADOWS_", STAGE_VARIABLE)

_EVERY_STAGE = ("typer", "pydantic.type_adapter", "pydantic.fields", "numpy.random", "tqdm", "yaml")
_TABLES = ("pandas", "pyarrow.parquet")
_MODELS = (
    "torch",
    "transformers.modeling_utils",
    "transformers.modeling_layers",
    "transformers.generation.utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
)
_TRAINING = (*_TABLES, *_MODELS, "accelerate", "dvclive", "dvc.repo", "scmrepo.git")
#: What the stages that a study has many of import. A library that is missing here costs only time.
_LIBRARIES = {
    "corpus": (*_TABLES, "tokenizers"),
    "train": _TRAINING,
    "spectra": _TABLES,
    "evaluate": (*_TABLES, *_MODELS),
}
_IDLE_SECONDS = 600
_CUDA_NOT_INITIALIZED = 3

_Request = dict[str, Any]


class Worker:
    """A stage that a server has forked, with as much of `subprocess.Popen` as a stage needs."""

    def __init__(self, server: socket.socket, pid: int) -> None:
        self._server, self.pid = server, pid
        self.returncode: int | None = None

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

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
    # Elsewhere, system libraries do not survive a fork.
    if sys.platform != "linux" or environment.get(WARM_VARIABLE) == "0":
        return None
    own = {name: value for name, value in environment.items() if name.startswith(_PER_STAGE)}
    shared = sorted(environment.items() - own.items())
    key = repr([owner.pid, owner.create_time(), sys.executable, folder, shared])
    # An abstract socket leaves no file behind, however its server ends.
    address = f"\0shadows-{hashlib.sha256(key.encode()).hexdigest()}"
    request = {"argv": list(argv), "environment": own | {WARM_VARIABLE: "0"}}
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with suppress(OSError):
        _start_server(address, owner, environment, folder)
        server.connect(address)
        if _peer(server):
            socket.send_fds(server, [json.dumps(request).encode()], streams)
            if pid := server.recv(32):
                return Worker(server, int(pid))
    server.close()
    return None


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


def _serve(listener: socket.socket, owner: psutil.Process) -> _Request | None:
    """Serve until the owner and all workers are gone. Only in a worker, give its request."""
    workers: dict[int, socket.socket] = {}
    stand_ins: dict[socket.socket, int] = {}
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    # A signal to the whole group is for the workers. The server stays to report how they end.
    handled = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT)
    earlier = {number: signal.signal(number, lambda *_: None) for number in handled}
    last_busy = time.monotonic()
    while workers or (is_alive(owner) and time.monotonic() < last_busy + _IDLE_SECONDS):
        for ready in select.select([listener, woken, *stand_ins], [], [], POLL_SECONDS)[0]:
            if ready is woken:
                woken.recv(1024)
            elif ready in stand_ins:  # a stand-in says nothing more, so it has died
                os.kill(stand_ins.pop(ready), signal.SIGKILL)
            elif accepted := _accept(listener):
                client, request, streams = accepted
                if not (pid := os.fork()):
                    signal.set_wakeup_fd(-1)
                    for number, handler in earlier.items():
                        signal.signal(number, handler)
                    for other in (listener, woken, wake, *workers.values()):
                        other.close()
                    _take_over(client, streams)
                    return request
                workers[pid] = client
                if _peer(client) != owner.pid:  # a worker that outlives its owner saves first
                    stand_ins[client] = pid
                for stream in streams:
                    os.close(stream)
        while workers:
            last_busy = time.monotonic()
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            if pid in workers:
                stand_ins.pop(workers[pid], None)
                with workers.pop(pid) as client, suppress(OSError):
                    client.send(b"%d" % os.waitstatus_to_exitcode(status))
    return None


def _accept(listener: socket.socket) -> tuple[socket.socket, _Request, list[int]] | None:
    """The next request, once its libraries are here. If we hang up, the stage runs by itself."""
    client, streams = listener.accept()[0], list[int]()
    with suppress(OSError, ValueError):
        if _peer(client):
            message, streams, _, _ = socket.recv_fds(client, 2**20, 3)
            request = json.loads(message)
            libraries = (*_EVERY_STAGE, *_LIBRARIES.get(request["argv"][2], ()))
            if all(map(_preload, libraries)) and not _has_started_cuda():
                return client, request, streams
    for stream in streams:
        os.close(stream)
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


def _has_started_cuda() -> bool:
    """CUDA does not survive a fork. Asking the driver this does not start it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALIZED)


def _take_over(client: socket.socket, streams: list[int]) -> None:
    """Take over the client's streams, and tell it where to send signals."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))  # type: ignore[union-attr]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        client.send(b"%d" % os.getpid())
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


def _run_command(request: _Request) -> None:
    for name in [name for name in os.environ if name.startswith(_PER_STAGE)]:
        del os.environ[name]
    os.environ.update(request["environment"])
    sys.argv, ours = request["argv"], (*PACKAGES, "shadows_core")
    for name in [name for name in sys.modules if name.partition(".")[0] in ours]:
        del sys.modules[name]
    importlib.invalidate_caches()
    sys.modules["numpy"].random.seed()  # as in a new process; Python's own generator does this
    gc.enable()
    importlib.import_module("pipeline.cli").main()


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
    try:
        if request := _serve(socket.socket(fileno=descriptor), psutil.Process(owner)):
            _run_command(request)
        succeeded = True
    except SystemExit as end:
        succeeded = not end.code
        raise


if __name__ == "__main__":
    main()
