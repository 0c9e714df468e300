"""Do the diagnostics of the weights mean anything in this study?"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diagnostics.effects.contrasts import Case, corrected_contrasts
from diagnostics.effects.verdicts import APART, Standing, Verdict, standing

_FEWEST_RUNS = 4


@dataclass(frozen=True)
class Relation:
    """Spearman's correlation of a diagnostic with a score, over runs at the last checkpoint.

    Runs share seeds and conditions, so these describe and carry no p-value.
    """

    control: str
    diagnostic: str
    outcome: str
    runs: int
    spearman: float
    #: Among the runs with the baseline's settings: another rate can make a correlation by itself.
    spearman_data: float
    #: Between seeds, with each condition's mean taken off.
    spearman_within: float


@dataclass(frozen=True)
class Separation:
    """A data condition minus a learning-rate control, at the last checkpoint."""

    diagnostic: str
    condition: str
    rate_control: str
    difference: float
    #: The interval that `separated` rests on.
    low: float
    high: float
    p_adjusted: float
    seeds: int
    separated: bool
    #: Which of the two is shown to differ from the control that they share.
    moved_by: str


def final_values(measurements: pd.DataFrame, conditions: Sequence[str]) -> pd.DataFrame:
    """Runs by metrics, at the last step that the first of the conditions has of each metric."""
    rows = measurements[measurements["condition"].isin(conditions)]
    last = rows[rows["condition"] == conditions[0]].groupby("metric")["step"].max()
    rows = rows[rows["step"] == rows["metric"].map(last)]
    return rows.pivot(index=["condition", "seed"], columns="metric", values="value")


def relations(
    finals: pd.DataFrame,
    control: str,
    diagnostics: Sequence[str],
    outcomes: Sequence[str],
    of_data: Sequence[str],
) -> Iterator[Relation]:
    """`of_data` names the conditions that differ from each other in their data alone."""
    finals = finals[[name for name in finals if name in {*diagnostics, *outcomes}]]
    by_condition = finals.groupby(level="condition")
    # Rounding keeps the residuals of equal values equal.
    within = (finals - by_condition.transform("mean")).where(by_condition.transform("count") > 1)
    within = (within / finals.abs().max()).round(12)
    data_only = finals[finals.index.get_level_values("condition").isin(of_data)]
    matrices = [
        view.corr("spearman", min_periods=_FEWEST_RUNS) for view in (finals, data_only, within)
    ]
    for diagnostic in diagnostics:
        for outcome in outcomes:
            if diagnostic != outcome and diagnostic in finals and outcome in finals:
                runs = int(np.isfinite(finals[diagnostic] + finals[outcome]).sum())
                found = [float(matrix[diagnostic][outcome]) for matrix in matrices]
                if not math.isnan(found[0]):
                    yield Relation(control, diagnostic, outcome, runs, *found)


def separations(
    cases: Sequence[Case], verdicts: Mapping[tuple[str, str], Verdict]
) -> Iterator[Separation]:
    """The `cases` set data conditions against learning-rate controls, on one diagnostic."""
    cases = [replace(c, metric=replace(c.metric, primary=False)) for c in cases if c.paired.steps]
    for case, (*_, one) in zip(cases, corrected_contrasts(cases), strict=True):
        data, rate = (verdicts[name, one.metric].ending for name in (one.condition, one.control))
        yield Separation(
            diagnostic=one.metric,
            condition=one.condition,
            rate_control=one.control,
            difference=one.difference,
            low=one.verdict_low,
            high=one.verdict_high,
            p_adjusted=one.p_adjusted,
            seeds=one.seeds,
            separated=standing(one, case.metric) in APART,
            moved_by=_moved_by(data, rate),
        )


def _moved_by(data: Standing | None, rate: Standing | None) -> str:
    moved = [ending in APART for ending in (data, rate)]
    if all(moved):
        return "both, the same way" if data == rate else "both, opposite ways"
    return "data" if moved[0] else "rate" if moved[1] else "neither"
