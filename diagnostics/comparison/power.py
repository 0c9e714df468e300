"""What a study could have detected, and how many seeds a question needs.

All of it is the power of the rules that the verdicts use, where a difference has to be both
significant and larger than the tolerance. With no tolerance that is the paired t test's power.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import chdtri, ndtr

from diagnostics.comparison.contrasts import LEVEL, Contrast, critical_t
from diagnostics.comparison.metrics import Metric

MOST_SEEDS = 2**20
_QUANTILES = (np.arange(512) + 0.5) / 512


@dataclass(frozen=True)
class Question:
    """Is a difference beyond the tolerance, given this noise and this many tests?"""

    #: The standard deviation of the paired differences; above 0.
    noise: float
    tolerance: float
    #: Holm's first and strictest step divides the level by this.
    tests: int = 1

    def chance_of_detection(self, effect: float, seeds: int) -> float:
        """The chance of the verdict `below` or `above`, if the true difference is `effect`."""
        error = self.noise / math.sqrt(seeds)
        needed = critical_t(seeds, LEVEL / self.tests) * error * _sample_spreads(seeds)
        bar = np.maximum(needed, self.tolerance)
        return float(np.mean(ndtr((effect - bar) / error) + ndtr((-effect - bar) / error)))

    def chance_of_level(self, effect: float, seeds: int) -> float:
        """The chance that the interval lies within the tolerance."""
        error = self.noise / math.sqrt(seeds)
        room = np.maximum(self.tolerance - critical_t(seeds) * error * _sample_spreads(seeds), 0)
        return float(np.mean(ndtr((room - effect) / error) - ndtr((-room - effect) / error)))

    def detectable_effect(self, seeds: int, power: float) -> float:
        """The smallest true difference that these seeds detect with this power."""
        error = self.noise / math.sqrt(seeds)
        certain = self.tolerance + (critical_t(seeds, LEVEL / self.tests) + 2) * 4 * error
        share = brentq(lambda x: self.chance_of_detection(x * certain, seeds) - power, 0, 1)
        return float(share) * certain

    def seeds_to_detect(self, effect: float, power: float) -> int | None:
        """None if no number would do, as for an effect within the tolerance."""
        if abs(effect) <= self.tolerance:
            return None
        return _fewest_seeds(lambda seeds: self.chance_of_detection(effect, seeds) >= power)

    def seeds_to_settle(self, difference: float, power: float) -> int | None:
        """The seeds that would decide, if the true difference is the one that was seen."""
        if abs(difference) >= self.tolerance:
            return self.seeds_to_detect(difference, power)
        return _fewest_seeds(lambda seeds: self.chance_of_level(difference, seeds) >= power)


@dataclass(frozen=True)
class Power:
    """The reach of one contrast at the last checkpoint. Unknown without noise to go by."""

    condition: str
    control: str
    metric: str
    seeds: int
    paired_noise: float
    tolerance: float
    power: float
    detectable_effect: float | None
    effect: float | None
    seeds_needed: int | None


def power_of(last: Contrast, metric: Metric, power: float) -> Power:
    effect = metric.effect or 2 * metric.tolerance or None
    detectable = needed = None
    if last.paired_noise > 0:
        question = Question(last.paired_noise, metric.tolerance, last.tests)
        detectable = question.detectable_effect(last.seeds, power)
        needed = question.seeds_to_detect(effect, power) if effect else None
    return Power(
        condition=last.condition,
        control=last.control,
        metric=last.metric,
        seeds=last.seeds,
        paired_noise=last.paired_noise,
        tolerance=metric.tolerance,
        power=power,
        detectable_effect=detectable,
        effect=effect,
        seeds_needed=needed,
    )


@lru_cache(maxsize=4096)
def _sample_spreads(seeds: int) -> NDArray[np.float64]:
    """Equally likely values of the sample's standard deviation over the true one."""
    return np.asarray(np.sqrt(chdtri(seeds - 1, _QUANTILES) / (seeds - 1)))


def _fewest_seeds(enough: Callable[[int], bool]) -> int | None:
    high = 2
    while not enough(high):
        if high >= MOST_SEEDS:
            return None
        high *= 2
    return bisect_left(range(high), True, lo=high // 2 + 1, key=enough)
