"""Which of the conditions of one control is the best, and which dose of a setting."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diagnostics.effects.curves import Measured
from diagnostics.effects.verdicts import Verdict
from diagnostics.statistics.correction import corrected
from diagnostics.statistics.student import LEVEL

Floats = NDArray[np.float64]

#: Doses that span such a factor are fitted and drawn on a logarithmic scale.
_WIDE = 4
_FINE = 201


@dataclass(frozen=True)
class Rank:
    """A row of ranking.csv. The control is ranked too, with a difference of 0."""

    condition: str
    metric: str
    rank: int
    difference: float
    #: No other is shown to be better. The true best is among these 95% of the time.
    could_be_best: bool
    control: str


@dataclass(frozen=True)
class DoseEffect:
    """A row of doses.csv. The last three columns are the same throughout a series."""

    base: str
    setting: str
    value: float
    metric: str
    difference: float
    low: float
    high: float
    #: No other dose of the series is shown to be better.
    could_be_best: bool
    condition: str
    control: str
    fitted: float
    #: Where the fitted curve is best, within the range.
    best_value: float
    #: The doses that could be best, out to their neighbours, between which the best has to lie.
    best_low: float
    best_high: float


def ranking(measured: Measured, verdicts: Sequence[Verdict]) -> Iterator[Rank]:
    for (metric, control), own in _rivals(measured, verdicts).items():
        sign = measured.metrics[metric].sign
        differences = {control: 0.0} | {one.condition: one.difference for one in own}
        # Against the control, each has its verdict already.
        beaten = _beaten(measured, own) | {one.condition for one in own if _side(one) == -sign}
        beaten |= {control for one in own if _side(one) == sign}
        for name in sorted(differences, key=lambda name: -sign * differences[name]):
            rank = 1 + sum(
                sign * other > sign * differences[name] for other in differences.values()
            )
            yield Rank(name, metric, rank, differences[name], name not in beaten, control)


def dose_effects(measured: Measured, verdicts: Sequence[Verdict]) -> Iterator[DoseEffect]:
    for (metric, control), own in _rivals(measured, verdicts).items():
        by_name = {one.condition: one for one in own}
        series: dict[tuple[str, str], dict[float, Verdict]] = {}
        for name, levels in measured.plan.doses.items():
            for level in levels if name in by_name else ():
                series.setdefault((level.base, level.setting), {})[level.value] = by_name[name]
        for (base, setting), doses in series.items():
            if len(doses) < 2:
                continue
            values = sorted(doses)
            beaten = _beaten(measured, [doses[value] for value in values])
            could = [doses[value].condition not in beaten for value in values]
            differences = [doses[value].difference for value in values]
            best = _best(values, [doses[v] for v in values], could, measured.metrics[metric].sign)
            fitted = dose_curve(values, differences, np.array(values))
            for value, is_open, on_curve in zip(values, could, fitted.tolist(), strict=True):
                one = doses[value]
                yield DoseEffect(
                    *(base, setting, value, metric, one.difference),
                    *(one.verdict_low, one.verdict_high, is_open, one.condition, control),
                    *(on_curve, *best),
                )


def is_logarithmic(values: Sequence[float]) -> bool:
    """Whether the doses are spaced more evenly in their logarithm, as 1, 2, 4 and 8 are."""
    if min(values) <= 0 or max(values) < _WIDE * min(values):
        return False
    linear, logarithmic = (np.diff(np.sort(own)) for own in (values, np.log(values)))
    return bool(logarithmic.max() / logarithmic.min() < linear.max() / linear.min())


def dose_grid(values: Sequence[float], count: int = _FINE) -> Floats:
    space = np.geomspace if is_logarithmic(values) else np.linspace
    return np.asarray(space(min(values), max(values), count))


def dose_curve(values: Sequence[float], differences: Sequence[float], at: Floats) -> Floats:
    """The parabola of least squares, or with two doses their line."""
    scale = np.log if is_logarithmic(values) else np.asarray
    fit = np.polynomial.Polynomial.fit(scale(values), differences, min(2, len(values) - 1))
    return np.asarray(fit(scale(at)))


def _best(
    values: Sequence[float], verdicts: Sequence[Verdict], could: Sequence[bool], sign: int
) -> tuple[float, float, float]:
    """The range assumes only that the response has one peak, and not that it is a parabola."""
    differences = [one.difference for one in verdicts]
    misses = abs(dose_curve(values, differences, np.asarray(values)) - differences)
    allowed = [np.fmax(one.high - one.difference, one.tolerance) for one in verdicts]
    places = [index for index, is_open in enumerate(could) if is_open] or [0, len(values) - 1]
    low, high = values[max(places[0] - 1, 0)], values[min(places[-1] + 1, len(values) - 1)]
    grid = dose_grid(values)
    ruled_out = [value for value, is_open in zip(values, could, strict=True) if not is_open]
    best = float(f"{grid[np.argmax(sign * dose_curve(values, differences, grid))]:.2g}")
    if any(misses > allowed) or best in ruled_out or not low <= best <= high:  # no parabola fits
        best = values[max(places, key=lambda index: sign * differences[index])]
    return best, low, high


def _rivals(
    measured: Measured, verdicts: Sequence[Verdict]
) -> dict[tuple[str, str], list[Verdict]]:
    """By primary metric and control. Checks are no candidates, nor is one that lost a run."""
    found: dict[tuple[str, str], list[Verdict]] = {}
    for one in verdicts:
        is_candidate = not (one.further or one.stopped or one.condition in measured.plan.checks)
        if one.control and one.primary and is_candidate and measured.metrics[one.metric].direction:
            found.setdefault((one.metric, one.control), []).append(one)
    return found


def _side(verdict: Verdict) -> float:
    """+1 or -1 if it is shown to be higher or lower than its control, by however little."""
    return math.copysign(verdict.p_adjusted < LEVEL, verdict.difference)


def _beaten(measured: Measured, rivals: Sequence[Verdict]) -> set[str]:
    """Those that another is shown to beat.

    Only one can be the true best, so each needs a correction for its own comparisons alone.
    """
    metric = rivals[0].metric
    sign, beaten = measured.metrics[metric].sign, set()
    for one in rivals:
        case, tests = measured.case(metric, one.condition, str(one.control)), []
        for other in (other for other in rivals if other is not one):
            # At a later step any run is better.
            names, step = (one.condition, other.condition), min(one.step or 0, other.step or 0)
            terms = [measured.term(w, metric, n, step) for w, n in zip((1, -1), names, strict=True)]
            tests.append(case.hypothesis(terms, by_seed=measured.pairs_by_seed(metric, names)))
        made = [test for test in tests if test]
        for test, found in zip(made, corrected(made), strict=True):
            if found.p < LEVEL and sign * test.estimate.mean < 0:
                beaten.add(one.condition)
    return beaten
