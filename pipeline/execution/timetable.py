"""How long stages take together, and how much of that is left while they run.

`estimate.py` says what each stage is expected to take. A submission stores that, so that the time
left needs neither the study's settings nor its graph.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import NamedTuple

from pipeline.layout import Layout, Run
from pipeline.stages.specs import SPEC
from shadows_core.atomic import atomic_file
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import RUN, Format
from train.state import PROGRESS

_FORMAT = Format("benchmark-shadows-timetable", 1)
#: The stages that each run has.
OF_A_RUN = ("corpus", "train", "spectra", "evaluate")
_ON_A_GPU = ("train", "evaluate")
#: An expectation weighs as much as this many seconds that were measured.
_WEIGHT_SECONDS = 5


@dataclass(frozen=True)
class Timetable:
    #: By stage, in the order in which they are started.
    seconds: dict[str, float]
    #: The stages that each one waits for.
    after: dict[str, list[str]]
    #: How many stages run at a time; None on a cluster that has no known limit.
    at_once: int | None
    #: How many of those can train or score, where that takes a GPU of this machine.
    on_gpus: int | None = None
    on_slurm: bool = False
    #: The steps that each run has yet to take itself.
    steps: dict[str, int] = field(default_factory=dict)

    @property
    def total(self) -> float:
        """The seconds on the clock, if each stage starts as soon as it can and there is room."""
        names = list(self.seconds)
        waits, followers = Counter[int](), defaultdict[str, list[int]](list)
        for index, name in enumerate(names):
            for earlier in self.seconds.keys() & self.after.get(name, ()):
                waits[index] += 1
                followers[earlier].append(index)
        takes_gpu = [bool(self.on_gpus) and kind_of(name) in _ON_A_GPU for name in names]
        ready = {
            gpu: [i for i in range(len(names)) if not waits[i] and takes_gpu[i] == gpu]
            for gpu in (True, False)
        }
        room, at_once = {True: self.on_gpus or 0, False: math.inf}, self.at_once or math.inf
        now, running = 0.0, list[tuple[float, int]]()
        while True:
            can_start = [queue for gpu, queue in ready.items() if queue and room[gpu]]
            if can_start and len(running) < at_once:
                index = heapq.heappop(min(can_start, key=lambda queue: queue[0]))
                room[takes_gpu[index]] -= 1
                heapq.heappush(running, (now + self.seconds[names[index]], index))
            elif running:
                now, index = heapq.heappop(running)
                room[takes_gpu[index]] += 1
                for later in followers[names[index]]:
                    waits[later] -= 1
                    if not waits[later]:
                        heapq.heappush(ready[takes_gpu[later]], later)
            else:
                return now

    @property
    def runs_at_once(self) -> int | None:
        return min(filter(None, (self.at_once, self.on_gpus)), default=None)

    def store(self, layout: Layout) -> None:
        _FORMAT.write(layout.jobs / "timetable.json", vars(self))

    @classmethod
    def read(cls, layout: Layout) -> "Timetable | None":
        """That of the last submission."""
        keys = [one.name for one in fields(cls)]
        content = _FORMAT.read_if_valid(layout.jobs / "timetable.json", *keys)
        return cls(*(content[key] for key in keys)) if content else None


@dataclass(frozen=True)
class Progress:
    """Of a run that has begun to train. It has no loss or pace before its first step."""

    step: int
    steps: int
    loss: float | None = None
    seconds_a_step: float | None = None

    @classmethod
    def read(cls, layout: Layout, stage: str) -> "Progress | None":
        if kind_of(stage) != "train" or not (run := Run.of_stage(stage)):
            return None
        content = PROGRESS.read_if_valid(layout.resume(run) / "progress.json", "step", "steps")
        return cls(**{f.name: content.get(f.name) for f in fields(cls)}) if content else None  # type: ignore[arg-type]

    @property
    def seconds_left(self) -> float | None:
        return self.seconds_a_step and self.seconds_a_step * (self.steps - self.step)


def kind_of(stage: str) -> str:
    return stage.partition("@")[0]


class Timing(NamedTuple):
    """What a stage that succeeded took on the clock."""

    seconds: float
    #: Whether it may have found some of its work in the cache, so that the whole takes longer.
    is_rerun: bool = False


def note_attempt(layout: Layout, stage: str) -> bool:
    """Keep that the stage's work has begun. Give whether it had before, under any name.

    Scores and spectra are cached by the run's weights, and a corpus's text by its settings.
    """
    kind, run = kind_of(stage), Run.of_stage(stage)
    with suppress(OSError):
        if run and kind == "corpus":
            subject = SPEC.read_if_valid(layout.spec(kind, run), "settings")
        elif run and kind in ("spectra", "evaluate"):
            record = RUN.read_if_valid(layout.run(run) / "run.json") or {}
            subject = record.get("checkpoint_files") or record
        else:
            return False
        mark = _timing_path(layout, f"begun/{fingerprint([kind, subject])}")
        if mark.exists():
            return True
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return False


def note_seconds(layout: Layout, stage: str, seconds: float, is_rerun: bool = False) -> None:
    with suppress(OSError), atomic_file(_timing_path(layout, stage)) as scratch:
        scratch.write_text(f"{seconds:.2f}{' rerun' * is_rerun}\n")


def timings(layout: Layout, stages: Iterable[str]) -> dict[str, Timing]:
    """Of those of these stages that were timed, the last time that they ran."""
    found = {}
    for stage in stages:
        with suppress(OSError, ValueError):
            seconds, *is_rerun = _timing_path(layout, stage).read_bytes().split()
            if 0 <= float(seconds) < math.inf:
                found[stage] = Timing(float(seconds), bool(is_rerun))
    return found


def _timing_path(layout: Layout, name: str) -> Path:
    return layout.jobs / "seconds-v1" / name


def corrections(expected: Mapping[str, float], taken: Mapping[str, float]) -> dict[str, float]:
    """By kind of stage, the factor by which those that have run took longer than expected."""
    sums = defaultdict[str, list[float]](lambda: [_WEIGHT_SECONDS, _WEIGHT_SECONDS])
    for stage, seconds in taken.items():
        sums[kind_of(stage)][0] += seconds
        sums[kind_of(stage)][1] += expected[stage]
    return {kind: real / guessed for kind, (real, guessed) in sums.items()}


def time_left(layout: Layout, running: Collection[str], waiting: Collection[str]) -> float | None:
    """The seconds until these stages of the last submission have ended; None if it has no times."""
    table, unfinished = Timetable.read(layout), {*running, *waiting}
    if not table or not unfinished & table.seconds.keys():
        return None
    ended = timings(layout, table.seconds.keys() - unfinished)
    taken = {name: timing.seconds for name, timing in ended.items()}
    under_way = {name: Progress.read(layout, name) for name in running if name in table.seconds}
    paced = {name: one for name, one in under_way.items() if one and one.seconds_a_step}
    if not any(kind_of(name) == "train" for name in taken):
        steps = {name: table.steps.get(name, one.steps) for name, one in paced.items()}
        taken |= {name: steps[name] * (one.seconds_a_step or 0) for name, one in paced.items()}
    factors = corrections(table.seconds, taken)
    expected = {name: s * factors.get(kind_of(name), 1) for name, s in table.seconds.items()}
    # Nothing says how far any other stage has got, so it is taken to be half done.
    left = {n: expected[n] / (1 if kind_of(n) == "train" else 2) for n in under_way}
    left |= {name: one.seconds_left or 0 for name, one in paced.items()}
    left |= {name: s for name, s in expected.items() if name in unfinished and name not in left}
    at_once = table.at_once
    if table.on_slurm and any(unfinished.isdisjoint(table.after.get(n, ())) for n in waiting):
        at_once = len(running) or at_once  # the cluster gives no more at present
    return replace(table, seconds=left, at_once=at_once).total
