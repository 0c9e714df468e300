"""The whole comparison of a long table of measurements."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean
from typing import Any

import pandas as pd

from diagnostics.comparison import categories
from diagnostics.comparison.config import MetricRule
from diagnostics.comparison.contrasts import Contrast, corrected_contrasts
from diagnostics.comparison.metric_names import CATEGORY_MEAN
from diagnostics.comparison.metrics import Metric, apply_rules, check_rules, default_metric
from diagnostics.comparison.noise import Noise, noise_of
from diagnostics.comparison.pairing import (
    COLUMNS,
    Controls,
    Curve,
    Curves,
    Missing,
    Paired,
    curves_of,
    families,
    lineage,
    pair,
    resolution,
    unpaired,
)
from diagnostics.comparison.power import Power, power_of
from diagnostics.comparison.relations import (
    Relation,
    Separation,
    final_values,
    relations,
    separations,
)
from diagnostics.comparison.result import Comparison
from diagnostics.comparison.verdicts import Verdict, verdict

_TYPES: dict[Any, str] = {int | None: "Int64", float | None: "float", float: "float", bool: "bool"}


@dataclass(frozen=True)
class Plan:
    """What to compare with what, and how to judge it."""

    controls: Controls
    #: With none, every metric that was measured is primary.
    primary: tuple[MetricRule, ...] = ()
    rules: tuple[MetricRule, ...] = ()
    #: Conditions that change the optimiser and not the data.
    rate_controls: tuple[str, ...] = ()
    #: The scores to relate the diagnostics to; by default those on held-out text.
    outcomes: tuple[MetricRule, ...] = ()
    power: float = 0.8
    #: Conditions that change both the optimiser and the data.
    mixed: tuple[str, ...] = ()

    def changes_only_data(self, condition: str) -> bool:
        """It trains under its baseline's settings."""
        _baseline, *others = reversed(lineage(condition, self.controls))
        return {*self.rate_controls, *self.mixed}.isdisjoint(others)

    def rivals(self) -> list[tuple[str, str]]:
        """Each data condition with each learning-rate control that has the same control."""
        rates = [name for name in self.controls if name in self.rate_controls]
        return [
            (condition, rate)
            for condition, control in self.controls.items()
            if control and condition not in (*rates, *self.mixed)
            for rate in rates
            if self.controls[rate] == control
        ]


def compare(measurements: pd.DataFrame, plan: Plan) -> Comparison:
    """Compare finite measurements, one row for each `condition, seed, step, metric`.

    `benchmark` and `category` are optional columns, empty where they do not apply.
    """
    measurements = measurements.reindex(columns=[*COLUMNS, "benchmark", "category"], fill_value="")
    # The means of an earlier comparison are worked out afresh.
    measurements = measurements[~measurements["metric"].str.endswith(f"/{CATEGORY_MEAN}")]
    rules = (*plan.primary, *plan.rules)
    curves = curves_of(measurements)
    metrics = {
        name: apply_rules(_default(name, curves[name], plan.controls), rules) for name in curves
    }
    measured = set(metrics)

    members = categories.members(measurements, plan.controls, metrics)
    means = categories.category_means(measurements, plan.controls, members)
    measurements = pd.concat([measurements, *means], ignore_index=True)
    curves = curves_of(measurements)
    for mean in categories.category_metrics(members, metrics):
        if mean.name in curves:
            metrics[mean.name] = apply_rules(mean, rules)
    check_rules(plan.primary, list(metrics), "primary")
    check_rules((*plan.rules, *plan.outcomes), list(metrics), "exploratory")
    for name in _covered(plan.primary, metrics) if plan.primary else measured:
        metrics[name] = replace(metrics[name], primary=True)
    metrics = dict(sorted(metrics.items(), key=lambda item: not item[1].primary))

    cases = [(m, c, control) for m in metrics for c, control in plan.controls.items() if control]
    pairs = [paired for case in cases if (paired := pair(curves, *case)).steps]
    resolutions = {name: resolution(curves[name]) for name in metrics}
    scaled = _for_each_baseline(metrics, measured, curves, plan)
    contrasts, verdicts = judge(pairs, metrics, resolutions, plan.power, scaled)
    baselines = [(m, b) for m in metrics for b in families(plan.controls) if b in curves[m]]
    own = [
        Verdict(b, m, "Stable", metrics[m].primary, tolerance=scaled[m, b].tolerance)
        for m, b in baselines
    ]
    rank = {name: index for index, name in enumerate(metrics)}
    powers = [power_of(c, scaled[c.metric, c.condition], plan.power) for c in contrasts if c.last]
    noises = [noise_of(m, curves[m], b, families(plan.controls)[b]) for m, b in baselines]
    related, separated = _meaning(measurements, curves, metrics, resolutions, verdicts, plan)
    missing = [m for case in cases if case[0] in measured for m in unpaired(curves, *case)]
    return Comparison(
        measurements=measurements,
        metrics=_frame(Metric, metrics.values()).rename(columns={"name": "metric"}),
        contrasts=_frame(Contrast, contrasts),
        verdicts=_frame(Verdict, sorted([*own, *verdicts], key=lambda v: rank[v.metric])),
        power=_frame(Power, powers),
        noise=_frame(Noise, noises),
        missing=_frame(Missing, missing),
        relations=_frame(Relation, related),
        separation=_frame(Separation, separated),
        categories=_frame(categories.Member, members),
    )


