"""Paired contrasts: condition minus control, with Student's t and Holm's correction."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from scipy.special import stdtr, stdtrit

from diagnostics.comparison.metrics import Metric
from diagnostics.comparison.pairing import ROUNDING, Paired

LEVEL = 0.05


@dataclass(frozen=True)
class Contrast:
    """With one seed there is no interval and no test, and those fields are NaN."""

    condition: str
    control: str
    metric: str
    step: int
    difference: float
    low: float
    high: float
    p_adjusted: float
    seeds: int
    p: float
    #: The standard deviation of the differences between seeds.
    paired_noise: float
    value: float
    control_value: float
    #: Every seed gave the same difference.
    tied: bool
    #: This is the last checkpoint at which the pair has this metric.
    last: bool
    #: The size of its family under Holm's correction.
    tests: int = 0


def critical_t(seeds: int, level: float = LEVEL) -> float:
    return -float(stdtrit(seeds - 1, level / 2))


def contrast(paired: Paired, step: int, resolution: float, *, last: bool) -> Contrast:
    """The contrast at one step, not yet corrected.

    Equal differences other than zero would make t infinite. In a share of a few matrices or items
    they happen by chance, so their noise is taken to be that of rounding two values to the
    metric's `resolution`.
    """
    values, controls = paired.values[step].values(), paired.control_values[step].values()
    differences = [a - b for a, b in zip(values, controls, strict=True)]
    seeds, mean = len(differences), fmean(differences)
    negligible = ROUNDING * max(map(abs, (*values, *controls)))
    if abs(mean) <= negligible:
        mean = 0.0
    noise = half_width = p = math.nan
    tied = False
    if seeds > 1:
        noise = math.hypot(*(d - mean for d in differences)) / math.sqrt(seeds - 1)
        if tied := noise <= negligible:
            noise = (resolution or abs(mean)) / math.sqrt(6) if mean else 0.0
        error = noise / math.sqrt(seeds)
        half_width = critical_t(seeds) * error
        p = 2 * float(stdtr(seeds - 1, -abs(mean) / error)) if mean else 1.0
    return Contrast(
        condition=paired.condition,
        control=paired.control,
        metric=paired.metric,
        step=step,
        difference=mean,
        low=mean - half_width,
        high=mean + half_width,
        p_adjusted=math.nan,
        seeds=seeds,
        p=p,
        paired_noise=noise,
        value=fmean(values),
        control_value=fmean(controls),
        tied=tied,
        last=last,
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, floor)
    return adjusted


def corrected_contrasts(
    pairs: Iterable[Paired], metrics: Mapping[str, Metric], resolutions: Mapping[str, float]
) -> list[Contrast]:
    """Every contrast, corrected within its family.

    The primary metrics form one family at the last checkpoint and one at all earlier checkpoints.
    Any other metric has those two families to itself.
    """
    contrasts: list[Contrast] = []
    families: dict[tuple[str | None, bool], list[int]] = {}
    for paired in pairs:
        group = None if metrics[paired.metric].primary else paired.metric
        steps = paired.steps
        for step in steps:
            one = contrast(paired, step, resolutions[paired.metric], last=step == steps[-1])
            if one.seeds > 1:
                families.setdefault((group, one.last), []).append(len(contrasts))
            contrasts.append(one)
    for family in families.values():
        for index, p in zip(family, holm([contrasts[i].p for i in family]), strict=True):
            contrasts[index] = replace(contrasts[index], p_adjusted=p, tests=len(family))
    return contrasts
