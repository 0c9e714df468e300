"""One stage as a job: what `dvc repro --single-item` does, made safe across nodes.

DVC's own command holds locks by process id for as long as a stage runs, which means nothing on
another node, and passes no signal on. Here DVC is locked only before and after the command.
"""

import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pipeline.cluster.graph import open_repository
from pipeline.cluster.locks import exclusive
from pipeline.layout import Layout


def run_stage(layout: Layout, name: str) -> int:
    """Bring one stage up to date and record it in `dvc.lock`; give its exit status."""
    from dvc.stage.cache import RunCacheNotFoundError

    with open_repository(layout) as repository:
        with _locked(layout, repository):
            stage = repository.stage.get_target(name)
        _hash_ahead(stage)
        with _locked(layout, repository):
            if not stage.changed():
                print(f"{name} is up to date.", flush=True)
                return 0
            stage.remove_outs()
            try:
                repository.stage_cache.restore(stage)
                commands: list[str] = []
            except RunCacheNotFoundError:
                commands = [stage.cmd] if isinstance(stage.cmd, str) else stage.cmd

        for command in commands:
            if status := _execute(command, stage.wdir):
                return status

        _hash_ahead(stage)
        with _locked(layout, repository), _undisturbed():
            stage.save(run_cache=all(out.use_cache for out in stage.outs))
            stage.commit()
            stage.dump(update_pipeline=False)
    return 0


@contextmanager
def _locked(layout: Layout, repository: Any) -> Iterator[None]:
    with exclusive(layout, "dvc"), repository.lock, repository.scm_context(quiet=True):
        yield


@contextmanager
def _undisturbed() -> Iterator[None]:
    """DVC rewrites `dvc.lock` in place, so a request to stop has to wait for it."""
    handlers = {n: signal.signal(n, signal.SIG_IGN) for n in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _hash_ahead(stage: Any) -> None:
    """Fill DVC's table of file hashes, so that large files are not read under the lock."""
    for entry in (*stage.deps, *stage.outs):
        if entry.exists:
            entry.get_hash()


def _execute(command: str, folder: str) -> int:
    """Run a stage's command; Slurm's warning and a request to stop reach it as SIGTERM."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    sys.stdout.flush()
    # bash replaces itself with a lone command, which then gets the signals.
    child = subprocess.Popen(["bash", "-c", command], cwd=folder, env=os.environ | {"PATH": path})

    def ask_to_stop(*_: object) -> None:
        with suppress(ProcessLookupError):
            child.terminate()

    handlers = {n: signal.signal(n, ask_to_stop) for n in (signal.SIGTERM, signal.SIGUSR2)}
    try:
        return child.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
