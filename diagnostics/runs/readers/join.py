"""From the gathered runs to an experiment."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from diagnostics.effects.analysis import Experiment, stacked
from diagnostics.effects.config import Direction, MetricRule
from diagnostics.effects.noise_floors import ITEM_COLUMNS
from diagnostics.runs.audit import Note
from diagnostics.runs.design import RATE_CONTROL, against_control
from diagnostics.runs.measurements import measurements_of
from diagnostics.runs.metrics import (
    SHARE,
    WEIGHT_METRICS,
    default_metric,
    measured_on,
)
from diagnostics.runs.readers.gather import Gathered
from diagnostics.runs.readers.long_table import grid_cells
from diagnostics.runs.readers.manifest import ImportedRun, Manifest, matches
from shadows_core.errors import InputError, nearest

#: A logged curve is compared at about this many steps at most. `logs` has them all.
_MOST_STEPS = 100


def manifest_experiment(manifest: Manifest, runs: Sequence[Gathered]) -> Experiment:
    """With factors, a run's condition is its cell of the grid."""
    own = [one.run for one in runs]
    factors = [key for key in own[0].factors if len({run.factors[key] for run in own}) > 1]
    keys = [(run.condition, tuple(run.factors[key] for key in factors)) for run in own]
    rows = pd.DataFrame(keys, columns=["condition", "levels"]).assign(place="The manifest")
    cells = {name: (c.base, c.levels) for name, c in grid_cells(rows, factors).items()}
    names = {(base, tuple(levels.values())): name for name, (base, levels) in cells.items()}
    design = [
        replace(one, unpaired=manifest.unpaired, waived=manifest.waive)
        for one in against_control(cells, manifest.control, [RATE_CONTROL])
    ]
    return replace(joined(runs, [names[key] for key in keys]), design=tuple(design))


def joined(runs: Sequence[Gathered], names: Sequence[str]) -> Experiment:
    """All but the design. `names` has each run's condition."""
    named = list(zip(runs, names, strict=True))
    tables = stacked(
        (table, rows.assign(condition=name, **(_sizes(one.run) if table == "scores" else {})))
        for one, name in named
        for table, rows in one.tables.items()
    )
    tables["scores"] = _thinned(tables["scores"])
    items = _item_table(runs, names)  # it adds to the notes
    metrics = list(measurements_of(tables)["metric"].unique())
    return Experiment(
        (),
        tables,
        runs=tuple(replace(one.record, condition=name) for one, name in named),
        notes=tuple(
            Note("imported", name, one.run.seed, note) for one, name in named for note in one.notes
        ),
        directions=tuple(MetricRule(*rule) for rule in _directions(runs, metrics)),
        exploratory=tuple(_exploratory(runs, metrics)),
        items=items,
    )


def primary_metrics(manifest: Manifest, experiment: Experiment) -> list[str]:
    """Those that the user names. A glob that matches nothing is refused."""
    rows = measurements_of(experiment.tables)
    if rows.empty:
        raise InputError("`metrics` leaves nothing to compare. Widen its globs, or remove it.")
    metrics = list(rows["metric"].unique())
    _check_globs("metrics", manifest.metrics, metrics)
    _check_globs("primary", manifest.primary, metrics)
    return [metric for metric in metrics if matches(metric, manifest.primary)]


def _sizes(run: ImportedRun) -> dict[str, Any]:
    sizes = {"params": run.params, "tokens": run.tokens}
    return {key: size for key, size in sizes.items() if size is not None}


def _thinned(rows: pd.DataFrame) -> pd.DataFrame:
    """Long curves keep evenly spaced steps of those that most runs share, and each run's last."""
    dropped = []
    for _, curves in rows[rows["benchmark"] == ""].groupby("metric"):
        counts = curves["step"].value_counts()
        if len(counts) > _MOST_STEPS:
            shared = sorted(counts[counts >= min(2, counts.max())].index)
            ends = curves.groupby(["condition", "seed"])["step"].max()
            kept = {*shared[:: -math.ceil(len(shared) / _MOST_STEPS)], *ends}
            dropped += curves.index[~curves["step"].isin(kept)].tolist()
    return rows.drop(index=dropped).reset_index(drop=True)


def _check_globs(key: str, globs: Sequence[str], metrics: Sequence[str]) -> None:
    for glob in globs:
        if not any(matches(metric, (glob,)) for metric in metrics):
            raise InputError(
                f'{key}: "{glob}" matches no metric.{nearest(glob, metrics)} '
                f"The metrics are {', '.join(metrics[:30])}{', ...' * (len(metrics) > 30)}."
            )


def _exploratory(runs: Sequence[Gathered], metrics: Sequence[str]) -> list[str]:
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


def _directions(
    runs: Sequence[Gathered], metrics: Sequence[str]
) -> Iterator[tuple[str, Direction]]:
    """Those that result files state, where the table of known names has none or the other."""
    stated = {name: way for run in runs for name, way in run.higher_is_better.items()}
    for metric in (metric for metric in metrics if metric in stated):
        way: Direction = "higher" if stated[metric] else "lower"
        if way != default_metric(metric, 0, 0).direction:
            yield metric, way


def _item_table(runs: Sequence[Gathered], names: Sequence[str]) -> pd.DataFrame | None:
    """Only at steps where a run ends, since items are compared at a contrast's last step."""
    ends = sorted({max(run.samples) for run in runs if run.samples})
    parts = [
        run.items(ends).assign(condition=name, seed=run.run.seed)
        for run, name in zip(runs, names, strict=True)
    ]
    parts = [part[ITEM_COLUMNS[:-1]] for part in parts if len(part)]
    return pd.concat(parts, ignore_index=True) if parts else None
