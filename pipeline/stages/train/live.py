"""A run's metrics in DVCLive's files, for `dvc plots` and `dvc exp show`."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from shadows_core.errors import InputError


@contextmanager
def live_tracker(folder: Path) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    with _write_errors_explained(folder):
        from dvclive import Live

        live = Live(str(folder), save_dvc_exp=False, dvcyaml=False, report=None)
        # DVC expects this folder also of a run that diverges before its first point.
        Path(live.plots_dir).mkdir(exist_ok=True)

    def log(step: int, metrics: Mapping[str, float]) -> None:
        with _write_errors_explained(folder):
            live.step = step
            for name, value in metrics.items():
                live.log_metric(name, value)
            live.sync()

    try:
        yield log
    finally:
        with _write_errors_explained(folder):
            live.end()


@contextmanager
def _write_errors_explained(folder: Path) -> Iterator[None]:
    """DVCLive opens the DVC repository, whose SQLite databases have errors of their own."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise InputError(
            f"Training stopped, as DVCLive cannot write to {folder} or to DVC's own files: "
            f"{error}. If the disk or your quota is full, free some space. Running again "
            "continues from the last resume checkpoint."
        ) from None
