"""Independent pieces of work, spread over workers and never done twice."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from shadows_core.atomic import first_to_finish
from shadows_core.inputs import require_unchanged
from shadows_core.progress import progress

#: Fills the empty folder that it is given. It must pickle.
Task = Callable[[Path], None]


class Executor(Protocol):
    """The part of `concurrent.futures.Executor` that sharded work needs."""

    def map(self, function: Callable[[Any], Any], items: Iterable[Any], /) -> Iterator[Any]: ...


@dataclass(frozen=True)
class Processes:
    """Processes on this machine, started only when there is work for more than one."""

    count: int = 1
    #: A fork would inherit the locks of a tokenizer's threads.
    start_method: str = "spawn"

    def map(self, function: Callable[[Any], Any], items: Iterable[Any], /) -> Iterator[Any]:
        items = list(items)
        count = min(self.count, len(items))
        if count < 2:
            yield from map(function, items)
            return
        context = multiprocessing.get_context(self.start_method)
        pool = ProcessPoolExecutor(count, context, _start_worker)
        try:
            yield from pool.map(function, items)
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def run_tasks(description: str, tasks: Mapping[Path, Task], executor: Executor) -> None:
    """Make each folder that does not exist yet by its task."""
    missing = [(folder, task) for folder, task in tasks.items() if not folder.exists()]
    with progress(description, len(tasks), done=len(tasks) - len(missing)) as advance:
        for _ in executor.map(_run, missing):
            advance(1)


def cached(folder: Path, task: Task) -> Path:
    """`folder`, made by `task` here and now unless it exists."""
    if not folder.exists():
        with first_to_finish(folder) as scratch:
            task(scratch)
            require_unchanged()
    return folder


def _run(item: tuple[Path, Task]) -> None:
    cached(*item)
