"""A run's metrics in DVCLive's files, for `dvc plots` and `dvc exp show`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def live_tracker(folder: Path) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    from dvclive import Live

    with Live(str(folder), save_dvc_exp=False, dvcyaml=False, report=None) as live:

        def log(step: int, metrics: Mapping[str, float]) -> None:
            live.step = step
            for name, value in metrics.items():
                live.log_metric(name, value)
            live.sync()

        yield log
