"""What someone who waits for a study sees: a bar on a terminal, and else a line now and then."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pipeline.execution.graph import Node
from pipeline.execution.job_records import job_record_path, log_path, submitted_graph_path
from pipeline.execution.timetable import time_left
from pipeline.layout import Layout
from shadows_core.numbers import duration

Say = Callable[[str], None]
#: Is given the stages that are done, all stages, and the seconds left (NaN if not known).
Show = Callable[[int, int, float], None]

#: Tells an executor that another process shows its progress, from lines that begin with `_MARK`.
RELAY_VARIABLE = "SHADOWS_RELAY"
_MARK = "\x1eprogress "
_SECONDS_BETWEEN_LOOKS = 1
#: Lines come after this long at first, and less often as the study goes on.
_SECONDS_BETWEEN_LINES = 30


class Display:
    """Progress goes to standard error, so it shows even where `say` drops every line."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self._bar: Any = None
        self._began = self._written = time.monotonic()

    def say(self, line: str) -> None:
        if line.startswith(_MARK):
            done, total, seconds = line.removeprefix(_MARK).split()
            self.show(int(done), int(total), float(seconds))
        elif self._bar is None:
            self._say(line)
        else:
            with self._bar.external_write_mode():
                self._say(line)

    def show(self, done: int, total: int, seconds: float) -> None:
        text = f"{done} of {total} stages done"
        text += "" if math.isnan(seconds) else f", about {duration(max(seconds, 2))} left"
        now = time.monotonic()
        if sys.stderr and sys.stderr.isatty():
            if self._bar is None:
                from tqdm import tqdm

                shape = "{bar} {desc}"
                self._bar = tqdm(total=total, bar_format=shape, leave=False, dynamic_ncols=True)
            self._bar.n = done
            self._bar.set_description_str(text)
        elif now - self._written >= max(_SECONDS_BETWEEN_LINES, (now - self._began) / 10):
            print(f"{text}.", file=sys.stderr, flush=True)
            self._written = now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


def relay(done: int, total: int, seconds: float) -> None:
    """In one write, since another thread may be saying something."""
    sys.stdout.write(f"{_MARK}{done} {total} {seconds}\n")
    sys.stdout.flush()


@dataclass
class Progress:
    """Of one submission. `due` has each stage after those that it follows."""

    layout: Layout
    due: Sequence[Node]
    say: Say
    succeeded: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    def ended(self, name: str) -> None:
        if not submitted_graph_path(self.layout).exists():  # cancelled
            return
        if not job_record_path(self.layout, name).exists():
            self.succeeded.add(name)
            self.say(f"[{len(self.succeeded)}/{len(self.due)}] {name}")
        elif log_path(self.layout, name).exists():
            self.failed.add(name)
            self.say(f"{name} failed")

    def seconds_left(self) -> float:
        """For the stages that can still run; NaN if that is not known."""
        lost, running, waiting = set(self.failed), list[str](), list[str]()
        for node in self.due:
            if not lost.isdisjoint(node.upstream):
                lost.add(node.name)
            elif node.name not in lost and node.name not in self.succeeded:
                has_begun = log_path(self.layout, node.name).exists()
                (running if has_begun else waiting).append(node.name)
        seconds = time_left(self.layout, running, waiting)
        return math.nan if seconds is None else seconds

    @contextmanager
    def shown(self, show: Show) -> Iterator[None]:
        """From a thread, which takes about a hundredth of a core, however large the study."""

        def watch() -> None:
            pause = 0.0
            while not over.wait(max(_SECONDS_BETWEEN_LOOKS, pause)):
                before = time.thread_time()
                show(len(self.succeeded), len(self.due), self.seconds_left())
                pause = min(100 * (time.thread_time() - before), _SECONDS_BETWEEN_LINES)

        over, thread = threading.Event(), threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
