"""The time and peak memory of every command and public function, on a small input and a large one.

    python perf/commands.py                    # all rows
    python perf/commands.py configure status   # those whose names begin so

Each call is a new process, with its imports. Processor time includes all that it starts, and memory
is the peak of the largest process. A command only wraps its function, so one row stands for both.
Exits with status 1 if a call fails, or is 15% over its limit of processor time. Linux only.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import command_inputs as inputs

SMALL, LARGE = 1, 10
#: Seconds of processor time, for a small input and a large one: of an answer that one waits for at
#: the terminal, of one that reads the stage graph, of a page, and of work that loads a model.
PROMPT, GRAPH, PAGE, MODEL = (2, 2), (3, 6), (8, 30), (15, 40)

# A process of its own, since a child's peak memory starts at its parent's.
METER = """
import contextlib, ctypes, json, os, resource, subprocess, sys, time
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # orphans, such as warm servers, become our children
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
wall = time.perf_counter() - start
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([status, wall, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024]))
"""


@dataclass(frozen=True)
class Call:
    folder: Path
    arguments: Sequence[object]


@dataclass(frozen=True)
class Row:
    name: str
    #: The functions that it stands for, besides the command that its name begins with.
    functions: Sequence[str]
    #: In words: the small input and, unless the work has no size of its own, the large one.
    sizes: Sequence[str]
    limits: Sequence[float]
    call: Callable[[int], Call]
    #: Another tool's command for the like, in the same folder.
    peer: Sequence[str] = ()


def shadows(*arguments: object, within: Path = Path()) -> Call:
    return Call(within, ["shadows", *arguments])


def python(code: str, *arguments: object, within: Path = Path()) -> Call:
    start = "import sys, benchmark_shadows as shadows"
    return Call(within, [sys.executable, "-P", "-c", f"{start}\n{code}", *arguments])


def page(*arguments: object, within: Path = Path()) -> Call:
    return shadows(*arguments, "--out", Path("out").resolve(), within=within)


def checkpoint(condition: str = "coverage") -> Path:
    return inputs.trained() / "runs" / condition / "seed0/step24"


def copy_of_trained(name: str) -> Path:
    return shutil.copytree(inputs.trained(), Path(name), symlinks=True)


def stage(name: str, scale: int) -> Call:
    code = f"sys.path.append({str(Path(__file__).parent)!r}); import pickle\n"
    return python(f"{code}pickle.load(open(sys.argv[1], 'rb')).{name}()", inputs.measured(scale))


LAUNCH = """
import functools, pathlib
view, pool, steps = pathlib.Path("work/corpora/coverage/seed0/view"), "work/pool", int(sys.argv[1])
training = shadows.TrainingConfig(steps=steps, sequence_length=64, checkpoints=())
from data_interventions.corpus import open_corpus
batches = functools.partial(open_corpus, view, pathlib.Path(pool))
model = shadows.ModelConfig("qwen3", 2, 32, 64, 2)
plan = shadows.RunPlan(model, training, 0, batches, "x", pool + "/tokenizer", "out", "state")
shadows.launch(plan)
"""
BATCHES = """
corpus = shadows.open_corpus("work/corpora/coverage/seed0/view", "work/pool")
for step in range(corpus.shape.steps):
    corpus.batch(step)
