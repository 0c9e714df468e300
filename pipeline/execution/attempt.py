"""One attempt at a stage, on either back end: DVC's steps before it, its commands, DVC's after."""

import os
import re
import signal
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO

import psutil

from pipeline.execution.job_records import JOB_RECORD_VARIABLE, job_record_path
from pipeline.execution.lifetime import OWNER_VARIABLE
from pipeline.execution.repository import Repository, Stage
from pipeline.execution.timetable import note_attempt, note_seconds
from pipeline.execution.warm import Worker, start_worker
from shadows_core.errors import InputError

#: The exit status of a command that has refused its input.
BAD_INPUT = 2

#: A command of ours that means the same without a shell.
_OWN_COMMAND = re.compile(r"shadows stage (?!resolve)\w[\w .+-]*", re.ASCII)
_POLL_SECONDS = 0.1


class Attempt:
    """`begin` and `end` keep DVC's books. `run`, between them, may be called in any thread."""

    def __init__(self, repository: Repository, stage: Stage, log: IO[str]) -> None:
        self.repository, self.stage, self.log = repository, stage, log
        self._record = job_record_path(repository.layout, stage.name)
        #: None unless the stage is outdated.
        self._commands: list[str] | None = None
        self._status, self._began, self._is_rerun = 0, time.monotonic(), False

    def begin(self) -> None:
        with self._logging_errors():
            self._commands = self.repository.prepare(self.stage)
            if self._commands is None:
                self._say(f"{self.stage.name} is up to date.")
            elif self._commands:
                self._is_rerun = note_attempt(self.repository.layout, self.stage.name)

    def run(
        self,
        variables: Mapping[str, str],
        must_stop: Callable[[], bool],
        patience: float | None = None,
    ) -> None:
        """Run the commands with these further variables.

        Once it `must_stop`, they get SIGTERM, and after `patience` seconds SIGKILL.
        """
        with self._logging_errors():
            for number, command in enumerate(self._commands or ()):
                if number and must_stop():
                    self._status = -signal.SIGTERM
                else:
                    process = self._start(command, variables)
                    self._status = _wait(process, must_stop, patience, "shadows stage" in command)
                if self._status < 0:
                    name = signal.Signals(-self._status).name
                    self._say(f"{self.stage.name} was ended by {name}.")
                if self._status:
                    return

    def end(self) -> int:
        """Record a stage that has succeeded in `dvc.lock`; give the exit status."""
        with self._logging_errors():
            if not self._status and self._commands is not None:
                self.repository.record(self.stage)
        if not self._status:
            if self._commands:
                seconds = time.monotonic() - self._began
                note_seconds(self.repository.layout, self.stage.name, seconds, self._is_rerun)
            self._record.unlink(missing_ok=True)
        return self._status

    def _start(
        self, command: str, variables: Mapping[str, str]
    ) -> "Worker | subprocess.Popen[bytes]":
        folder = self.stage.folder
        own = {JOB_RECORD_VARIABLE: str(self._record), **variables}
        environment = environment_of(self.stage, own)
        with open(os.devnull) as nothing:  # noqa: PTH123
            streams = [nothing.fileno(), self.log.fileno(), self.log.fileno()]
            if _OWN_COMMAND.fullmatch(command) and (
                worker := start_worker(
                    psutil.Process(), command.split(), environment, folder, streams
                )
            ):
                return worker
            # bash replaces itself with the command, which so gets the signals.
            return subprocess.Popen(
                ["bash", "-c", command],
                cwd=folder,
                env=environment,
                stdin=nothing,
                stdout=self.log,
                stderr=self.log,
            )

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self._status = BAD_INPUT
            self._say(f"Error: {error}")

    def _say(self, line: str) -> None:
        print(line, file=self.log, flush=True)


def environment_of(stage: Stage, variables: Mapping[str, str]) -> dict[str, str]:
    """Of the stage's commands, with these further variables."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    ours = {"PATH": path, "PWD": stage.folder, OWNER_VARIABLE: str(os.getpid())}
    return {**os.environ, **ours, **stage.environment, **variables}


def _wait(
    process: "Worker | subprocess.Popen[bytes]",
    must_stop: Callable[[], bool],
    patience: float | None,
    tells_its_children: bool,
) -> int:
    try:
        while not must_stop():
            with suppress(subprocess.TimeoutExpired):
                return process.wait(_POLL_SECONDS)
    finally:
        if process.returncode is None:
            _signal(process.pid, signal.SIGTERM, and_descendants=not tells_its_children)
            try:
                process.wait(patience)
            except subprocess.TimeoutExpired:
                _signal(process.pid, signal.SIGKILL, and_descendants=True)
    return process.wait()


def _signal(pid: int, number: int, and_descendants: bool) -> None:
    """A shell passes no signal on to its commands."""
    with suppress(psutil.NoSuchProcess):
        first = psutil.Process(pid)
        for process in (first, *(first.children(recursive=True) if and_descendants else ())):
            with suppress(psutil.Error):
                process.send_signal(number)
