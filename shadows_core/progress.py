"""A progress bar with the time left."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LOG_LINES = 20.0


@contextmanager
def progress(
    description: str, total: int | None, done: int = 0, show: bool = True
) -> Iterator[Callable[[int], object]]:
    """Yield `advance(n)`. `done` is work finished earlier, which the rate leaves out."""
    from tqdm import tqdm

    on_terminal = sys.stderr.isatty()
    with tqdm(
        desc=description,
        total=total,
        initial=done,
        disable=not show,
        leave=False,
        dynamic_ncols=True,
        mininterval=0.2 if on_terminal else _SECONDS_BETWEEN_LOG_LINES,
        maxinterval=2 * _SECONDS_BETWEEN_LOG_LINES,
        delay=0.5,  # quick work shows no bar
    ) as bar:
        yield bar.update
