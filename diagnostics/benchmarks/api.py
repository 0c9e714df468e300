"""Score any checkpoints on any benchmarks in one call."""

import json
import math
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.evaluation import Evaluator, Scored
from diagnostics.benchmarks.preparation import prepare, source_fingerprint
from diagnostics.benchmarks.scoring.outcomes import is_per_byte, score_name, weighted_mean
from diagnostics.benchmarks.tables import Evaluated, write_rows, write_tables
from diagnostics.statistics.student import t_interval
from diagnostics.weights.checkpoint import checkpoints_of, open_checkpoint
from diagnostics.weights.tensors import Checkpoint
from shadows_core.errors import InputError
from shadows_core.hub import model_folder


@dataclass(frozen=True)
class Difference:
    difference: float
    #: Student's t interval over items; None if they all differ alike, which shows no spread.
    low: float | None
    high: float | None


def paired_differences(ours: Scored, reference: Scored) -> dict[str, Difference]:
    """By metric, of one benchmark. A score that is no mean of its items, as BLEU, has none."""
    own, theirs = dict(_means_of_items(ours)), dict(_means_of_items(reference))
    return {
        metric: _difference(items, theirs[metric])
        for metric, items in own.items()
        if metric in theirs and items.weights == theirs[metric].weights
    }


@dataclass(frozen=True)
class _Items:
    """By id."""

    values: dict[str, float]
    weights: dict[str, float]


def _difference(ours: _Items, theirs: _Items) -> Difference:
    differences = [value - theirs.values[item] for item, value in ours.values.items()]
    return mean_difference(differences, list(ours.weights.values()))


def mean_difference(differences: Sequence[float], weights: Sequence[float]) -> Difference:
    mean, stderr = weighted_mean(differences, weights)
    if not stderr:
        return Difference(mean, None, None)
    return Difference(mean, *map(float, t_interval(mean, stderr, len(differences) - 1)))


def _means_of_items(scored: Scored) -> Iterator[tuple[str, _Items]]:
    """A harness task may aggregate in any way, so each score is checked against its items."""
    found: dict[str, _Items] = {}
    for record in item_records(scored.items):
        for key, value in record.items():
            if isinstance(value, int | float):
                items = found.setdefault(score_name(key, record["form"]), _Items({}, {}))
                items.values[record["id"]] = float(value)
                items.weights[record["id"]] = record.get("bytes", 1) if is_per_byte(key) else 1
    for score in scored.scores:
        if not score.kind and (own := found.get(score.metric)):
            mean = np.average(list(own.values.values()), weights=list(own.weights.values()))
            if len(own.values) == score.items and math.isclose(mean, score.value, abs_tol=1e-12):
                yield score.metric, own


