"""The whole comparison of a long table of measurements."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from diagnostics.effects.best_levels import BestLevel, best_levels
from diagnostics.effects.categories import Member
from diagnostics.effects.contrasts import Case, Contrast, corrected_contrasts
from diagnostics.effects.curves import Measured
from diagnostics.effects.interactions import (
    DesignRow,
    Interaction,
    design_rows,
    interactions,
    with_robustness,
)
from diagnostics.effects.noise_floors import NoiseFloor, noise_floors
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.effects.power import Power, power_of
from diagnostics.effects.ranking import DoseEffect, Rank, dose_effects, ranking
from diagnostics.effects.relations import (
    Relation,
    Separation,
    final_values,
    relations,
    separations,
)
from diagnostics.effects.result import Comparison, frame
from diagnostics.effects.stops import stop_of
from diagnostics.effects.verdicts import Verdict, verdict
from diagnostics.effects.warnings import WarningRow, warning_rows
from diagnostics.runs.metrics import CATEGORY_MEAN, VALIDATION, Metric, covered, domain_of
from diagnostics.statistics.noise import Noise, noise_of
from diagnostics.statistics.outliers import Outlier
from diagnostics.statistics.pairing import Missing, families, unmatched


def compare(
    measurements: pd.DataFrame, plan: AnalysisPlan, items: pd.DataFrame | None = None
) -> Comparison:
    """Compare finite measurements, one row for each `condition, seed, step, metric`.

    `benchmark` and `category` are optional columns, empty where they do not apply, and so is
    `stderr`, the error over items. `items` has scores item by item, in `ITEM_COLUMNS`.
    """
    measured = Measured.of(measurements, plan)
    curves, metrics, groups = measured.curves, measured.metrics, families(plan.controls)
    wanted = [measured.case(name, *pair) for name in metrics for pair in plan.contrast_pairs()]
    cases = [case for case in wanted if case.paired.steps]
    contrasts = corrected_contrasts(cases)
    crossed = interactions(measured)
    verdicts = with_robustness(_verdicts(measured, wanted, contrasts), crossed, measured)
    baselines = [(name, first) for name in metrics for first in groups if first in curves[name]]
    own = [_of_baseline(measured, *baseline) for baseline in baselines]
    rank = {name: index for index, name in enumerate(metrics)}
    powers = [
        power_of(found[-1], case.metric, plan.power, plan.stopping)
        for case, found in zip(cases, contrasts, strict=True)
    ]
    related, separated = _meaning(measured, verdicts)
    direct = [case.paired for case in wanted if not case.metric.name.endswith(f"/{CATEGORY_MEAN}")]
    return Comparison(
        measurements=measured.table.drop(columns="stderr", errors="ignore"),
        metrics=frame(Metric, metrics.values()).rename(columns={"name": "metric"}),
        contrasts=frame(Contrast, (one for found in contrasts for one in found)),
        verdicts=frame(Verdict, sorted([*own, *verdicts], key=lambda v: rank[v.metric])),
        power=frame(Power, powers),
        noise=frame(Noise, (noise_of(m, curves[m], b, groups[b]) for m, b in baselines)),
        missing=frame(Missing, (one for paired in direct for one in unmatched(curves, paired))),
        relations=frame(Relation, related),
        separation=frame(Separation, separated),
        categories=frame(Member, measured.members),
        design=frame(DesignRow, design_rows(plan)),
        interactions=frame(Interaction, crossed),
        best_levels=frame(BestLevel, best_levels(measured, verdicts)),
        noise_floors=frame(NoiseFloor, noise_floors(cases, contrasts, measured.table, items)),
        warnings=frame(WarningRow, warning_rows(measured, cases, verdicts)),
        outliers=frame(Outlier, measured.outliers),
        ranking=frame(Rank, ranking(measured, verdicts)),
        doses=frame(DoseEffect, dose_effects(measured, verdicts)),
    )


def _verdicts(
    measured: Measured, cases: Sequence[Case], contrasts: Sequence[Sequence[Contrast]]
) -> list[Verdict]:
    """`contrasts` has those of each case that has any."""
    verdicts, remaining = [], iter(contrasts)
    for case in cases:
        paired, metric = case.paired, case.metric
        names = (paired.condition, paired.control)
        stop = stop_of(measured, metric.name, *names)
        if paired.steps:
            found = verdict(case, next(remaining), measured.plan.power)
        elif stop and any(measured.curve(metric.name, name) for name in names):
            # It stopped before its first checkpoint, which is a result too.
            found = Verdict(names[0], metric.name, "Inconclusive", metric.primary, names[1], "open")
            found = replace(found, tolerance=metric.tolerance)
        else:
            continue
        if stop:
            found = replace(found, stopped=stop.reason, stopped_at=stop.step, seeds_to_settle=None)
            # Being behind on the way is a result for the run that stopped, and for no other.
            stands = found.ending == "below" and stop.reason != "control diverged"
            if not stands and (not stop.partly or found.ending == "above"):
                found = replace(found, trend="Inconclusive", ending="open")
        verdicts.append(replace(found, further=measured.plan.controls[names[0]] != names[1]))
    return verdicts


def _of_baseline(measured: Measured, name: str, baseline: str) -> Verdict:
    metric = measured.scaled[name, baseline]
    found = Verdict(baseline, name, "Stable", metric.primary, tolerance=metric.tolerance)
    if steps := measured.plan.diverged_at(name, baseline):
        return replace(found, trend="Inconclusive", stopped="diverged", stopped_at=min(steps))
    return found


def _meaning(
    measured: Measured, verdicts: Sequence[Verdict]
) -> tuple[list[Relation], list[Separation]]:
    metrics, plan = measured.metrics, measured.plan
    scores = [name for name, metric in metrics.items() if not (metric.spectral or domain_of(name))]
    held_out = [name for name in scores if re.search("(?i)held.?out", name) and name != VALIDATION]
    outcomes = covered(plan.outcomes, metrics) or held_out or scores
    diagnostics = [name for name, metric in metrics.items() if metric.spectral]
    diagnostics = diagnostics or [name for name in scores if name not in outcomes]
    related: list[Relation] = []
    for baseline, conditions in families(plan.controls).items():
        finals = final_values(measured.table, conditions)
        of_data = list(filter(plan.changes_only_data, conditions))
        related += relations(finals, baseline, diagnostics, outcomes, of_data)
    by_name = {(v.condition, v.metric): v for v in verdicts if not (v.further or v.stopped)}
    separated: list[Separation] = []
    for name in diagnostics:
        pairs = [p for p in plan.rate_contrast_pairs() if all((c, name) in by_name for c in p)]
        separated += separations([measured.case(name, *pair) for pair in pairs], by_name)
    return related, separated