"""
RUNS, TEXT, TOKENS = ("12 runs", "120 runs"), ("5 MB", "50 MB"), ("1M tokens", "10M tokens")
JOBS = ("10 running", "1,000 running")

# fmt: off
ROWS = (
    Row("--help", (), [""], [0.5], lambda _: shadows("--help")),
    Row("init", ["Study.create"], ["the default study"], PROMPT, lambda _: shadows("init", "new")),
    Row("configure", ["Study.configure"], ["2 overrides", "200 overrides, 1,065 runs"], PROMPT,
        lambda n: shadows("configure", *inputs.conditions(2 * n * n), within=inputs.default(n))),
    Row("plan", ["Study.plan"], [f"{runs}, none trained" for runs in RUNS], GRAPH,
        lambda n: shadows("plan", within=inputs.probed(n)), ["dvc", "status"]),
    Row("status on Slurm", (), JOBS, PROMPT,
        lambda n: shadows("status", within=inputs.submitted(f"slurm{n}", 10 * n * n, True))),
    Row("status here", (), JOBS, PROMPT,
        lambda n: shadows("status", within=inputs.submitted(f"local{n}", 10 * n * n, False))),
    Row("cancel", (), JOBS, PROMPT,
        lambda n: shadows("cancel", within=inputs.submitted(f"cancel{n}", 10 * n * n, True))),
    Row("status when done", (), RUNS, GRAPH,
        lambda n: shadows("status", within=inputs.finished(n)), ["dvc", "status"]),
    Row("summary", ["Study.summary"], RUNS, (4, 12),
        lambda n: shadows("summary", within=inputs.finished(n))),
    Row("Study.table", ["Study.table"], RUNS, GRAPH,
        lambda n: python("shadows.Study().table('contrasts')", within=inputs.finished(n))),
    Row("Study.runs", ["Study.runs"], RUNS, PROMPT,
        lambda n: python("shadows.Study().runs()", within=inputs.probed(n))),
    Row("fetch", (), RUNS, GRAPH, lambda n: shadows("fetch", within=inputs.probed(n))),
    Row("job", (), [f"up to date, of {runs}" for runs in RUNS], GRAPH,
        lambda n: shadows("job", "spectra@coverage-0", within=inputs.queued(n))),
    Row("prune", (), RUNS, GRAPH, lambda n: shadows("prune", within=inputs.finished(n))),
    Row("submit", ["Study.run"], ["3 tiny runs", "30 tiny runs"], (40, 100),
        lambda n: shadows("submit", "--local", within=inputs.study(
            f"submit{n}", *inputs.TINY, *inputs.conditions(n - 1)))),
    Row("tune", ["Study.tune"], ["3 tiny trials"], [30],
        lambda _: shadows("tune", "--values", "1e-5,0.01,10", "--confirm", "0",
                          within=copy_of_trained("tune"))),
    Row("decide", ["Study.decide"], ["2 tiny runs"], [45],
        lambda _: shadows("decide", "--budget=2runs", "--local", within=copy_of_trained("decide"))),
    Row("stage compare", (), RUNS, PAGE, lambda n: stage("compare", n)),
    Row("stage report", (), RUNS, PAGE, lambda n: stage("report", n)),
    Row("compare", ["compare"], ["2,400 rows", "24,000 rows"], PAGE,
        lambda n: page("compare", inputs.long_table(n), "--control", "c0")),
    Row("import", ["import_runs"], ["6 runs", "60 runs"], PAGE,
        lambda n: page("import", inputs.manifest(n))),
    Row("forecast", ["forecast"], ["54 runs", "540 runs"], PAGE,
        lambda n: page("forecast", inputs.ladder(n), "--params", "7B", "--tokens", "140B")),
    Row("mixture", ["mixture"], ["64 runs", "640 runs"], PAGE,
        lambda n: page("mixture", inputs.mixtures(n), "--weights=w_*", "--objective=loss_*")),
    Row("corpus stats", (), TEXT, (2, 10), lambda n: shadows("corpus", "stats", inputs.text(n))),
    Row("corpus dedup", (), TEXT, (2, 10),
        lambda n: shadows("corpus", "dedup", inputs.text(n), "--out", f"unique{n}.jsonl")),
    Row("corpus show", (), TOKENS, PROMPT,
        lambda n: shadows("corpus", "show", "coverage", within=inputs.pool(n))),
    Row("corpus export", (), TOKENS, PROMPT,
        lambda n: shadows("corpus", "export", "coverage", "--out=run.npy", within=inputs.pool(n))),
    Row("open_corpus", ["open_corpus"], TOKENS, (2, 10),
        lambda n: python(BATCHES, within=inputs.pool(n))),
    Row("launch", ["launch"], ["100 steps", "1,000 steps"], MODEL,
        lambda n: python(LAUNCH, 100 * n, within=inputs.pool(n))),
    Row("inspect", ["inspect"], ["6M parameters", "63M parameters"], PAGE,
        lambda n: page("inspect", inputs.weights(n), "--no-cache")),
    Row("evaluate", ["evaluate"], ["100 items", "1,000 items"], MODEL,
        lambda n: page("evaluate", checkpoint(), "--task", inputs.items(n))),
    Row("apply", ["Study.apply", "apply"], TEXT, (4, 10),
        lambda n: shadows("apply", "r0", inputs.text(n), "--out", Path(f"applied{n}").resolve(),
                          within=inputs.trained())),
    Row("explain", ["Study.explain"], ["4 tiny runs"], MODEL,
        lambda _: page("explain", "r0", within=inputs.trained())),
    Row("detect", ["detect"], ["100 items", "1,000 items"], MODEL,
        lambda n: page("detect", checkpoint("r0"), "--against", checkpoint(),
                       "--benchmark", inputs.items(n))),
    Row("doctor", (), ["the check of the disk"], MODEL, lambda _: page("doctor", "--only=disk")),
)
# fmt: on


def measure(call: Call) -> tuple[float, float, float]:
    """Seconds on the clock and of the processor, and megabytes."""
    folder = call.folder.resolve()
    done = subprocess.run(
        [sys.executable, "-c", METER, *map(str, call.arguments)],
        cwd=folder,
        env=os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=True,
    )
    status, *figures = json.loads(done.stdout)
    if status:
        raise subprocess.CalledProcessError(status, call.arguments, stderr=done.stderr)
    return tuple(figures)


def run(row: Row, scale: int, size: str, limit: float) -> bool:
    try:
        wall, processor, megabytes = measure(call := row.call(scale))
        peer = " ".join(row.peer)
        peer = peer and f"`{peer}` {measure(Call(call.folder, row.peer))[1]:.1f} s"
    except subprocess.CalledProcessError as error:
        print(f"| `{row.name}` | {size} | FAILED |\n{str(error.stderr)[-1500:]}", flush=True)
        return False
    shutil.rmtree("out", ignore_errors=True)
    is_met = processor <= 1.15 * limit
    print(
        f"| `{row.name}` | {size} | {wall:.1f} s | {processor:.1f} s | {megabytes:,.0f} MB "
        f"| {limit} s{'' if is_met else ', MISSED'} | {peer} |",
        flush=True,
    )
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(row.name for row in ROWS))
    parser.add_argument("--small", action="store_true", help="only the small inputs")
    options = parser.parse_args()
    rows = [row for row in ROWS if row.name.startswith(tuple(options.names) or "")]
    if not rows:
        parser.error("no row has such a name")
    print("| Call | Input | Clock | Processor | Memory | Limit | Peer |")
    print("|---|---|--:|--:|--:|--:|---|")

    scales = (SMALL,) if options.small else (SMALL, LARGE)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["DVC_SITE_CACHE_DIR"] = str(Path("dvc-site").resolve())
        met = [run(r, *each) for r in rows for each in zip(scales, r.sizes, r.limits, strict=False)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