def item_records(path: Path) -> Iterator[Mapping[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)


DIFFERENCE_COLUMNS = (
    *("model", "reference", "benchmark", "category", "metric"),
    *("difference", "low", "high", "items"),
)


def evaluate(
    models: str | Path | Sequence[str | Path],
    benchmarks: Mapping[str, BenchmarkConfig],
    out: str | Path,
    revision: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    say: Callable[[str], object] = lambda _: None,
    against: str | Path | None = None,
) -> list[dict[str, Any]]:
    """Write `scores.csv`, `scores_by_kind.csv` and `items/` to `out`; return the first's rows.

    A model is a checkpoint's folder, a run's folder, a Hub name or `name@revision`. Finished scores
    stay in `out/.cache`, so a call that was interrupted, or that adds a model or a benchmark, goes
    on. `against` is scored too, and the others' rows gain the columns of `differences.csv`.
    """
    out, models = Path(out), [models] if isinstance(models, str | Path) else models
    evaluated, reference = score_models(
        models, benchmarks, out / ".cache", revision, device, batch_size, say, against
    )
    categories = {name: config.category for name, config in benchmarks.items()}
    return write_scores(out, evaluated, categories, reference)


def score_models(
    models: Sequence[str | Path],
    benchmarks: Mapping[str, BenchmarkConfig],
    cache: Path,
    revision: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    say: Callable[[str], object] = lambda _: None,
    against: str | Path | None = None,
    base: str | Path | None = None,
) -> tuple[dict[str, Evaluated], str | None]:
    """Each checkpoint's scores by its name in the tables, and the name of `against`."""
    for name, config in benchmarks.items():
        if config.heldout:
            raise InputError(f"{name}: held-out text belongs to a study. Give a file of text.")
        source_fingerprint(config, Path())  # a misspelt name fails before anything is downloaded
    every = [*models, *([] if against is None else [against])]
    if revision and all(Path(one).expanduser().exists() or "@" in str(one) for one in every):
        raise InputError(
            "--revision does nothing, since each model is a folder or has its own. Leave it out."
        )
    with tempfile.TemporaryDirectory(prefix="shadows-benchmarks-") as scratch:
        folders = {name: Path(scratch, str(index)) for index, name in enumerate(benchmarks)}
        for name, config in benchmarks.items():
            say(f"{name}: {prepare(config, folders[name])}")
        reference = open_models([] if against is None else [against], revision, base)
        if len(reference) > 1:
            raise InputError(f"--against {against} is a whole run. Give one of its step folders.")
        checkpoints = reference | open_models(models, revision, base)
        evaluator = Evaluator(folders, cache, device=device, batch_size=batch_size)
        evaluated: dict[str, Evaluated] = {}
        for model, checkpoint in checkpoints.items():
            say(" ".join([f"Scoring {model}", *(f"({note})" for note in checkpoint.notes)]))
            slug = re.sub(r"[^\w.-]+", "_", model).strip("._")[-100:] or "model"
            while any(each.folder == slug for each in evaluated.values()):
                slug += "_"
            evaluated[model] = Evaluated({"model": model}, slug, evaluator.score(checkpoint))
    return evaluated, next(iter(reference), None)


def write_scores(
    out: Path,
    evaluated: Mapping[str, Evaluated],
    categories: Mapping[str, str],
    reference: str | None,
) -> list[dict[str, Any]]:
    """The rows of `scores.csv`, with the columns of `differences.csv` where they have those."""
    (out / "differences.csv").unlink(missing_ok=True)  # it belongs to an earlier call's scores
    rows = write_tables(out, list(evaluated.values()), categories)
    if reference is not None:
        rows = _with_differences(rows, evaluated, reference)
        write_rows(
            out / "differences.csv", DIFFERENCE_COLUMNS, [r for r in rows if "difference" in r]
        )
    return rows


def open_models(
    models: Sequence[str | Path], revision: str | None = None, base: str | Path | None = None
) -> dict[str, Checkpoint]:
    """By their names in the tables, which for a Hub model include any revision."""
    checkpoints: dict[str, Path] = {}
    for model in map(str, models):
        if Path(model).expanduser().exists():
            folder = model_folder(model)
        else:
            model += f"@{revision}" if revision and "@" not in model else ""
            name, _, own_revision = model.partition("@")
            # Or else a mistyped folder with an @ would be read as what stands before it.
            is_hub = own_revision and not Path(name).expanduser().exists()
            folder = model_folder(name, own_revision) if is_hub else model_folder(model)
        checkpoints |= checkpoints_of(folder) or {model: folder}
    # Each is opened before any is scored, so that a damaged one is found at once.
    return {name: open_checkpoint(folder, base) for name, folder in checkpoints.items()}


def _with_differences(
    rows: Sequence[dict[str, Any]], evaluated: Mapping[str, Evaluated], reference: str
) -> list[dict[str, Any]]:
    theirs = evaluated[reference].benchmarks
    found = {
        (model, benchmark, metric): {"reference": reference, **vars(difference)}
        for model in evaluated.keys() - {reference}
        for benchmark, scored in evaluated[model].benchmarks.items()
        for metric, difference in paired_differences(scored, theirs[benchmark]).items()
    }
    return [row | found.get((row["model"], row["benchmark"], row["metric"]), {}) for row in rows]
