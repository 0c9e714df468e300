"""Scoring speed beside lm-evaluation-harness, with equal scores.

    python perf/benchmarks.py ARC_FILE HuggingFaceTB/SmolLM2-135M --items 100
    python perf/benchmarks.py ARC_FILE runs/coverage/seed0 --items 600 --commands

ARC_FILE has `question`, `choices` and `label`. Both sides get it as one harness task, with
ARC-Easy's prompt. The times include loading the task and the models, and leave out imports; with
--commands, whole commands are timed as well. OMP_NUM_THREADS sets the threads of both.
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

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["TQDM_DISABLE"] = "1"

import lm_eval.evaluator
import torch
import yaml
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import diagnostics.benchmarks.harness.scoring  # noqa: F401  (imported before the clock starts)
from diagnostics.benchmarks.api import evaluate
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.evaluation import run_checkpoints
from shadows_core.hub import model_folder
from shadows_core.records import read_records

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def write_task(source, items, folder):
    records = itertools.islice(read_records(source), items)
    (folder / "items.jsonl").write_text("".join(json.dumps(r.fields) + "\n" for r in records))
    task = {
        "task": "arc",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "items.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
    }
    (folder / "arc.yaml").write_text(yaml.safe_dump(task))
    return str(folder / "arc.yaml")


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def stock(checkpoints, task, batch_size):
    """The harness at its quickest: one process, no index of its tasks, no report on the machine."""
    lm_eval.evaluator.add_env_info = lambda _: None
    accuracies, totals = [], []
    for checkpoint in checkpoints:
        model = HFLM(str(checkpoint), device=DEVICE, dtype="float32", batch_size=batch_size)
        manager = TaskManager(include_defaults=False)
        found = lm_eval.evaluator.simple_evaluate(model, tasks=[task], task_manager=manager)
        accuracies += [found["results"]["arc"][f"{name},none"] for name in ("acc", "acc_norm")]
        totals += [each[0][0] for sample in found["samples"]["arc"] for each in sample["resps"]]
    return accuracies, totals


def ours(checkpoints, task, out):
    rows = evaluate(checkpoints, {"arc": BenchmarkConfig(task=task)}, out)
    files = sorted(out.glob("items/*/arc.jsonl"), key=lambda file: file.stat().st_mtime_ns)
    records = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    accuracies = [row["value"] for row in rows if row["metric"] in ("acc", "acc_norm")]
    return accuracies, [total for record in records for total in record["loglikelihoods"]]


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
    options = parser.parse_args()
    folder = model_folder(options.model)
    is_run = not (folder / "config.json").exists()
    checkpoints = list(run_checkpoints(folder).values()) if is_run else [folder]
    print(
        f"{len(checkpoints)} checkpoints, {options.items} items, {torch.get_num_threads()} threads"
    )

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # Ours goes first on one item, so that both sides find the same warm libraries.
        ours(checkpoints[:1], write_task(options.file, 1, scratch), scratch / "warm")
        task = write_task(options.file, options.items, scratch)
        seconds, (accuracies, totals) = timed(ours, checkpoints, task, scratch / "out")
        print(f"ours: {seconds:.1f} s")
        times = {}
        for size in options.batch_sizes:
            times[size], (expected, their_totals) = timed(stock, checkpoints, task, size)
            worst = max(abs(a - b) for a, b in zip(totals, their_totals, strict=True))
            print(
                f"harness, batch size {size}: {times[size]:.1f} s; equal accuracies: "
                f"{accuracies == expected}; log-likelihoods within {worst:.1e}"
            )
        best = min(times, key=times.get)
        print(f"{times[best] / seconds:.1f} times as fast as the harness at batch size {best}")

        if options.commands:
            own = ["pipeline", "evaluate", *checkpoints, "--task", task, "--out", scratch / "cli"]
            call = ["lm_eval", "run", "--tasks", task, "--device", DEVICE, "--batch_size", best]
            calls = [[*call, "--model_args", f"pretrained={c},dtype=float32"] for c in checkpoints]
            seconds, theirs = timed(run_all, [own])[0], timed(run_all, calls)[0]
            print(f"commands: {seconds:.1f} s beside {theirs:.1f} s, {theirs / seconds:.1f} times")


if __name__ == "__main__":
    main()
