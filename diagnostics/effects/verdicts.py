"""The trend of a condition: Stuck, Gap, Recover, Ahead, Stable or Inconclusive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from diagnostics.effects.contrasts import Case, Contrast
from diagnostics.effects.power import PowerAnalysis
from diagnostics.runs.metrics import Metric
from diagnostics.statistics.pairing import ROUNDING, Curve, Paired
from diagnostics.statistics.student import LEVEL

Trend = Literal["Stuck", "Gap", "Recover", "Ahead", "Stable", "Inconclusive", "Higher", "Lower"]
#: Where a condition stands against its control, with the better direction taken as up.
Standing = Literal["below", "above", "level", "no worse", "open"]
#: Whether the standing is the same at every level of a grid.
Robust = Literal["holds", "depends", "undecided", "untested"]
Reason = Literal["diverged", "ended early", "control diverged"]
#: More seeds can settle an `open` verdict. A `blocked` one needs other runs or another metric.
State = Literal["settled", "open", "blocked"]
APART = ("below", "above")


@dataclass(frozen=True)
class Verdict:
    """A trend, with the contrast at the last checkpoint. A baseline has only its trend."""

    condition: str
    metric: str
    trend: Trend
    primary: bool
    control: str | None = None
    ending: Standing | None = None
    step: int | None = None
    difference: float = math.nan
    low: float = math.nan
    high: float = math.nan
    p_adjusted: float = math.nan
    seeds: int | None = None
    #: One run on each side: the trend describes these two runs, and tests nothing.
    descriptive: bool = False
    #: For an inconclusive trend, the seeds in all that would settle it.
    seeds_to_settle: int | None = None
    #: The last earlier checkpoint at which it was below the control.
    below_at: int | None = None
    #: The metric cannot tell them apart: all runs end on one value, or at one end of its range.
    saturated: bool = False
    #: The τ that it was judged by. A relative one follows the condition's own baseline.
    tolerance: float = math.nan
    robust: Robust = "untested"
    #: The factors with which the effect changes, if only in size.
    depends_on: str | None = None
    #: Why a run did not reach the end, and the step at which the first stopped.
    stopped: Reason | None = None
    stopped_at: int | None = None
    #: One of the further pairs: `control` is not the condition's own.
    further: bool = False
    #: The interval that the trend rests on; `low` and `high` are the plain one.
    verdict_low: float = math.nan
    verdict_high: float = math.nan
    control_seeds: int | None = None
    #: The stalled or outlying runs without which there is no effect, so that none is called.
    hangs_on: str | None = None
    #: The number of seeds was declared final, and more would not be a valid test.
    fixed_seeds: bool = False

    @property
    def state(self) -> State:
        """Saturation does not block one seed, in which two runs can tie by chance."""
        if self.control is None or not (self.trend == "Inconclusive" or self.descriptive):
            return "settled"
        is_blind = self.saturated and not self.descriptive
        is_barred = self.fixed_seeds and not self.descriptive
        return "blocked" if self.stopped or self.hangs_on or is_blind or is_barred else "open"

    @property
    def fewest_seeds(self) -> int:
        return min(self.seeds or 0, self.control_seeds or self.seeds or 0)


def standing(contrast: Contrast, metric: Metric) -> Standing:
    """The first of the words that applies."""
    tolerance = _with_rounding(metric, contrast)
    gain = metric.sign * contrast.difference
    if abs(gain) > tolerance and (not contrast.is_tested or contrast.p_adjusted < LEVEL):
        return "above" if gain > 0 else "below"
    if not contrast.is_tested:
        return "level"
    worst, best = sorted([metric.sign * contrast.verdict_low, metric.sign * contrast.verdict_high])
    if contrast.hangs_on and abs(gain) > tolerance:
        return "open"
    if worst < -tolerance or (best > tolerance and not metric.direction):
        return "open"
    return "level" if best <= tolerance else "no worse"


def verdict(case: Case, contrasts: Sequence[Contrast], power: float) -> Verdict:
    """Judge a pair by its corrected contrasts, which are in the order of their steps."""
    paired, metric = case.paired, case.metric
    *earlier, last = contrasts
    ending = standing(last, metric)
    # A tested verdict may not rest on a checkpoint that only one seed has.
    evidence = [c for c in earlier if c.is_tested or not last.is_tested]
    below_at = max((c.step for c in evidence if standing(c, metric) == "below"), default=None)

    saturated = ending not in APART and _is_saturated(paired, last, metric)
    trend: Trend = "Inconclusive"
    if not metric.direction and ending in APART:  # neither is known to be the better
        trend = "Higher" if ending == "above" else "Lower"
    elif ending == "below":
        trend = "Stuck" if _is_stuck(paired, metric, _with_rounding(metric, last)) else "Gap"
    elif metric.direction and below_at is not None and ending != "open":
        trend = "Recover"
    elif ending == "above":
        trend = "Ahead"
    elif ending == "level" and not saturated:
        trend = "Stable"

    fixed = case.stopping == "fixed"
    is_open = trend == "Inconclusive" and not (saturated or fixed or last.hangs_on)
    return Verdict(
        condition=paired.condition,
        metric=metric.name,
        trend=trend,
        primary=metric.primary,
        control=paired.control,
        ending=ending,
        step=last.step,
        difference=last.difference,
        low=last.low,
        high=last.high,
        p_adjusted=last.p_adjusted,
        seeds=last.seeds,
        descriptive=not last.is_tested,
        seeds_to_settle=_seeds_to_settle(last, metric, power) if is_open else None,
        below_at=below_at,
        tolerance=metric.tolerance,
        saturated=saturated,
        verdict_low=last.verdict_low,
        verdict_high=last.verdict_high,
        control_seeds=last.control_seeds,
        hangs_on=last.hangs_on if trend == "Inconclusive" else None,
        fixed_seeds=fixed,
    )


def _with_rounding(metric: Metric, contrast: Contrast) -> float:
    """The tolerance, widened so that 78.6 - 77.6 is not "more than 1"."""
    return metric.tolerance + ROUNDING * max(abs(contrast.value), abs(contrast.control_value))


def _is_saturated(paired: Paired, last: Contrast, metric: Metric) -> bool:
    final = {*paired.values[last.step].values(), *paired.control_values[last.step].values()}
    if last.is_tested and len(final) == 1:
        return True
    least, most = sorted([last.value, last.control_value])
    return bool(metric.ceiling) and min(most, (metric.ceiling or 0) - least) <= metric.tolerance


def _is_stuck(paired: Paired, metric: Metric, tolerance: float) -> bool:
    first, last = paired.steps[0], paired.steps[-1]

    def gain(curve: Curve) -> float:
        gains = [value - curve[first][s] for s, value in curve[last].items() if s in curve[first]]
        return metric.sign * fmean(gains) if gains else math.nan

    return gain(paired.values) <= tolerance < gain(paired.control_values)


def _seeds_to_settle(last: Contrast, metric: Metric, power: float) -> int | None:
    analysis = PowerAnalysis.of(last, metric, "anytime")
    # These seeds did not settle it, even if they were likely to.
    more = min(last.seeds, last.control_seeds) + 1
    return analysis.seeds_to_settle(last.difference, power, more) if analysis else None
