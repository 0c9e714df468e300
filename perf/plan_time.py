"""The time that `shadows plan` expects of studies in which nothing has run, beside what they take.

    python perf/plan_time.py               # on an idle machine: by the clock, on all cores
    python perf/plan_time.py --processor   # on a busy one: by processor time, a stage at a time

Exits with status 1 if an estimate is out by more than a factor of 1.5. Linux only.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

from command_inputs import conditions, shadows
from commands import Call, measure

from pipeline.api.configure import configure
from pipeline.api.plan import plan
from pipeline.execution.timetable import Timetable, kind_of, timings
from pipeline.layout import Layout

WIDER = ("model.hidden_size=128", "model.intermediate_size=384", "model.layers=3")
#: The flags of `shadows init`, and the overrides. The estimate's figures come from the first two.
STUDIES = {
    "smoke": ((), ["preset=smoke"]),
    "laptop": (["--blank"], ["training.steps=200", "seeds=[0,1]", *conditions(1)]),
    "many": (["--blank"], ["preset=smoke", "training.steps=60", "seeds=[0,1,2]", *conditions(3)]),
    "wider": (
        ["--blank"],
        [*WIDER, "training.steps=150", "training.optimizer=muon", "seeds=[0]", *conditions(1)],
    ),
    "default": ((), []),
}


def check(name: str, by_processor: bool) -> bool:
    flags, overrides = STUDIES[name]
    shadows(Path(), "init", name, *flags)
    with (layout := Layout(Path(name).resolve())).entered():
        expected = plan(configure(layout, overrides), jobs=1 if by_processor else None).seconds
    call = Call(layout.root, ["shadows", "submit", "--local", *["--jobs=1"] * by_processor])
    taken = measure(call)[by_processor]
    print(f"{name}: expected {expected:.0f} s, took {taken:.0f} s, {taken / expected:.2f} times")
    stages, sums = Timetable.read(layout).seconds, Counter()
    for stage, (seconds, _) in timings(layout, stages).items():
        sums.update({(kind_of(stage), 0): stages[stage], (kind_of(stage), 1): seconds})
    for kind in dict.fromkeys(map(kind_of, stages)):
        print(f"  {kind:14}{sums[kind, 0]:7.1f} s{sums[kind, 1]:7.1f} s on the clock", flush=True)
    return 1 / 1.5 <= taken / expected <= 1.5


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(STUDIES)}; by default many, wider")
    parser.add_argument("--processor", action="store_true")
    options = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} at the start")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        met = [check(name, options.processor) for name in options.names or ("many", "wider")]
    sys.exit(0 if all(met) else 1)
