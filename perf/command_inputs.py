"""Inputs for `commands.py`. `scale` is 1 for a small one, and 10 for a large one."""

import json
import os
import pickle
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from synthetic_study import SyntheticStudy, design

from pipeline.api.configure import configure
from pipeline.config.params import load_study
from pipeline.execution.graph import Node
from pipeline.execution.job_records import (
    JobRecord,
    Scheduler,
    log_path,
    store_runtime,
    write_job_record,
    write_submitted_graph,
)
from pipeline.execution.repository import open_repository
from pipeline.execution.slurm.client import job_name
from pipeline.execution.timetable import OF_A_RUN, Timetable
from pipeline.layout import Layout, Run
from shadows_core.atomic import link_or_copy
from train.state import RunState

TINY = (
    "preset=smoke",
    "source.max_records=40",
    "training.steps=24",
    "training.checkpoints=[]",
    "seeds=[0,1,2]",
)
WORDS = np.array([f"w{number}" for number in range(20_000)])
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


def shadows(folder: Path, *arguments: str) -> None:
    subprocess.run(["shadows", *arguments], cwd=folder, check=True, capture_output=True)


def conditions(count: int) -> list[str]:
    return [f"+conditions.r{n}={{data:[{{op:repeat,times:{n + 2}}}]}}" for n in range(count)]


def study(name: str, *overrides: str) -> Path:
    """A blank one, in which nothing has run."""
    shadows(Path(), "init", name, "--blank")
    configure(Layout(root := Path(name).resolve()), overrides)
    return root


def default(scale: int) -> Path:
    shadows(Path(), "init", f"default{scale}")
    return Path(f"default{scale}")


@cache
def probed(scale: int) -> Path:
    """A study of 3 seeds in which nothing has run, and whose model this machine has timed."""
    root = study(f"probed{scale}", *conditions(4 * scale - 1))
    if scale == 1:
        shadows(root, "plan")
    return root


@cache
def trained() -> Path:
    """A tiny study of a control and a filter, which has really run."""
    short = "+conditions.r0={data:[{op:filter,field:year,top:0.5}]}"
    root = study("trained", *TINY, "seeds=[0,1]", short)
    shadows(root, "submit", "--local")
    return root


@cache
def measured(scale: int) -> Path:
    """The pickle of a study of 3 seeds whose tables are made up, with its comparison."""
    made = SyntheticStudy(Path(f"measured{scale}").resolve(), design(4 * scale), layers=8)
    made.compare()
    (path := made.layout.root / "study.pickle").write_bytes(pickle.dumps(made))
    return path


@cache
def finished(scale: int) -> Path:
    """A study with one real run linked into the place of each, which DVC has recorded."""
    layout = Layout(study(f"finished{scale}", *TINY, *conditions(4 * scale - 1)))
    real, model = Layout(trained()), Run("coverage", 0)
    shadows(layout.root, "stage", "resolve")
    for shared in ("work/pool", "work/tasks", "work/overlap", "work/instructions", "results"):
        link_or_copy(real.root / shared, layout.root / shared)
    shutil.rmtree(layout.tables)
    link_or_copy(measured(scale).parent / "results", layout.results)
    for run in load_study(layout).runs:
        for place in ("view", "proof", "run", "live", "spectra", "scores"):
            link_or_copy(getattr(real, place)(model), getattr(layout, place)(run))
    with layout.entered(), open_repository(layout) as repository:
        for stage in repository.stages().values():
            repository.record(stage)
    return layout.root


def queued(scale: int) -> Path:
    layout = Layout(finished(scale))
    runtime = store_runtime(layout, load_study(layout).runtime)
    write_job_record(layout, "spectra@coverage-0", JobRecord(runtime, str(layout.root), True))
    return layout.root


def submitted(name: str, runs: int, on_slurm: bool) -> Path:
    """So many runs are training, and their later stages wait. Its `bin` stands in for Slurm."""
    layout = Layout(study(name, *TINY))
    runtime = store_runtime(layout, load_study(layout).runtime)
    record = JobRecord(runtime, str(layout.root), on_slurm, None if on_slurm else Scheduler.this())
    nodes, queue = [], []
    for run in (Run("coverage", seed) for seed in range(runs)):
        RunState(layout.resume(run) / "x", layout.root).note_progress(
            run.seed % 24, 24, loss=3.0, seconds_a_step=60.0
        )
        log_path(layout, f"train@{run}").touch()
        for kind in OF_A_RUN[1:]:
            after = () if kind == "train" else (f"train@{run}",)
            nodes.append(Node(stage := f"{kind}@{run}", after, "has not run yet"))
            write_job_record(layout, stage, record)
            state = "PENDING" if after else "RUNNING"
            queue.append(f"{len(nodes)}|{state}|{job_name(layout, stage)}|None\n")
    write_submitted_graph(layout, nodes, {node.name for node in nodes})
    after = {node.name: list(node.upstream) for node in nodes}
    Timetable(dict.fromkeys(after, 600), after, runs, on_slurm=on_slurm).store(layout)
    (layout.root / "queue").write_text("".join(queue))
    (layout.root / "bin").mkdir()
    for program, line in {"squeue": "cat queue", "scancel": ": > queue"}.items():
        (layout.root / "bin" / program).write_text(f"#!/bin/sh\n{line}\n")
        (layout.root / "bin" / program).chmod(0o755)
    return layout.root


