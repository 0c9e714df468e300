"""What a first hour on a GPU must settle, in parts of under eight minutes, as a Markdown table.

    python perf/gpu_hour.py              # the parts that have no result yet, and then the table
    python perf/gpu_hour.py mfu idle     # these parts, anew
    python perf/gpu_hour.py --table      # only the table

It needs no network, and runs on a CPU where there is no GPU; --toy makes it small enough for that.
Each measurement is a process of its own, whose crash or lack of time is a row like any other.
"""

import argparse
import importlib.util
import itertools
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
sys.path.insert(1, str(PROJECT))  # it may be a checkout that is not installed

from pipeline.doctor.check import Failed, Site  # noqa: E402
from train.config import LaunchConfig, ModelConfig  # noqa: E402

#: A model, its vocabulary, and the rows and length of a batch.
PROXIES = {
    "0.2M": (ModelConfig("qwen3", 2, 64, 192, 2), 2048, 8, 128),
    "1M": (ModelConfig(), 2048, 8, 128),
    "10M": (ModelConfig("qwen3", 5, 384, 1024, 6), 4096, 32, 256),
}
TOY_PROXY = (ModelConfig("qwen3", 1, 16, 32, 2), 64, 2, 16)
STACKED_RUNS = 16
SECONDS_TO_STOP = 15
UNANSWERED = """\
Not answered: what stacked training gives, as there is no such code. A batch of 16 times the rows
bounds it from above, since 16 runs also have 16 optimiser steps. The idle share likewise bounds a
CUDA graph of the whole step; `reduce-overhead` captures only the layers and the loss."""


@dataclass(frozen=True)
class Trial:
    """What a measurement is given. Each yields rows: what was measured, and the result."""

    folder: Path
    toy: bool

    @property
    def site(self):
        from pipeline.doctor.machine import usable_gpus

        return Site(self.folder, usable_gpus())

    def step(self, proxy, rows=1, launcher=None, **settings):
        """A function that takes one training step, and its number of tokens."""
        from pipeline.doctor.speed import prepare

        model, vocabulary, batch, length = TOY_PROXY if self.toy else PROXIES[proxy]
        shape, launcher = (model, vocabulary, rows * batch, length), launcher or LaunchConfig()
        step = prepare(self.site, shape, launcher, **settings)[-1]
        for _ in range(5):
            step().tolist()
        return step, rows * batch * length

    def rate(self, step, tokens):
        """Tokens a second. Reading a loss waits for the device, so only each tenth is read."""
        start, steps = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < (0.1 if self.toy else 5):
            [step() for _ in range(10)][-1].tolist()
            steps += 10
        return steps * tokens / seconds


def machine(trial):
    import torch

    from shadows_core.process import machine_cores
    from train.engines.hardware import device_name

    name = device_name(torch.device(trial.site.device))
    yield name, f"{trial.site.gpus} GPUs, {machine_cores()} cores, torch {torch.__version__}"


def doctor(trial, *only):
    from pipeline.doctor.examine import examine

    out = trial.folder.parent / f"doctor-{only[0]}"
    for finding in examine(out, only[:1] if trial.toy else only):
        yield f"`{finding.name}`", f"{finding.status}: {finding.detail}"


def study(trial, runs_per_gpu):
    from shadows_core.formats import RUN

    def shadows(*words, folder=trial.folder / "study"):
        subprocess.run([sys.executable, "-P", "-m", "pipeline", *words], cwd=folder, check=True)

    shadows("init", "study", "--blank", folder=trial.folder)
    seeds = "seeds=[0,1]" if trial.toy else "seeds=[0,1,2,3]"
    settings = [seeds, "preset=smoke", f"launcher.runs_per_gpu={runs_per_gpu}"]
    shadows("configure", *settings, "+conditions.twice={data:[{op:repeat,times:2}]}")
    targets = [] if importlib.util.find_spec("vl_convert") else ["compare"]
    start = time.perf_counter()
    shadows("submit", "--local", *targets)
    seconds = time.perf_counter() - start
    runs = [RUN.read(path) for path in trial.folder.glob("study/runs/*/seed*/run.json")]
    devices = " and ".join({run["hardware"]["device"] for run in runs})
    yield (
        f"A smoke study{' without its report' * bool(targets)}, {runs_per_gpu} at a time",
        f"{len(runs)} runs on {devices}; {seconds:.0f} s in all",
    )


