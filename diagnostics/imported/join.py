"""From the gathered runs to what a comparison takes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from diagnostics.comparison.config import Direction
from diagnostics.comparison.long_table import read_long_tables
from diagnostics.comparison.measurements import measurements_of
from diagnostics.comparison.metrics import (
    SHARE,
    WEIGHT_METRICS,
    default_metric,
    measured_on,
    score_name,
)
from diagnostics.comparison.noise_floors import ITEM_COLUMNS
from diagnostics.imported.gather import Gathered
from diagnostics.imported.manifest import Manifest, matches
from shadows_core.errors import InputError, nearest

TABLES = ("scores", "training", "logs", "spectra", "changes", "heads", "concentration")

#: A logged curve is compared at about this many steps at most. Its table has them all.
_MOST_STEPS = 100
_LARGEST_VALUE = 1e100


@dataclass(frozen=True, eq=False)
class Joined:
    """In `tables`, `controls` and `items`, a condition is named as its cell of the grid is."""

    tables: dict[str, pd.DataFrame]
    measurements: pd.DataFrame
    factors: list[str]
    controls: dict[str, str | None]
    primary: list[str]
    exploratory: list[str]
    directions: dict[str, Direction]
    items: pd.DataFrame | None


def join(manifest: Manifest, runs: Sequence[Gathered]) -> Joined:
    levels = pd.DataFrame([run.factors for run in manifest.runs])
    factors = [str(name) for name in levels if levels[name].nunique() > 1]
    parts = [_measurements(run).assign(**run.record.run.factors) for run in runs]
    rows = thinned(pd.concat(parts, ignore_index=True), factors)
    if rows.empty:
        raise InputError("`metrics` leaves nothing to compare. Widen its globs, or remove it.")
    metrics = list(rows["metric"].unique())
    _check_globs("metrics", manifest.metrics, metrics)
    _check_globs("primary", manifest.primary, metrics)
    # The word tells a run that diverged from one that has no value.
    is_finite = rows["value"].abs() < _LARGEST_VALUE
    rows = rows.assign(value=rows["value"].astype(object).where(is_finite, "nan"))
    rows = rows[[column for column in rows if column in factors or column not in levels]]

    cells = read_long_tables([rows], None, factors).cells if factors else {}
    names = {(cell.base, *cell.levels.values()): name for name, cell in cells.items()}

    def cell(condition: str, run: Gathered) -> str:
        key: Any = (condition, *map(run.record.run.factors.get, factors))
        return names.get(key, condition)

    own = [cell(run.record.run.condition, run) for run in runs]
    baselines = [cell(manifest.control, run) for run in runs]
    controls: dict[str, str | None] = dict.fromkeys(baselines)
    controls |= {name: base for name, base in zip(own, baselines, strict=True) if name != base}
    return Joined(
        {table: _stacked(table, runs, own) for table in TABLES},
        rows,
        factors,
        controls,
        _primary(manifest, metrics),
        exploratory(runs, metrics),
        dict(directions(runs, metrics)),
        item_table(runs, own),
    )


def _measurements(run: Gathered) -> pd.DataFrame:
    scores = run.tables["scores"]
    names = list(map(score_name, scores["benchmark"], scores["metric"]))
    columns = ["condition", "seed", "step", "benchmark", "metric", "value", "stderr"]
    rows = scores.assign(metric=names)[columns].assign(is_logged=scores["benchmark"] == "")
    if "spectra" not in run.tables:
        return rows
    # It drops the scores that are not finite, which here mark a run that diverged.
    finite = measurements_of(run.tables)
    weights = finite[~finite["metric"].isin(names)].reindex(columns=columns)
    return pd.concat([rows, weights.assign(is_logged=False)], ignore_index=True)


def thinned(rows: pd.DataFrame, factors: Sequence[str]) -> pd.DataFrame:
    """Long curves keep evenly spaced steps of those that most runs share, and each run's last."""
    dropped = []
    for _, curves in rows[rows["is_logged"].astype(bool)].groupby("metric"):
        counts = curves["step"].value_counts()
        if len(counts) > _MOST_STEPS:
            shared = sorted(counts[counts >= min(2, counts.max())].index)
            ends = curves.groupby(["condition", "seed", *factors])["step"].max()
            kept = {*shared[:: -math.ceil(len(shared) / _MOST_STEPS)], *ends}
            dropped += curves.index[~curves["step"].isin(kept)].tolist()
    return rows.drop(index=dropped, columns="is_logged")


def _check_globs(key: str, globs: Sequence[str], metrics: Sequence[str]) -> None:
    for glob in globs:
        if not any(matches(metric, (glob,)) for metric in metrics):
            raise InputError(
                f'{key}: "{glob}" matches no metric.{nearest(glob, metrics)} '
                f"The metrics are {', '.join(metrics[:30])}{', ...' * (len(metrics) > 30)}."
            )


def _primary(manifest: Manifest, metrics: Sequence[str]) -> list[str]:
    """Those that the user names."""
    return [metric for metric in metrics if matches(metric, manifest.primary)]


def exploratory(runs: Sequence[Gathered], metrics: Sequence[str]) -> list[str]:
    """Those that are primary only if the user says so.

    They are the measures of weights but the paper's own, and whatever a trainer logs under a name
    that does not say that its data were held out.
    """
    scores = [run.tables["scores"] for run in runs]
    logged = {name for own in scores for name in own.loc[own["benchmark"] == "", "metric"]}
    return [
        metric
        for metric in metrics
        if (metric != SHARE and metric.rpartition("/")[2] in WEIGHT_METRICS)
        or (metric in logged and measured_on(metric) != "held-out")
    ]


def directions(runs: Sequence[Gathered], metrics: Sequence[str]) -> Iterator[tuple[str, Direction]]:
    """Those that result files state, where the table of known names has none or the other."""
    stated = {name: way for run in runs for name, way in run.higher_is_better.items()}
    for metric in (metric for metric in metrics if metric in stated):
        way: Direction = "higher" if stated[metric] else "lower"
        if way != default_metric(metric, 0, 0).direction:
            yield metric, way


def _stacked(table: str, runs: Sequence[Gathered], names: Sequence[str]) -> pd.DataFrame:
    parts = []
    for run, name in zip(runs, names, strict=True):
        if table in run.tables:
            own = run.record.run
            sizes = {"params": own.params, "tokens": own.tokens} if table == "scores" else {}
            known = {key: size for key, size in sizes.items() if size is not None}
            parts.append(run.tables[table].assign(condition=name, **known))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def item_table(runs: Sequence[Gathered], names: Sequence[str]) -> pd.DataFrame | None:
    """Only at steps where a run ends, since items are compared at a contrast's last step."""
    ends = sorted({max(run.samples) for run in runs if run.samples})
    parts = [
        run.items(ends).assign(condition=name, seed=run.record.run.seed)
        for run, name in zip(runs, names, strict=True)
    ]
    parts = [part[ITEM_COLUMNS[:-1]] for part in parts if len(part)]
    return pd.concat(parts, ignore_index=True) if parts else None
