"""Locks between the processes of a study."""

import errno
import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from threading import Event, Thread
from typing import IO

from pipeline.layout import Layout

#: A holder that dies blocks the others for this long.
_LIFETIME = timedelta(seconds=60)


@contextmanager
def exclusive(layout: Layout, name: str, writes: bool = True) -> Iterator[None]:
    """Hold the study's lock of this name, against processes on any node.

    It is made of hard links, since some shared file systems keep `flock` within one node.
    Taking it needs a few bytes of disk. Where there are none, a caller that only reads or removes
    (not `writes`) waits for any holder, and goes on without it.
    """
    from flufl.lock import Lock

    def keep_alive() -> None:
        while not released.wait(_LIFETIME.total_seconds() / 6):
            lock.refresh()

    lock, released = Lock(str(layout.jobs / f"{name}.lock"), _LIFETIME), Event()
    try:
        layout.jobs.mkdir(parents=True, exist_ok=True)
        lock.lock()
    except OSError as error:
        with suppress(OSError):
            Path(lock.claimfile).unlink()
        if writes or not is_disk_full(error):
            raise
        with suppress(FileNotFoundError):
            while lock.expiration > datetime.now():
                time.sleep(0.1)
        keeper = None
    else:
        keeper = Thread(target=keep_alive, daemon=True)
        keeper.start()
    try:
        yield
    finally:
        if keeper:
            released.set()
            keeper.join()
            lock.unlock(unconditionally=True)


def is_disk_full(error: OSError) -> bool:
    """Or the user's quota, or the limit on a file's size."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def stage_runs(layout: Layout) -> Iterator[None]:
    """Keep tidying away for as long as a stage runs, whoever has started it."""
    with _stages_file(layout) as file:
        with suppress(OSError):  # a file system without `flock`, where job records must do
            fcntl.flock(file, fcntl.LOCK_SH)
        yield


@contextmanager
def no_stage_runs(layout: Layout) -> Iterator[bool]:
    """Yield whether no stage runs. If so, any that starts waits for the end of the block."""
    with _stages_file(layout) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_idle = True
        except OSError as error:
            is_idle = not isinstance(error, BlockingIOError)
        yield is_idle


def has_flock(layout: Layout) -> bool:
    """Whether the study's file system has it. Lustre does only if it is mounted so."""
    with _stages_file(layout) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


def _stages_file(layout: Layout) -> IO[bytes]:
    layout.jobs.mkdir(parents=True, exist_ok=True)
    return (layout.jobs / "stages.flock").open("a+b")
