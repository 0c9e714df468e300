"""What a study could have detected, and how many seeds it needs.

All of it is the power of the rules that the verdicts use, where a difference has to be both
significant and larger than the tolerance. With no tolerance that is the t test's power.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import scipy  # its parts load when they are used, which spares `shadows inspect` their import
from numpy.typing import NDArray

from diagnostics.effects.config import Stopping
from diagnostics.effects.contrasts import Contrast
from diagnostics.runs.metrics import Metric
from diagnostics.statistics.correction import MOST_SEEDS_POOLED, share_of_level
from diagnostics.statistics.student import LEVEL, critical_t

MOST_SEEDS = 2**20


@dataclass(frozen=True)
class PowerAnalysis:
    """The chances of each standing, given this noise and this many tests."""

    #: The standard deviation of the difference between a run and its control's; above 0.
    noise: float
    tolerance: float
    #: Holm's first and strictest step divides the level by this.
    tests: int = 1
    #: How many contrasts, each as noisy as this one, share their noise while seeds are few.
    pool: int = 1
    stopping: Stopping = "fixed"

    @classmethod
    def of(cls, last: Contrast, metric: Metric, stopping: Stopping) -> "PowerAnalysis | None":
        """For as many seeds on each side. None without noise to go by."""
        if not last.paired_noise > 0:
            return None
        return cls(last.paired_noise, metric.tolerance, last.tests, last.pool or 1, stopping)

    def chance_of_detection(self, effect: float, seeds: int) -> float:
        """The chance of the standing `below` or `above`, if the true difference is `effect`."""
        return self._chance((abs(effect) - self.tolerance) / self._error(seeds), seeds)

    def chance_of_level(self, effect: float, seeds: int) -> float:
        """The chance that the interval lies within the tolerance."""
        error = self._error(seeds)
        room = np.maximum(self.tolerance - error * self._half_widths(seeds, corrected=False), 0)
        with np.errstate(over="ignore"):
            return float(
                np.mean(
                    scipy.special.ndtr((room - effect) / error)
                    - scipy.special.ndtr((-room - effect) / error)
                )
            )

    def detectable_effect(self, seeds: int, power: float) -> float:
        """The smallest true difference that these seeds detect with this power."""
        certain = float(self._half_widths(seeds, corrected=True).max()) + 8
        excess = scipy.optimize.brentq(lambda x: self._chance(x, seeds) - power, 0, certain)
        return self.tolerance + float(excess) * self._error(seeds)

    def seeds_to_detect(self, effect: float, power: float, least: int = 2) -> int | None:
        """None if no number would do, as for an effect within the tolerance."""
        if abs(effect) <= self.tolerance:
            return None
        return _fewest_seeds(lambda seeds: self.chance_of_detection(effect, seeds) >= power, least)

    def seeds_to_settle(self, difference: float, power: float, least: int = 2) -> int | None:
        """The seeds that would decide, if the true difference is the one that was seen."""
        if abs(difference) >= self.tolerance:
            return self.seeds_to_detect(difference, power, least)
        return _fewest_seeds(lambda seeds: self.chance_of_level(difference, seeds) >= power, least)

    def _error(self, seeds: int) -> float:
        return self.noise / math.sqrt(seeds)

    def _chance(self, excess: float, seeds: int) -> float:
        """Of an effect so many errors beyond the tolerance, which may dwarf the error."""
        tolerance = self.tolerance / self._error(seeds)
        bar = np.maximum(self._half_widths(seeds, corrected=True) - tolerance, 0)
        return float(
            np.mean(
                scipy.special.ndtr(excess - bar) + scipy.special.ndtr(-excess - 2 * tolerance - bar)
            )
        )

    def _half_widths(self, seeds: int, *, corrected: bool) -> NDArray[np.float64]:
        """Equally likely half widths of an interval, in true standard errors."""
        pool = self.pool if corrected and seeds <= MOST_SEEDS_POOLED else 1
        tests = self.tests if corrected else 1
        level = LEVEL * share_of_level(seeds, self.stopping, tests) * pool / tests
        return np.asarray(critical_t(seeds - 1, level) * _sample_spreads(seeds - 1, pool))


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


def power_of(last: Contrast, metric: Metric, power: float, stopping: Stopping) -> Power:
    effect = metric.effect or 2 * metric.tolerance or None
    detectable = needed = None
    if analysis := PowerAnalysis.of(last, metric, stopping):
        needed = analysis.seeds_to_detect(effect, power) if effect else None
        seeds = max(2, min(last.seeds, last.control_seeds))
        # Sides of different sizes have the error of so many seeds with another noise.
        analysis = replace(analysis, noise=last.standard_error * math.sqrt(seeds))
        detectable = analysis.detectable_effect(seeds, power)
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
def _sample_spreads(freedom: float, pool: int) -> NDArray[np.float64]:
    """Equally likely values of the largest of `pool` standard deviations, over the true one."""
    below = ((np.arange(512) + 0.5) / 512) ** (1 / pool)
    return np.asarray(np.sqrt(scipy.special.chdtri(freedom, 1 - below) / freedom))


def _fewest_seeds(enough: Callable[[int], bool], least: int) -> int | None:
    # Power can fall from three seeds to four, which have less of the level and pool no noise.
    for seeds in range(least, MOST_SEEDS_POOLED + 1):
        if enough(seeds):
            return seeds
    low = high = max(least, MOST_SEEDS_POOLED + 1)
    while not enough(high):
        if high >= MOST_SEEDS:
            return None
        low, high = high + 1, 2 * high
    return bisect_left(range(high), True, lo=low, key=enough)
