"""The trend of a condition: Stuck, Gap, Recover, Ahead, Stable or Inconclusive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from diagnostics.comparison.contrasts import LEVEL, Contrast
from diagnostics.comparison.metrics import Metric
from diagnostics.comparison.pairing import ROUNDING, Curve, Paired
from diagnostics.comparison.power import Question

Trend = Literal["Stuck", "Gap", "Recover", "Ahead", "Stable", "Inconclusive"]
#: Where a condition stands against its control, with the better direction taken as up.
Standing = Literal["below", "above", "level", "no worse", "open"]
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
    #: One seed: the trend describes these two runs, and tests nothing.
    descriptive: bool = False
    #: For an inconclusive trend, the seeds in all that would settle it.
    seeds_to_settle: int | None = None
    #: The last earlier checkpoint at which it was below the control.
    below_at: int | None = None
    #: Both sides end on one and the same value in every seed, as a share does at 100%.
    saturated: bool = False
    #: The τ that it was judged by. A relative one follows the condition's own baseline.
    tolerance: float = math.nan


def standing(contrast: Contrast, metric: Metric) -> Standing:
    """The first of the words that applies."""
    tolerance = _with_rounding(metric, contrast)
    gain = metric.sign * contrast.difference
    if abs(gain) > tolerance and (contrast.seeds == 1 or contrast.p_adjusted < LEVEL):
        return "above" if gain > 0 else "below"
    if contrast.seeds == 1:
        return "level"
    worst, best = sorted([metric.sign * contrast.low, metric.sign * contrast.high])
    if worst < -tolerance:
        return "open"
    return "level" if best <= tolerance else "no worse"


def verdict(paired: Paired, contrasts: Sequence[Contrast], metric: Metric, power: float) -> Verdict:
    """Judge a pair by its corrected contrasts, which are in the order of their steps."""
    *earlier, last = contrasts
    ending = standing(last, metric)
    # A tested verdict may not rest on a checkpoint that only one seed has.
    evidence = [c for c in earlier if c.seeds > 1 or last.seeds == 1]
    below_at = max((c.step for c in evidence if standing(c, metric) == "below"), default=None)

    trend: Trend = "Inconclusive"
    if ending == "below":
        trend = "Stuck" if _is_stuck(paired, metric, _with_rounding(metric, last)) else "Gap"
    elif below_at is not None and ending != "open":
        trend = "Recover"
    elif ending in ("above", "level"):
        trend = "Ahead" if ending == "above" else "Stable"

    final = {*paired.values[last.step].values(), *paired.control_values[last.step].values()}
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
        descriptive=last.seeds == 1,
        seeds_to_settle=_seeds_to_settle(last, metric, power) if trend == "Inconclusive" else None,
        below_at=below_at,
        tolerance=metric.tolerance,
        saturated=last.seeds > 1 and len(final) == 1,
    )


def _with_rounding(metric: Metric, contrast: Contrast) -> float:
    """The tolerance, widened so that 78.6 - 77.6 is not "more than 1"."""
    return metric.tolerance + ROUNDING * max(abs(contrast.value), abs(contrast.control_value))


def _is_stuck(paired: Paired, metric: Metric, tolerance: float) -> bool:
    first, last = paired.steps[0], paired.steps[-1]
    seeds = paired.values[first].keys() & paired.values[last].keys()

    def gain(curve: Curve) -> float:
        return metric.sign * fmean(curve[last][seed] - curve[first][seed] for seed in seeds)

    return bool(seeds) and gain(paired.values) <= tolerance < gain(paired.control_values)


def _seeds_to_settle(last: Contrast, metric: Metric, power: float) -> int | None:
    question = Question(last.paired_noise, metric.tolerance, last.tests)
    seeds = question.seeds_to_settle(last.difference, power)
    # These seeds did not settle it, even if they were likely to.
    return seeds and max(seeds, last.seeds + 1)