def _table(name: str, rows: pd.DataFrame) -> Path:
    rows.to_csv(path := Path(f"{name}.csv").resolve(), index=False)
    return path


def _grid(**levels: object) -> pd.DataFrame:
    return pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)


def _metrics(count: int) -> list[str]:
    return [f"set{number}/loss" for number in range(count)]


def long_table(scale: int) -> Path:
    names = [f"c{number}" for number in range(4 * scale)]
    rows = _grid(condition=names, seed=range(3), step=range(100, 1100, 100), metric=_metrics(20))
    effect = rows["condition"].str[1:].astype(int) % 3 / 50
    noise = np.random.default_rng(scale).normal(0, 0.01, len(rows))
    return _table(f"long{scale}", rows.assign(value=2 + 30 / rows["step"] + effect + noise))


def ladder(scale: int) -> Path:
    names, sizes = [f"c{number}" for number in range(3 * scale)], 1e7 * 2.0 ** np.arange(6)
    rows = _grid(condition=names, seed=range(3), params=sizes, metric=_metrics(5))
    effect = rows["condition"].str[1:].astype(int) / 200
    noise = np.random.default_rng(scale).normal(0, 0.005, len(rows))
    loss = 1.7 + effect + 400 / rows["params"] ** 0.33 + noise
    return _table(f"ladder{scale}", rows.assign(tokens=20 * rows["params"], value=loss))


def mixtures(scale: int) -> Path:
    random = np.random.default_rng(scale)
    weights = random.dirichlet(np.ones(12), 64 * scale)
    losses = 3 - np.log(0.05 + weights @ random.random((12, 6))) / 5
    names = [*(f"w_{n}" for n in range(12)), *(f"loss_{n}" for n in range(6))]
    columns = np.hstack([weights, losses + random.normal(0, 0.003, losses.shape)])
    return _table(f"mixtures{scale}", pd.DataFrame(columns, columns=names))


def manifest(scale: int) -> Path:
    """Of runs with a log of 5,000 steps, and the harness's results at five of them."""
    root, runs, random = Path(f"imported{scale}").resolve(), [], np.random.default_rng(scale)
    for run in (Run(f"c{number}", seed) for number in range(2 * scale) for seed in range(3)):
        for step in range(1000, 6000, 1000):
            scores = {f"task{n}": {"acc,none": random.uniform(0.4, 0.5)} for n in range(10)}
            (folder := root / str(run) / f"checkpoint-{step}").mkdir(parents=True)
            (folder / "results.json").write_text(json.dumps({"results": scores}))
        log = [{"step": s, "loss": 2 + s**-0.3 + random.normal(0, 0.01)} for s in range(1, 5001)]
        (root / str(run) / "trainer_state.json").write_text(json.dumps({"log_history": log}))
        files = {"results": f"{run}/*/results.json", "logs": f"{run}/trainer_state.json"}
        runs.append(vars(run) | files)
    (root / "runs.yaml").write_text(json.dumps({"control": "c0", "runs": runs}))
    return root / "runs.yaml"


def _sentences(count: int, words: int, seed: int) -> list[str]:
    drawn = np.random.default_rng(seed).zipf(1.2, (count, words)) % len(WORDS)
    return [" ".join(row) for row in WORDS[drawn]]


def _lines(name: str, records: list[dict]) -> Path:
    (path := Path(f"{name}.jsonl").resolve()).write_text("\n".join(map(json.dumps, records)))
    return path


@cache
def text(scale: int) -> Path:
    """About 5 MB for each of `scale`. Every tenth record is a copy."""
    texts = _sentences(3000 * scale, 400, scale)
    texts[::10] = texts[1::10]
    records = [{"id": n, "year": 1790 + n % 230, "text": one} for n, one in enumerate(texts)]
    return _lines(f"text{scale}", records)


@cache
def items(scale: int) -> Path:
    questions, choices = _sentences(100 * scale, 8, 1), _sentences(400 * scale, 1, 2)
    records = [
        {"question": one, "choices": [f"{c} {k}" for k, c in enumerate(choices[4 * n :][:4])]}
        | {"label": n % 4}
        for n, one in enumerate(questions)
    ]
    return _lines(f"items{scale}", records)


def weights(scale: int) -> Path:
    from weights import write_model

    return write_model(Path(f"weights{scale}").resolve(), 2 * scale, 512, 4, 2, 1536)


@cache
def pool(scale: int) -> Path:
    """A study whose one run has a million tokens for each of `scale`, and its corpus."""
    source = ("source=files", f"source.paths=[{os.fspath(text(10))}]")
    root = study(f"pool{scale}", "preset=smoke", *source, f"training.steps={2000 * scale}")
    shadows(root, "submit", "--local", "corpus")
    return root
