"""A gain over steps: its intervals, and how long it takes to halve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diagnostics.statistics.student import LEVEL, t_interval, t_test

Floats = NDArray[np.float64]
#: Independent samples whose means add up to a gain. Each has a row a unit, and a column a step.
Samples = Sequence[Floats]


@dataclass(frozen=True)
class Band:
    """A mean at each step, its interval, and its p against 0. One unit gives NaN for those."""

    mean: Floats
    low: Floats
    high: Floats
    p: Floats

    def at(self, column: int) -> tuple[float, float, float]:
        return float(self.mean[column]), float(self.low[column]), float(self.high[column])


def band(samples: Samples, level: float = LEVEL) -> Band:
    """Student's interval for one sample, and Welch's for several."""
    mean = np.sum([sample.mean(axis=0) for sample in samples], axis=0)
    sizes = np.array([[len(sample)] for sample in samples])
    if sizes.min() < 2:
        return Band(mean, *np.full((3, len(mean)), np.nan))
    parts = np.array([sample.var(axis=0, ddof=1) for sample in samples]) / sizes
    error = np.sqrt(parts.sum(axis=0))
    # Before its window a run is its control, and no unit differs from another.
    parts[:, error == 0] = 1
    freedom = parts.sum(axis=0) ** 2 / (parts**2 / (sizes - 1)).sum(axis=0)
    numbers = (*t_interval(mean, error, freedom, level), t_test(mean, error, freedom))
    return Band(mean, *map(np.asarray, numbers))


def half_life(samples: Samples, steps: Floats, level: float = LEVEL) -> tuple[float, float, float]:
    """The steps until the mean gain first falls to half of its first value, and an interval.

    No shape is assumed, apart from straight lines between the steps. The interval spans all
    times at which a paired test cannot tell the gain from that half, as in Fieller's method.
    What lies beyond the last step is infinite.
    """
    excess = band([sample - sample[:, :1] / 2 for sample in samples], level)
    since = steps - steps[0]
    middle = _crossing(since, excess.mean, _first(excess.mean <= 0))
    if np.isnan(excess.low).any():
        return middle, math.nan, math.nan
    low = _crossing(since, excess.low, _first(excess.low <= 0))
    high = _crossing(since, excess.high, len(since) - _first(excess.high[::-1] > 0))
    return middle, low, high


def _first(flags: NDArray[np.bool_]) -> int:
    return int(flags.argmax()) if flags.any() else len(flags)


def _crossing(times: Floats, values: Floats, after: int) -> float:
    """Where the line to the value at `after` comes down through 0."""
    if not 0 < after < len(times):
        return math.inf if after else 0.0
    above, below = values[after - 1 : after + 1]
    return float(times[after - 1] + (times[after] - times[after - 1]) * above / (above - below))