def preset(trial, check, name):
    from pipeline.doctor import speed

    site, name = trial.site, "small" if trial.toy else name
    if check == "memory" and not site.gpus:
        yield f"Memory of `{name}`", "It takes a GPU"
    elif check == "memory":
        yield f"Memory of `{name}`", speed.memory(site, site.device, name)
    else:
        yield f"Speed of `{name}`", speed.speed(site, name)


def idle(trial, proxy):
    from torch.profiler import profile

    for optimizer in ("adamw", "muon"):
        step, tokens = trial.step(proxy, optimizer=optimizer)
        rate, steps = trial.rate(step, tokens), 5
        with profile() as profiled:
            [step() for _ in range(steps)][-1].tolist()
        kind = trial.site.device.upper()
        events = (event for event in profiled.events() if not event.is_user_annotation)
        # A CPU's operators have no device time, and the profiler itself adds to their own.
        times = [
            event.self_device_time_total or event.self_cpu_time_total
            for event in events
            if event.device_type.name == kind
        ]
        if not times:
            raise Failed("The profiler sees no kernel. It needs CUPTI, and the right to use it.")
        busy = min(1, sum(times) / 1e6 / steps * rate / tokens)
        stacked = trial.rate(*trial.step(proxy, STACKED_RUNS, optimizer=optimizer))
        yield (
            f"{proxy}, {optimizer}",
            f"{rate:,.0f} tokens a second; {len(times) // steps} kernels a step; idle for "
            f"{1 - busy:.0%}, so graphs give at most {1 / busy:.1f}×; {STACKED_RUNS} times the "
            f"rows give {stacked / rate:.1f}×",
        )


def compiled(trial, proxy, mode):
    from torch import _inductor

    plain = trial.rate(*trial.step(proxy))
    with _inductor.config.patch(_inductor.list_mode_options(mode)):
        start = time.perf_counter()
        step = trial.step(proxy, launcher=LaunchConfig(compile=True))
        seconds = time.perf_counter() - start
        gain = trial.rate(*step) / plain
    yield f"{proxy}, `{mode}`", f"{gain:.2f}× uncompiled, after {seconds:.0f} s of compiling"


def _one_of_many(trial, proxy, barrier, rates):
    try:
        step = trial.step(proxy, launcher=LaunchConfig(runs_per_gpu=barrier.parties))
    except BaseException:
        barrier.abort()
        raise
    barrier.wait()
    rates.put(trial.rate(*step))


def shared(trial, proxy):
    os.environ["OMP_NUM_THREADS"] = "1"
    context, totals = multiprocessing.get_context("spawn"), {}
    for count in (1, 2) if trial.toy else (1, 4, 8):
        rates = context.SimpleQueue()
        arguments = (trial, proxy, context.Barrier(count), rates)
        runs = [context.Process(target=_one_of_many, args=arguments) for _ in range(count)]
        for run in runs:
            run.start()
        for run in runs:
            run.join()
        if any(run.exitcode for run in runs):
            raise Failed(f"Of {count} runs at once, one failed.")
        totals[count] = sum(rates.get() for _ in runs)
        gain = totals[count] / totals[1]
        yield f"{proxy}, {count} at once", f"{totals[count]:,.0f} tokens a second, {gain:.1f}×"


def trainer(trial, proxy):
    import training

    from pipeline.doctor.speed import best_precision

    size = training.Size(*(TOY_PROXY if trial.toy else PROXIES[proxy]), 10 if trial.toy else 100)
    both = (size, best_precision(trial.site), False, time.perf_counter)
    seconds, *_, record = training.alone(training.ours, *both)
    theirs = training.alone(training.trainer, *both, record["hardware"])
    yield f"A step of {proxy}", f"{1000 * seconds:.1f} ms, {theirs / seconds:.2f}× `Trainer`"


