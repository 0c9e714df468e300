"""The time to an answer, beside release 0.1.0, and the part of it that is not real work.

    python perf/study_time.py                  # the smoke study with two seeds
    python perf/study_time.py --study FOLDER   # any study: run what is outdated, and account for it
    python perf/study_time.py --measure FOLDER # a trained study's scoring and spectra, a run

The peer is `dvc repro` at commit 3665f41, taken from this repository's history and run with the
libraries that are installed here. It makes the study, so every side has the same conditions and
settings. Threads are left to each side's default. Linux only.

Real work is the processor time that a stage's `execute` and its child processes take, less their
imports. All else counts against us: starting Python, imports, `resolve`, DVC and scheduling.
"""

import argparse
import ctypes
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

PEER, WITHOUT_RESIDENTS = "3665f41", "2e1972a"
PROJECT = Path(__file__).resolve().parent.parent
SMOKE = ("preset=smoke", "seeds=[0,1]")
COMMANDS = {"submit": ("shadows", "submit", "--local"), "repro": ("dvc", "repro")}
RUNS_MEASURED = 4
_PR_SET_CHILD_SUBREAPER = 36

# Every Python process of the study loads this, and notes its share of the real work.
METER = """
import atexit, json, os, resource, sys, threading, time
from importlib import _bootstrap

load, state, importing = _bootstrap._find_and_load, threading.local(), [0.0]

def used():
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in both)

def note(stage, seconds):
    with open(os.environ["METER_FILE"], "a") as file:
        file.write(json.dumps([stage, seconds]) + "\\n")

def metered(execute):
    def run(layout, stage, *rest):
        os.environ["METER_WITHIN"] = stage
        before = used() - importing[0]
        try:
            return execute(layout, stage, *rest)
        finally:
            note(stage, used() - importing[0] - before)
    return run

def timed_load(name, *rest):
    is_outermost, state.busy = not getattr(state, "busy", False), True
    is_new, before = name not in sys.modules, time.thread_time()
    try:
        module = load(name, *rest)
        if is_new and name == "pipeline.execution.stage":
            module.execute = metered(module.execute)
        return module
    finally:
        if is_outermost:
            state.busy = False
            importing[0] += time.thread_time() - before

_bootstrap._find_and_load = timed_load
if within := os.environ.get("METER_WITHIN"):  # a stage's child, which the stage has counted whole
    atexit.register(lambda: note(within, -importing[0]))
"""

# Runs one kind of stage for some runs in warm workers, and prints the processor seconds of each.
MEASURING = """
import os, sys, psutil
from pipeline.execution.warm import start_worker

def used():
    return sum(sum(each.cpu_times()[:4]) for each in psutil.Process().children(recursive=True))

stage, *runs = sys.argv[1:]
for condition, _, seed in (run.rpartition("-") for run in runs):
    argv, before = ["shadows", "stage", stage, "--condition", condition, "--seed", seed], used()
    assert not start_worker(psutil.Process(), argv, os.environ, os.getcwd(), [0, 2, 2]).wait()
    print(used() - before)
"""


@dataclass(frozen=True)
class Timing:
    wall: float
    processor: float
    #: Processor seconds of real work, by kind of stage.
    work: dict[str, float]
    stages: int

    def __str__(self) -> str:
        outside = 1 - sum(self.work.values()) / self.processor
        return (
            f"{self.wall:7.1f} s wall {self.processor:7.1f} s processor "
            f"{outside:6.1%} outside real work, {self.stages} stages"
        )


def environment(*module_path: Path) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
    return kept | {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(map(str, module_path)),
    }


def run(folder: Path, variables: dict[str, str], *command: str) -> str:
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed in {folder}:\n{done.stdout}{done.stderr}")
    return done.stdout