def judge(
    pairs: Sequence[Paired],
    metrics: Mapping[str, Metric],
    resolutions: Mapping[str, float],
    power: float,
    scaled: Mapping[tuple[str, str], Metric] | None = None,
) -> tuple[list[Contrast], list[Verdict]]:
    """The corrected contrasts of the pairs, and a verdict on each pair.

    `scaled` has a metric as it applies to one condition, by the names of both.
    """
    scaled = scaled or {(p.metric, p.condition): metrics[p.metric] for p in pairs}
    contrasts = corrected_contrasts(pairs, metrics, resolutions)
    by_pair = groupby(contrasts, key=lambda one: (one.condition, one.metric))
    return contrasts, [
        verdict(paired, list(own), scaled[paired.metric, paired.condition], power)
        for paired, (_, own) in zip(pairs, by_pair, strict=True)
    ]


def _for_each_baseline(
    metrics: Mapping[str, Metric], measured: Collection[str], curves: Curves, plan: Plan
) -> dict[tuple[str, str], Metric]:
    """By metric and condition. A relative τ is a share of the value of that one's own baseline."""
    scaled: dict[tuple[str, str], Metric] = {}
    for baseline, conditions in families(plan.controls).items():
        for name, metric in metrics.items():
            if name in measured and baseline in curves[name]:
                own = _default(name, curves[name], [baseline])
                tolerance = apply_rules(own, (*plan.primary, *plan.rules)).tolerance
                metric = replace(metric, tolerance=tolerance)
            scaled |= {(name, condition): metric for condition in conditions}
    return scaled


def _default(name: str, by_condition: Mapping[str, Curve], conditions: Iterable[str]) -> Metric:
    first = next(by_condition[c] for c in conditions if c in by_condition)
    cells = (cell for curve in by_condition.values() for cell in curve.values())
    largest = max(max(cell.values()) for cell in cells)
    return default_metric(name, fmean(first[max(first)].values()), largest)


def _covered(rules: Sequence[MetricRule], names: Collection[str]) -> list[str]:
    """A rule that is a metric's full name picks that one alone, and not `vision/` that name."""
    exact = {rule.metric for rule in rules}
    general = [rule for rule in rules if rule.metric not in names]
    return [name for name in names if name in exact or any(rule.covers(name) for rule in general)]


def _meaning(
    measurements: pd.DataFrame,
    curves: Curves,
    metrics: Mapping[str, Metric],
    resolutions: Mapping[str, float],
    verdicts: Sequence[Verdict],
    plan: Plan,
) -> tuple[list[Relation], list[Separation]]:
    scores = [name for name, metric in metrics.items() if not metric.spectral]
    held_out = [name for name in scores if re.search("held.?out", name, re.IGNORECASE)]
    outcomes = _covered(plan.outcomes, metrics) or held_out or scores
    diagnostics = [name for name, metric in metrics.items() if metric.spectral]
    diagnostics = diagnostics or [name for name in metrics if name not in outcomes]
    related: list[Relation] = []
    for baseline, conditions in families(plan.controls).items():
        finals = final_values(measurements, conditions)
        of_data = list(filter(plan.changes_only_data, conditions))
        related += relations(finals, baseline, diagnostics, outcomes, of_data)
    by_pair = {(one.condition, one.metric): one for one in verdicts}
    separated: list[Separation] = []
    for name in diagnostics:
        separated += separations(curves, metrics[name], resolutions[name], plan.rivals(), by_pair)
    return related, separated


def _frame(kind: Any, rows: Iterable[Any]) -> pd.DataFrame:
    """Dataclasses as a table, whose columns have their types even when it is empty."""
    fields = dataclasses.fields(kind)
    table = pd.DataFrame([vars(row) for row in rows], columns=[field.name for field in fields])
    return table.astype({f.name: _TYPES[f.type] for f in fields if f.type in _TYPES})
