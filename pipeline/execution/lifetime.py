"""A stage ends with the process that runs the study: DVC, a scheduler or a Slurm job."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import psutil

from pipeline.execution.repository import STAGE_VARIABLE, being_written
from pipeline.layout import Layout
from shadows_core.errors import InputError

#: -P keeps the study's folder off the module path, where a user's train.py would hide ours.
SHADOWS = (sys.executable, "-P", "-m", "pipeline")

#: Names that process to what it starts. DVC sets no such thing, and is found by its locks.
OWNER_VARIABLE = "SHADOWS_OWNER"

POLL_SECONDS = 0.5
SECONDS_TO_SAVE = 300


def find_owner(layout: Layout) -> psutil.Process | None:
    """The process that runs the study; None for a command that was started by hand."""
    if pid := os.environ.get(OWNER_VARIABLE):
        try:
            return psutil.Process(int(pid))
        except psutil.NoSuchProcess:
            raise InputError(
                f"The process that started this, {pid}, is gone. If the command runs in a "
                f"container or on another machine, unset {OWNER_VARIABLE} there."
            ) from None
    if STAGE_VARIABLE in os.environ:
        dvc = set(being_written(layout).values())
        return next((p for p in psutil.Process().parents() if p.pid in dvc), None)
    return None


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


@cache
def end_with(owner: psutil.Process) -> None:
    """Once `owner` is gone, ask this process to stop, which lets a run save; then kill it."""

    def watch() -> None:
        while is_alive(owner):
            time.sleep(POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(SECONDS_TO_SAVE)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def handling(signals: Iterable[signal.Signals], handler: Any) -> Iterator[None]:
    earlier = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)