def processor_seconds() -> float:
    """Of all descendants, once they have ended. A warm server outlives the stage that began it."""
    with suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(study: Path, code: Path, command: tuple[str, ...]) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        meter, notes = Path(folder), Path(folder, "notes")
        (meter / "sitecustomize.py").write_text(METER)
        notes.touch()
        before, start = processor_seconds(), time.perf_counter()
        run(study, environment(meter, code) | {"METER_FILE": str(notes)}, *command)
        wall, work = time.perf_counter() - start, Counter[str]()
        processor = processor_seconds() - before
        for stage, seconds in map(json.loads, notes.read_text().splitlines()):
            work[stage] += seconds
    stages = len(yaml.safe_load((study / "dvc.lock").read_text())["stages"])
    return Timing(wall, processor, dict(work), stages)


def checkout(commit: str, scratch: Path) -> Path:
    peer = scratch / "peer"
    run(PROJECT, environment(), "git", "archive", "--prefix=peer/", "-o", f"{peer}.tar", commit)
    run(scratch, environment(), "tar", "-xf", "peer.tar")
    run(scratch, environment(), sys.executable, "-m", "compileall", "-q", "peer")
    return peer


def measuring(study: Path, scratch: Path) -> None:
    """On one thread, with no stored result. The first run pays for the imports, and is left out."""
    specs = sorted(study.glob("work/specs/evaluate/*.json"))
    runs = [path.stem for path in specs[: 1 + RUNS_MEASURED]]
    sides = {WITHOUT_RESIDENTS: checkout(WITHOUT_RESIDENTS, scratch), "today": PROJECT}
    left_out = shutil.ignore_patterns("cache", "jobs", "corpora")
    for name in sides:
        shutil.copytree(study, scratch / name, copy_function=os.link, ignore=left_out)
    for stage in ("evaluate", "spectra"):
        seconds = {}
        for name, code in sides.items():
            variables = environment(code) | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            output = run(
                scratch / name, variables, sys.executable, "-P", "-c", MEASURING, stage, *runs
            )
            seconds[name] = statistics.mean(map(float, output.split()[1:]))
        before, now = seconds.values()
        times = f"{before:.2f} s a run at {WITHOUT_RESIDENTS}, {now:.2f} s today"
        print(f"{stage:9} {times}: {before / now:.1f}x")


def beside_the_peer(scratch: Path, commands: list[str]) -> None:
    peer, made = checkout(PEER, scratch), scratch / "made"
    run(scratch, environment(peer), "shadows", "init", str(made))
    run(made, environment(peer), "shadows", "configure", *SMOKE)

    def fresh(name: str, code: Path) -> Path:
        study = shutil.copytree(made, scratch / name)
        run(study, environment(code), "shadows", "configure")
        return study

    theirs = measure(fresh("theirs", peer), peer, COMMANDS["repro"])
    print(f"{PEER + ': dvc repro':24}{theirs}", flush=True)
    for name in commands:
        ours = measure(fresh(name, PROJECT), PROJECT, COMMANDS[name])
        ratios = f"{theirs.wall / ours.wall:.1f}x wall, {theirs.processor / ours.processor:.1f}x"
        print(f"{' '.join(COMMANDS[name]):24}{ours}  {ratios} processor", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--study", type=Path, help="a configured study, in place of the comparison")
    parser.add_argument("--only", choices=COMMANDS, help="`submit --local`, or `dvc repro`")
    parser.add_argument("--measure", type=Path, help="a trained study, which is not changed")
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become our children
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} at the start")
    if options.measure:
        study = options.measure.resolve()
        with tempfile.TemporaryDirectory(dir=study.parent) as folder:  # for hard links
            measuring(study, Path(folder))
    elif options.study:
        timing = measure(options.study, PROJECT, COMMANDS[options.only or "submit"])
        print(timing)
        for stage, seconds in timing.work.items():
            print(f"  {stage:14}{seconds:8.1f} s of real work")
    else:
        with tempfile.TemporaryDirectory() as folder:
            beside_the_peer(Path(folder), [options.only] if options.only else list(COMMANDS))


if __name__ == "__main__":
    main()
