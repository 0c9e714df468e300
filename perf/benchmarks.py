"""Scoring speed beside lm-evaluation-harness, with equal scores.

    python perf/benchmarks.py ARC_FILE HuggingFaceTB/SmolLM2-135M --items 100
    python perf/benchmarks.py GSM8K_FILE HuggingFaceTB/SmolLM2-135M --items 256 --generate 128
    python perf/benchmarks.py ARC_FILE runs/coverage/seed0 --items 600 --commands

ARC_FILE has `question`, `choices` and `label`, and GSM8K_FILE has `question` and `answer`. Both
sides get the file as one harness task. The times include loading the task and the models, and
leave out imports; with --commands, whole commands are timed as well. OMP_NUM_THREADS sets the
threads of both.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["TQDM_DISABLE"] = "1"

import lm_eval.evaluator
import torch
import yaml
from limit import add_flags, profiler, seconds_in_products, spread
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from diagnostics.benchmarks.api import evaluate
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.engine.likelihood import Workload
from diagnostics.benchmarks.evaluation import run_checkpoints
from diagnostics.benchmarks.harness import scoring
from shadows_core.hub import model_folder
from shadows_core.records import read_records

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def write_task(options, items, folder):
    """With --shots, the first records are the examples of every item."""
    records = itertools.islice(read_records(options.file), options.shots + items)
    lines = [json.dumps(record.fields) + "\n" for record in records]
    parts = {"train": lines[: options.shots], "test": lines[options.shots :]}
    files = {split: folder / f"{split}.jsonl" for split, own in parts.items() if own}
    for split, path in files.items():
        path.write_text("".join(parts[split]))
    task = {
        "task": "task",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {split: str(path) for split, path in files.items()}},
        "test_split": "test",
        "doc_to_text": "Question: {{question}}\nAnswer:",
    }
    if options.shots:
        task |= {"fewshot_split": "train", "num_fewshot": options.shots}
        task |= {"fewshot_config": {"sampler": "first_n"}}
    if options.generate:
        decoding = {"until": ["Question:"], "do_sample": False, "max_gen_toks": options.generate}
        task |= {"output_type": "generate_until", "generation_kwargs": decoding}
        task |= {"doc_to_target": "answer"}
    else:
        task |= {"output_type": "multiple_choice", "doc_to_choice": "choices"}
        task |= {"doc_to_target": "label"}
    (folder / "task.yaml").write_text(yaml.safe_dump(task))
    return str(folder / "task.yaml")


def timed(function, *arguments, clock=time.perf_counter):
    start = clock()
    result = function(*arguments)
    return clock() - start, result


def stock(checkpoints, task, batch_size):
    """The harness at its quickest: one process, no index of its tasks, no report on the machine."""
    lm_eval.evaluator.add_env_info = lambda _: None
    answers = []
    for checkpoint in checkpoints:
        model = HFLM(str(checkpoint), device=DEVICE, dtype="float32", batch_size=batch_size)
        manager = TaskManager(include_defaults=False)
        found = lm_eval.evaluator.simple_evaluate(model, tasks=[task], task_manager=manager)
        given = [each[0] for sample in found["samples"]["task"] for each in sample["resps"]]
        answers += [each if isinstance(each, str) else each[0] for each in given]
    return answers


def ours(checkpoints, task):
    """Each generated text, or each choice's log-likelihood."""
    with tempfile.TemporaryDirectory() as out:
        evaluate(checkpoints, {"task": BenchmarkConfig(task=task)}, Path(out))
        files = sorted(Path(out).glob("items/*/task.jsonl"), key=lambda f: f.stat().st_mtime_ns)
        records = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return [each for one in records for each in one.get("generated") or one["loglikelihoods"]]


def ours_without_references(checkpoints, task, clock):
    """Seconds, when the reference answers are scored apart and their time is left out."""
    score, generate, spent = Workload.score, scoring.generate_and_score, []

    def counted(*arguments):
        seconds, found = timed(score, *arguments, clock=clock)
        spent.append(seconds)
        return found

    with (
        mock.patch.object(Workload, "score", counted),
        mock.patch.object(scoring, "generate_and_score", lambda *given: generate(*given[:3], {})),
    ):
        seconds = timed(ours, checkpoints, task, clock=clock)[0]
    print(f"ours, references apart: {seconds:.1f} s, of which {sum(spent):.1f} for them")
    return seconds - sum(spent)


def agreement(answers, expected):
    pairs = list(zip(answers, expected, strict=True))
    if isinstance(answers[0], str):
        return f"{sum(a == b for a, b in pairs)} of {len(pairs)} answers are the same"
    return f"log-likelihoods within {max(abs(a - b) for a, b in pairs):.1e}"


def run_all(commands):
    for words in commands:
        subprocess.run([sys.executable, "-m", *map(str, words)], check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("model", help="a checkpoint, a run's folder or a Hub name")
    parser.add_argument("--items", type=int, default=100)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[4, 16, 64])
    parser.add_argument("--commands", action="store_true")
    parser.add_argument("--shots", type=int, default=0)
    parser.add_argument("--generate", type=int, metavar="TOKENS", help="the longest answer")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    add_flags(parser)
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    folder = model_folder(options.model)
    is_run = not (folder / "config.json").exists()
    checkpoints = list(run_checkpoints(folder).values()) if is_run else [folder]
    print(
        f"{len(checkpoints)} checkpoints, {options.items} items, {torch.get_num_threads()} threads"
    )

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # Ours goes first on one item, so that both sides find the same warm libraries.
        ours(checkpoints[:1], write_task(options, 1, scratch))
        task = write_task(options, options.items, scratch)
        sizes, ratios, like_for_like = options.batch_sizes, [], []
        for _ in range(options.rounds):
            seconds, answers = timed(ours, checkpoints, task, clock=clock)
            print(f"ours: {seconds:.1f} s")
            times = {}
            for size in sizes:
                times[size], expected = timed(stock, checkpoints, task, size, clock=clock)
                same = agreement(answers, expected)
                print(f"harness, batch size {size}: {times[size]:.1f} s; {same}")
            sizes = [best := min(times, key=times.get)]
            ratios.append(times[best] / seconds)
            if options.generate:
                alone = ours_without_references(checkpoints, task, clock)
                like_for_like.append(times[best] / alone)
        print(f"{spread(ratios)} as fast as the harness at batch size {best}")
        if options.generate:
            print(f"{spread(like_for_like)} without the reference answers, which only we score")
        elif DEVICE == "cpu":
            with profiler() as profile:
                ours(checkpoints, task)
            products, attention = seconds_in_products(profile)
            print(f"our matrix products alone take {products:.1f} s, and attention {attention:.1f}")

        if options.commands:
            own = ["pipeline", "evaluate", *checkpoints, "--task", task, "--out", scratch / "cli"]
            call = ["lm_eval", "run", "--tasks", task, "--device", DEVICE, "--batch_size", best]
            calls = [[*call, "--model_args", f"pretrained={c},dtype=float32"] for c in checkpoints]
            seconds, theirs = timed(run_all, [own])[0], timed(run_all, calls)[0]
            print(f"commands: {seconds:.1f} s beside {theirs:.1f} s, {theirs / seconds:.1f} times")


if __name__ == "__main__":
    main()
