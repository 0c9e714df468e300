"""Noise that needs no second seed: from the finite sample of items, and between checkpoints."""

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

from diagnostics.benchmarks.scoring.outcomes import is_per_byte, weighted_mean
from diagnostics.effects.contrasts import Case, Contrast
from diagnostics.runs.metrics import score_name
from diagnostics.statistics.estimates import deviation

ITEM_COLUMNS = ["condition", "seed", "step", "metric", "item", "value", "weight"]

_Key = tuple[str, str, int]


@dataclass(frozen=True)
class NoiseFloor:
    """Two parts of the uncertainty of a last contrast. Neither has the noise between seeds."""

    condition: str
    control: str
    metric: str
    step: int
    difference: float
    #: The standard deviation of the difference over the second half of training.
    checkpoint_noise: float
    #: The standard error of the difference, had other items been drawn.
    item_error: float
    #: If not, it is that of two independent scores: too large where they share their items.
    paired_by_item: bool
    items: int | None


def noise_floors(
    cases: Sequence[Case],
    contrasts: Sequence[Sequence[Contrast]],
    measurements: pd.DataFrame,
    items: pd.DataFrame | None,
) -> Iterator[NoiseFloor]:
    errors, by_item = _grouped(measurements, "stderr"), _grouped(items, "value")
    for case, own in zip(cases, contrasts, strict=True):
        last, paired = own[-1], case.paired
        late = [one.difference for one in own if one.step >= last.step / 2]
        noise = deviation(late) if len(late) > 1 else math.nan
        keys = [(name, last.metric, last.step) for name in (last.condition, last.control)]
        seeds = (paired.values[last.step], paired.control_values[last.step])
        sides = [_of_items(by_item.get(k), values) for k, values in zip(keys, seeds, strict=True)]
        error, count = _paired_by_item(*sides)
        if count is None and all(key in errors for key in keys):
            error = math.hypot(*(errors[key]["stderr"].mean() for key in keys))
        if not (math.isnan(noise) and math.isnan(error)):
            names = (last.condition, last.control, last.metric)
            yield NoiseFloor(*names, last.step, last.difference, noise, error, bool(count), count)


def _grouped(table: pd.DataFrame | None, column: str) -> Mapping[_Key, pd.DataFrame]:
    if table is None or column not in table:
        return {}
    groups = table.dropna(subset=column).groupby(["condition", "metric", "step"], sort=False)
    return {(str(c), str(m), int(str(step))): rows for (c, m, step), rows in groups}


def _of_items(rows: pd.DataFrame | None, values: Mapping[int, float]) -> pd.DataFrame | None:
    """Each item's mean over these seeds. None unless the score is the mean of those items."""
    if rows is None:
        return None
    rows = rows[rows["seed"].isin(list(values))]
    weights = rows["weight"].fillna(1.0) if "weight" in rows else 1.0
    means = rows.assign(weight=weights).groupby("item")[["value", "weight"]].mean()
    if len(means) < 2 or len(rows) != len(means) * len(values):
        return None
    mean = np.average(means["value"], weights=means["weight"])
    # A table may hold its scores rounded.
    return means if math.isclose(mean, fmean(values.values()), rel_tol=1e-3, abs_tol=1e-4) else None


def _paired_by_item(
    ours: pd.DataFrame | None, theirs: pd.DataFrame | None
) -> tuple[float, int | None]:
    if ours is None or theirs is None or not ours["weight"].equals(theirs["weight"]):
        return math.nan, None
    _, error = weighted_mean((ours["value"] - theirs["value"]).tolist(), ours["weight"].tolist())
    return error or 0.0, len(ours)


def read_items(
    folders: Mapping[tuple[str, int], Path], metrics: Collection[tuple[str, str]]
) -> pd.DataFrame:
    """Some scores of each run's last checkpoint, item by item, and again under each item's kind.

    `folders` has the folder of scores by condition and seed; `metrics` has benchmarks and metrics.
    """
    rows = []
    for (condition, seed), folder in folders.items():
        found = ((re.search(r"\d+$", path.name), path) for path in folder.glob("items/*"))
        step, checkpoint = max(((int(n[0]), path) for n, path in found if n), default=(0, folder))
        for benchmark, metric in metrics:
            if not (path := checkpoint / f"{benchmark}.jsonl").is_file():
                continue
            for record in map(json.loads, path.read_bytes().splitlines()):
                if record["form"] == "trained" and isinstance(record.get(metric), int | float):
                    weight = record.get("bytes", 1) if is_per_byte(metric) else 1
                    item = (record["id"], float(record[metric]), float(weight))
                    owners = {benchmark, f"{benchmark}/{record['kind']}".removesuffix("/")}
                    rows += [(condition, seed, step, score_name(o, metric), *item) for o in owners]
    return pd.DataFrame(rows, columns=ITEM_COLUMNS)