def _model_and_items(trial):
    """Random weights in SmolLM2-135M's shape, and questions cut from the built-in text."""
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

    from data_interventions.sources.builtin import sotu_files
    from train.architecture import transformers_config

    words = " ".join(path.read_text("utf-8") for path in sotu_files()[:40]).split()
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([" ".join(words)], 8192, special_tokens=["<end>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token="<end>")
    shape = TOY_PROXY[0] if trial.toy else ModelConfig("llama", 30, 576, 1536, 9, 3)
    torch.manual_seed(0)
    config = transformers_config(replace(shape, tie_embeddings=False), len(tokenizer), 1024)
    for each in (AutoModelForCausalLM.from_config(config), tokenizer):
        each.save_pretrained(trial.folder / "model")
    stream, lengths = itertools.cycle(words), itertools.cycle(range(20, 80, 7))
    with (trial.folder / "items.jsonl").open("w") as file:
        for _ in range(2048):
            sizes = (next(lengths), 3, 4, 5, 6)
            question, *choices = (" ".join(itertools.islice(stream, size)) for size in sizes)
            item = {"question": question, "choices": choices, "label": 0, "answer": choices[0]}
            print(json.dumps(item), file=file)
    return [trial.folder / "model"], trial.folder / "items.jsonl"


def harness(trial, items, new_tokens):
    import benchmarks

    if trial.toy:
        items, new_tokens = 4, new_tokens and 4
    model, file = _model_and_items(trial)
    options = argparse.Namespace(file=file, shots=0, generate=new_tokens)
    task = benchmarks.write_task(options, 1, trial.folder)
    benchmarks.ours(model, task), benchmarks.stock(model, task, 1)  # both start warm
    task = benchmarks.write_task(options, items, trial.folder)
    seconds, answers = benchmarks.timed(benchmarks.ours, model, task)
    tried = {size: benchmarks.timed(benchmarks.stock, model, task, size) for size in (64, 256)}
    best = min(tried, key=lambda size: tried[size][0])
    theirs, expected = tried[best]
    work = f"answers of {new_tokens} tokens, which seldom end" if new_tokens else "questions"
    yield (
        f"{items:,} {work}",
        f"{seconds:.1f} s, {theirs / seconds:.1f}× lm-evaluation-harness at batch size {best}; "
        + benchmarks.agreement(answers, expected),
    )


def spectra(trial):
    import weights

    sizes = (64, 1, 1, 128) if trial.toy else (2560, 32, 8, 9728)
    model, device = weights.write_model(trial.folder / "model", 1, *sizes), trial.site.device
    inspect = partial(weights.inspect_models, model, progress=False)
    (seconds, found), (on_cpu, expected) = weights.fastest(
        2, time.perf_counter, *(partial(inspect, device=each) for each in (device, "cpu"))
    )
    alpha = found.spectra["alpha"]
    yield (
        "Spectra of one layer of a 4B model",
        f"{seconds:.1f} s, {on_cpu / seconds:.1f}× our CPU route; α within "
        f"{(alpha - expected.spectra['alpha']).abs().max():.0e}",
    )
    if importlib.util.find_spec("weightwatcher"):
        ((theirs, table),) = weights.fastest(1, time.perf_counter, weights.weightwatcher_on(model))
        yield (
            "The same beside WeightWatcher",
            f"{theirs / seconds:.1f}×; α within {(alpha - table['alpha']).abs().max():.0e}",
        )


def noise(trial, deterministic, seeds):
    """Two runs of one seed are a pair with no intervention, so their difference is the noise."""
    import time_to_loss
    from transformers import AutoModelForCausalLM

    from diagnostics.benchmarks.evaluation import run_checkpoints
    from pipeline.doctor.speed import best_precision
    from train.launch import launch

    steps, seeds = (10, 2) if trial.toy else (1200, seeds)
    plan, texts = time_to_loss.build(trial.folder, steps)
    training, ends = replace(plan.training, precision=best_precision(trial.site)), []

    def tracker():
        return nullcontext(lambda *_: ends.append(time.perf_counter()))

    def loss(seed, twin):
        paths = {name: trial.folder / f"{name}-{seed}-{twin}" for name in ("output", "state")}
        own = replace(plan, training=training, seed=seed, trackers=(tracker,), **paths)
        launch(own, LaunchConfig(deterministic=deterministic, log_every=1))
        model = AutoModelForCausalLM.from_pretrained(run_checkpoints(own.output)[steps])
        return time_to_loss.held_out_loss(model, plan, texts)

    pairs = [(loss(seed, 0), loss(seed, 1)) for seed in range(seeds)]
    within = statistics.mean((a - b) ** 2 for a, b in pairs) ** 0.5
    between = 2**0.5 * statistics.stdev(first for first, _ in pairs)
    step = statistics.median(after - before for before, after in itertools.pairwise(ends))
    yield (
        f"`deterministic={str(deterministic).lower()}`, {seeds} seeds twice",
        f"Held-out losses of one seed differ by {within:.1e} nats, and of two initial weights by "
        f"{between:.1e} (root mean square); a step takes {1000 * step:.1f} ms",
    )


#: Each part's question and its measurements: a function and its arguments.
PARTS = {
    "machine": ("What was it measured on?", [(machine,)]),
    "doctor": (
        "Does `shadows doctor` pass?",
        [
            (doctor, "libraries", "cuda_driver", "disk", "flock", "compiler", "loss"),
            (doctor, "spectra", "scores"),
        ],
    ),
    "ranks": (
        "Do ranks and resuming pass?",
        [(doctor, "resume", "ddp"), (doctor, "zero2", "zero1", "zero3")],
    ),
    "study": ("Does a whole study run?", [(study, 1)]),
    "shared-study": ("And with `runs_per_gpu`?", [(study, 4)]),
    "mfu": (
        "What MFU do the presets reach?",
        [(preset, check, name) for check in ("speed", "memory") for name in ("gpu", "paper")],
    ),
    "idle": ("How idle is the device under a proxy?", [(idle, proxy) for proxy in PROXIES]),
    "compile": (
        "What do compiling and its CUDA graphs give?",
        [(compiled, p, mode) for p in ("1M", "10M") for mode in ("default", "reduce-overhead")],
    ),
    "sharing": ("What do several runs at once give?", [(shared, proxy) for proxy in PROXIES]),
    "trainer": ("How fast is training beside its peer?", [(trainer, p) for p in PROXIES]),
    "peers": (
        "How fast are scoring, generation and spectra?",
        [(harness, 2048, None), (harness, 256, 128), (spectra,)],
    ),
    "noise": ("What noise does nondeterminism add?", [(noise, False, 5), (noise, True, 2)]),
}


def record(path, *row):
    with path.open("a") as file:
        print(json.dumps(row), file=file)


def measure(rows, number, trial):
    """In a process of its own. Rows are kept as they come."""
    function, *arguments = PARTS[rows.stem][1][number]
    for row in function(trial, *arguments):
        record(rows, *row)


def run_within(seconds, command, log):
    """Why it failed, or None. Nothing that it started outlives it."""
    paths = filter(None, [str(PROJECT), os.environ.get("PYTHONPATH")])
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join(paths)}
    with log.open("w") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        child = subprocess.Popen(command, env=variables, process_group=0, **streams)
    try:
        status = child.wait(seconds)
    except subprocess.TimeoutExpired:
        return "The part's time ran out"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                child.wait(SECONDS_TO_STOP)
            os.killpg(child.pid, signal.SIGKILL)
    last = log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
    return f"Status {status}: {last} See {log.name}." if status else None


def run_part(part, out, toy, seconds):
    """Its file of rows appears when it has ended, so a part that was interrupted runs again."""
    deadline, measurements = time.monotonic() + seconds, PARTS[part][1]
    rows = out / f"{part}.partial"
    rows.write_text("")
    for number, (function, *arguments) in enumerate(measurements[: 1 if toy else None]):
        label = " ".join(map(str, [function.__name__, *arguments]))
        print(f"{part}: {label}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(dir=out, ignore_cleanup_errors=True) as folder:
            command = [sys.executable, __file__, "--measure", rows, str(number), folder]
            log, left = out / f"{part}-{number}.log", max(0, deadline - time.monotonic())
            if cause := run_within(left, command + ["--toy"] * toy, log):
                record(rows, label, f"**Failed.** {cause}")
    rows.replace(out / f"{part}.jsonl")


def table(out):
    lines = ["| Question | Measured | Result |", "|---|---|---|"]
    for part, (question, _) in PARTS.items():
        path, rows = out / f"{part}.jsonl", [("", f"Not run yet: the part `{part}`")]
        if path.exists():
            rows = list(map(json.loads, path.read_text().splitlines()))
        for number, row in enumerate(rows):
            cells = (" ".join(cell.split()).replace("|", r"\|") for cell in row)
            lines.append(f"| {'' if number else question} | {' | '.join(cells)} |")
    return "\n".join([*lines, "", UNANSWERED])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--out", type=Path, default=Path("gpu-hour"), help="for results and logs")
    parser.add_argument("--table", action="store_true", help="run nothing")
    parser.add_argument("--toy", action="store_true", help="one tiny measurement of each part")
    parser.add_argument("--seconds", type=float, default=450, help="the limit of each part")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        rows, number, folder = options.measure
        measure(Path(rows), int(number), Trial(Path(folder), options.toy))
        return
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"There is no part {unknown[0]}. Choose from {', '.join(PARTS)}.")
    if options.table and options.parts:
        parser.error("--table runs no part. Leave out either.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    out = (options.out / "toy" if options.toy else options.out).resolve()
    out.mkdir(parents=True, exist_ok=True)
    missing = [part for part in PARTS if not (out / f"{part}.jsonl").exists()]
    for part in [] if options.table else options.parts or missing:
        run_part(part, out, options.toy, options.seconds)
    print(table(out))


if __name__ == "__main__":
    main()
