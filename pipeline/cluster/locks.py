"""Locks between processes on different nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread

from pipeline.layout import Layout

#: A holder that dies blocks the others for this long.
_LIFETIME = timedelta(seconds=60)


@contextmanager
def exclusive(layout: Layout, name: str) -> Iterator[None]:
    """Hold the study's lock of this name.

    It is made of hard links, since some shared file systems keep `flock` within one node.
    """
    from flufl.lock import Lock

    def keep_alive() -> None:
        while not released.wait(_LIFETIME.total_seconds() / 6):
            lock.refresh()

    layout.jobs.mkdir(parents=True, exist_ok=True)
    lock, released = Lock(str(layout.jobs / f"{name}.lock"), _LIFETIME), Event()
    with lock:
        keeper = Thread(target=keep_alive, daemon=True)
        keeper.start()
        try:
            yield
        finally:
            released.set()
            keeper.join()
