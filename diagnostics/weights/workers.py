"""Threads that take one matrix each: as many as cores and memory allow."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from shadows_core.errors import InputError
from shadows_core.process import usable_cores
from shadows_core.progress import progress

T = TypeVar("T")
R = TypeVar("R")

#: The `eigenvalues.cost` of one task under which threads would only wait for each other.
_WORTH_A_THREAD = 1e7
#: What a thread may hold for each entry of its matrix: W, R, their difference and a solver's copy.
_BYTES_AN_ENTRY = 32


def choose_workers(asked: int | None, largest_entries: int) -> int:
    """At most `asked`, or else the cores that we may use; and no more than memory holds."""
    if asked is not None and asked < 1:
        raise InputError(f"workers is {asked}. Give 1 or more.")
    room = _memory() // 2 // (_BYTES_AN_ENTRY * largest_entries)
    return max(1, min(asked or usable_cores(), room))


def _memory() -> int:
    """The machine's memory, or the share of it that a container or a Slurm job has."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    container = Path("/sys/fs/cgroup/memory.max")
    if container.is_file() and (text := container.read_text().strip()).isdecimal():
        limits.append(int(text))
    if (megabytes := os.environ.get("SLURM_MEM_PER_NODE", "")).isdecimal() and int(megabytes):
        limits.append(int(megabytes) << 20)
    return min(limits)


def run_all(
    work: Callable[[T], R], costs: Sequence[tuple[T, int]], workers: int, bar: str | None
) -> list[R]:
    """`work(task)` for each task, in their order. `bar` names the progress bar, if any.

    Each thread has one BLAS thread, so the results do not depend on the number of workers.
    """
    _reuse_freed_blocks()
    results: dict[int, R] = {}
    # The largest go first, so that no thread is left alone with one at the end.
    order = sorted(range(len(costs)), key=lambda index: -costs[index][1])
    total = sum(size for _, size in costs) or 1
    done = 0
    with threadpool_limits(1, "blas"), progress(bar or "", 1000, show=bool(bar)) as advance:

        def finish(index: int, result: R) -> None:
            nonlocal done
            results[index] = result
            before, done = done, done + costs[index][1]
            advance(1000 * done // total - 1000 * before // total)

        if workers == 1 or not order or costs[order[0]][1] < _WORTH_A_THREAD:
            for index in order:
                finish(index, work(costs[index][0]))
        else:
            pool = ThreadPoolExecutor(workers)
            try:
                futures = {pool.submit(work, costs[index][0]): index for index in order}
                for future in as_completed(futures):
                    finish(futures[future], future.result())
            finally:
                pool.shutdown(cancel_futures=True)
    return [results[index] for index in range(len(costs))]


def _reuse_freed_blocks() -> None:
    """Spare the page faults of each matrix's fresh arrays, a tenth of a small model's time.

    glibc hands freed blocks back to the system until it has seen a larger one freed, up to 32 MB.
    `process.keep_freed_memory` would never hand any back, which a notebook cannot afford.
    """
    np.empty(30 << 20, np.uint8)
