"""One imported run's files as the tables that a study gathers, and what they say of the run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from diagnostics.runs.metrics import score_name
from diagnostics.runs.readers.attempts import Curve, is_bookkeeping
from diagnostics.runs.readers.files import (
    TIMESTAMP,
    Found,
    find,
    samples_beside,
    with_steps,
)
from diagnostics.runs.readers.logs import Log, read_logs
from diagnostics.runs.readers.manifest import ImportedRun
from diagnostics.runs.readers.record import imported_record
from diagnostics.runs.readers.results import (
    ModelScores,
    TaskScore,
    item_scores,
    read_results,
    task_of,
)
from diagnostics.runs.record import RunRecord
from shadows_core.errors import InputError, first_few

#: What trainers call the columns of our own training log.
TRAINING_CURVES = {
    "loss": re.compile(
        r"(train(ing)?[/_ ])?(loss|lm loss|CrossEntropyLoss|CE loss)|loss_metrics/global_avg_loss",
        re.IGNORECASE,
    ),
    "learning_rate": re.compile(r"(\w+/)?(learning[-_ ]rate|lr)( \(group 0\))?", re.IGNORECASE),
    "grad_norm": re.compile(r"(\w+/)?(total[_ ])?grad[-_ ]norm", re.IGNORECASE),
}
_SCORE_COLUMNS = ["step", "benchmark", "category", "metric", "value", "stderr", "items", "chance"]


@dataclass(frozen=True)
class _Scored:
    file: Found
    model: str
    score: TaskScore


@dataclass(frozen=True, eq=False)
class Gathered:
    #: Of `scores`, `training`, `logs`, `spectra`, `changes`, `heads` and `concentration`, those
    #: that the run has files for. Logged measures are in `scores` too, with no benchmark.
    tables: dict[str, pd.DataFrame]
    run: ImportedRun
    record: RunRecord
    #: By metric, where its file says.
    higher_is_better: dict[str, bool]
    notes: list[str]
    #: The result files and logs that were read.
    files: list[Found]
    #: By step, each file of samples with the scores of its task.
    samples: dict[int, dict[Path, list[TaskScore]]] = field(repr=False)
    checkpoints: dict[int, Path]

    def items(self, steps: Iterable[int]) -> pd.DataFrame:
        """`step, metric, item, value` from the logged samples, which are large, at these steps."""
        rows = []
        for step in steps:
            for path, scores in self.samples.get(step, {}).items():
                if not (found := item_scores(path, scores)):
                    self.notes.append(f"{path} was not used: its items do not add up to a score.")
                for score, items in found.items():
                    name = score_name(score.task, score.metric)
                    rows += [(step, name, *item) for item in items.items()]
        return pd.DataFrame(rows, columns=["step", "metric", "item", "value"])


def gather_run(
    run: ImportedRun,
    root: Path,
    cache: Path | None = None,
    keeps: Callable[[str], bool] = lambda _: True,
    workers: int | None = None,
    device: str = "auto",
) -> Gathered:
    """`cache` keeps spectra for next time, and `keeps` chooses among the scores by name."""
    logs = find(run, "logs", root)
    log = read_logs(run, [file.path for file in logs], keeps)
    notes = list(dict.fromkeys(log.notes))
    last = max((max(curve) for curve in log.curves.values() if curve), default=None)
    checkpoints = _checkpoints(run, root, last, notes)
    results = _results(run, root, max(checkpoints, default=None) or last, notes)
    scored = _once_each(results, keeps, notes)
    results = _as_used(results, scored.values())

    tables = _of_logs(log) | _of_weights(checkpoints, cache, workers, device)
    named = {name for _, name in scored}
    scores = [(step, each.score) for (step, _), each in sorted(scored.items())]
    rows = [(step, s.task, "", s.metric, s.value, s.stderr, s.items, None) for step, s in scores]
    rows += [
        (step, "", "", metric, value, None, None, None)
        for metric, curve in log.curves.items()
        if keeps(metric) and metric not in named and not is_bookkeeping(metric)
        for step, value in sorted(curve.items())
    ]
    numbers: Any = {"step": int, "value": float, "stderr": float, "items": "Int64", "chance": float}
    tables["scores"] = pd.DataFrame(rows, columns=_SCORE_COLUMNS).astype(numbers)
    tasks = {each.score.task for each in scored.values()}
    record = imported_record(
        run,
        root,
        tables,
        checkpoints,
        scoring=[
            (str(file.path), task, settings)
            for file, own in results
            for task, settings in own.settings.items()
            if task in tasks
        ],
        planned_steps=log.planned_steps,
        learning_rates=_training_curve(log, "learning_rate"),
        losses=_training_curve(log, "loss"),
    )
    for table in tables.values():
        table.insert(0, "seed", run.seed)
        table.insert(0, "condition", run.condition)
    better = {name: each.score.higher_is_better for (_, name), each in scored.items()}
    return Gathered(
        tables,
        run,
        record,
        {name: way for name, way in better.items() if way is not None},
        notes,
        list({file.path: file for file in [*(file for file, _ in results), *logs]}.values()),
        _samples(run, root, scored, notes),
        checkpoints,
    )


def _results(
    run: ImportedRun, root: Path, last: int | None, notes: list[str]
) -> list[tuple[Found, ModelScores]]:
    found, passed_over = [], []
    for file in find(run, "results", root):
        if file.path.name.startswith("samples_"):
            continue
        own = read_results(file.path)
        found += [(file, each) for each in own]
        passed_over += [file.shown] * (not own)
    if run.results and not any(each.scores for _, each in found):
        raise InputError(
            f"{run.name}: no file of `results` holds scores. Give the JSON of "
            "lm-evaluation-harness or lighteval, or the scores.csv of `shadows evaluate`."
        )
    if passed_over:
        notes.append(f"Passed over, as they hold no results: {first_few(passed_over, 3)}.")
    files = with_steps([file for file, _ in found], [each.step for _, each in found])
    files = _all_with_steps(files, run, "results", last, notes)
    return [(file, each) for file, (_, each) in zip(files, found, strict=True)]


def _checkpoints(
    run: ImportedRun, root: Path, last: int | None, notes: list[str]
) -> dict[int, Path]:
    found = find(run, "checkpoints", root)
    files = _all_with_steps(with_steps(found, [None] * len(found)), run, "checkpoints", last, notes)
    steps: dict[int, Path] = {}
    for file in files:
        if (other := steps.setdefault(file.step or 0, file.path)) != file.path:
            raise InputError(
                f"{run.name}: {other} and {file.path} are both step {file.step}. Narrow "
                "`checkpoints`, or give each its step: {1000: a, 2000: b}."
            )
    return steps


def _all_with_steps(
    files: list[Found], run: ImportedRun, key: str, last: int | None, notes: list[str]
) -> list[Found]:
    """Where no file states a step, they are of the finished run."""
    without = [file for file in files if file.step is None]
    step = run.step
    if without and step is None:
        if len(without) < len(files):
            raise InputError(
                f"{run.name}: neither {without[0].path} nor its name states a step, as the other "
                f"{key} do. Give it with `step` in the manifest, or narrow `{key}`."
            )
        step = last or 1
        known = f"its last step, {step:,}" if last else "its end, which is shown as step 1"
        notes.append(f"Its {key} state no step, and are taken to be of {known}. Set `step`.")
    return [replace(file, step=step) if file.step is None else file for file in files]


def _once_each(
    results: Sequence[tuple[Found, ModelScores]], keeps: Callable[[str], bool], notes: list[str]
) -> dict[tuple[int, str], _Scored]:
    """By step and name. Of a model that was scored twice into one folder, the later file counts."""
    scored: dict[tuple[int, str], _Scored] = {}
    replaced = []
    for file, own in sorted(results, key=lambda each: _time(each[0].path)):
        for score in own.scores:
            if not keeps(name := score_name(score.task, score.metric)):
                continue
            new = _Scored(file, own.model, score)
            old = scored.get((file.step or 0, name), new)
            if old.score.value != score.value:
                places = [(each.model, each.file.path.parent) for each in (old, new)]
                if places[0] != places[1] or not "" < _time(old.file.path) < _time(file.path):
                    raise InputError(
                        f"{old.file.path} and {file.path} give {name} at step {file.step} as "
                        f"{old.score.value} and {score.value}. Narrow `results` to one run's "
                        "files, or give each step its own: {1000: a.json, 2000: b.json}."
                    )
                replaced.append(old.file.shown)
            scored[file.step or 0, name] = new
    if replaced:
        notes.append(f"Scored again with other values, which were taken: {first_few(replaced, 3)}.")
    return scored


def _as_used(
    results: Sequence[tuple[Found, ModelScores]], scored: Iterable[_Scored]
) -> list[tuple[Found, ModelScores]]:
    """How a task was scored matters only in the file whose scores count."""
    used = {(each.file.path, each.score.task) for each in scored}
    return [
        (
            file,
            replace(
                own, settings={t: s for t, s in own.settings.items() if (file.path, t) in used}
            ),
        )
        for file, own in results
    ]


def _samples(
    run: ImportedRun, root: Path, scored: dict[tuple[int, str], _Scored], notes: list[str]
) -> dict[int, dict[Path, list[TaskScore]]]:
    named = find(run, "samples", root)
    named = with_steps(named, [None] * len(named))
    by_task = defaultdict(list)
    for file in named:
        by_task[task_of(file.path)].append(file)
    beside = {
        path: {task_of(sample): sample for sample in samples_beside(path)}
        for path in {each.file.path for each in scored.values()}
    }
    is_single = len({step for step, _ in scored}) == 1
    samples: dict[int, dict[Path, list[TaskScore]]] = defaultdict(lambda: defaultdict(list))
    for (step, _), each in scored.items():
        own, time = by_task[each.score.task], _time(each.file.path)
        fitting = [f.path for f in own if f.step in (step, None) and time and _time(f.path) == time]
        fitting += [f.path for f in own if f.step == step or (is_single and f.step is None)]
        if path := next(iter(fitting), beside[each.file.path].get(each.score.task)):
            samples[step][path].append(each.score)
    used = {path for own in samples.values() for path in own}
    if unused := [file.shown for file in named if file.path not in used]:
        notes.append(f"Samples that belong to none of its scores: {first_few(unused, 3)}.")
    return samples


def _of_logs(log: Log) -> dict[str, pd.DataFrame]:
    if not log.curves:
        return {}
    rows = [(s, name, v) for name, curve in log.curves.items() for s, v in sorted(curve.items())]
    curves = {name: pd.Series(_training_curve(log, name), dtype=float) for name in TRAINING_CURVES}
    return {
        "logs": pd.DataFrame(rows, columns=["step", "metric", "value"]),
        "training": pd.DataFrame(curves).sort_index().rename_axis("step").reset_index(),
    }


def _training_curve(log: Log, column: str) -> Curve:
    names = filter(TRAINING_CURVES[column].fullmatch, log.curves)
    return next((log.curves[name] for name in names), {})


def _of_weights(
    checkpoints: dict[int, Path], cache: Path | None, workers: int | None, device: str
) -> dict[str, pd.DataFrame]:
    if not checkpoints:
        return {}
    from diagnostics.weights.training_run import analyse_run

    tables = {n: t.frame() for n, t in analyse_run(checkpoints, {}, cache, workers, device).items()}
    if 0 not in checkpoints:  # the first checkpoint is then not the initial one
        for name in tables.keys() - {"spectra"}:
            tables[name] = tables[name][tables[name]["reference"] != "initial"].copy()
    return tables


def _time(path: Path) -> str:
    return found[0] if (found := TIMESTAMP.search(path.name)) else ""
