"""Runs that stalled, or that lie far from the other runs of their condition."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

from diagnostics.runs.metrics import HELD_OUT, Metric, domain_of, is_loss
from diagnostics.statistics.noise import pooled_deviation
from diagnostics.statistics.pairing import ROUNDING, Curves
from diagnostics.statistics.student import t_test

#: By condition, and then by seed.
Runs = Mapping[str, Mapping[int, float]]

#: The chance of a false alarm in one test.
_LEVEL = 0.01
#: A run is not named for less than this share of a loss, or so many tolerances of another score.
OF_A_LOSS, _TOLERANCES = 0.01, 3
#: So many runs show their own noise, and borrow none from other conditions.
_ENOUGH = 8


@dataclass(frozen=True)
class Outlier:
    """A row of outliers.csv."""

    condition: str
    seed: int
    metric: str
    step: int
    value: float
    #: The mean of the condition's runs that are not named.
    typical: float
    #: A run that `stalled` ends with a worse loss.
    kind: Literal["stalled", "outlying"]


def outlying_runs(
    runs: Runs, *, smallest: float | None = None, sign: int = -1, level: float = _LEVEL
) -> set[tuple[str, int]]:
    """The conditions and seeds of the runs whose last, finite values lie far from their fellows'.

    By default the values are losses, of which 1% is the `smallest` distance that counts. `sign` is
    +1 if higher is better: of two runs that disagree, the worse is named.
    """
    values = [value for own in runs.values() for value in own.values()]
    unit = max(map(abs, values), default=0.0)
    if not unit:
        return set()
    smallest = OF_A_LOSS * abs(median(values)) if smallest is None else smallest
    scaled = {
        name: {seed: sign * value / unit for seed, value in own.items()}
        for name, own in runs.items()
        if len(own) > 1
    }
    large = [name for name, own in scaled.items() if len(own) >= _ENOUGH]
    found = set()
    if len(large) < len(scaled):
        found = {run for run in _extreme(scaled, smallest / unit, level) if run[0] not in large}
    for name in large:
        found |= set(_extreme({name: scaled[name]}, smallest / unit, level))
    return found


def _extreme(runs: Runs, smallest: float, level: float) -> list[tuple[str, int]]:
    """Rosner's generalised ESD test on noise pooled over conditions. Higher is better.

    The farthest run is set aside again and again, and the last that is significant takes all before
    it along. So several stalled runs do not hide each other.
    """
    kept = {name: dict(own) for name, own in runs.items()}
    freedom = sum(len(own) - 1 for own in kept.values())
    aside: list[tuple[str, int]] = []
    count = 0
    for _ in range(freedom // 2):
        far = [(*_farthest(own), name) for name, own in kept.items() if len(own) > 1]
        far = [one for one in far if one[0] > smallest]
        if not far:
            break
        distance, seed, name = max(far)
        del kept[name][seed]
        aside.append((name, seed))
        noise = pooled_deviation([list(own.values()) for own in kept.values()])
        error = noise * math.sqrt(1 + 1 / len(kept[name]))
        chances = 1 + sum(map(len, kept.values()))
        # Runs that tie, as coarse shares do, are no measure of noise.
        is_noisy = noise > ROUNDING * max(map(abs, kept[name].values()))
        if is_noisy and chances * t_test(distance, error, freedom - len(aside)) < level:
            count = len(aside)
    return aside[:count]


def _farthest(values: Mapping[int, float]) -> tuple[float, int]:
    """Its distance from the mean of the others, and its seed."""
    worst, *_, best = sorted(values, key=values.__getitem__)
    mean, count = fmean(values.values()), len(values)
    seed = best if count > 2 and values[best] - mean > mean - values[worst] else worst
    return abs(values[seed] - mean) * count / (count - 1), seed


def outliers(
    curves: Curves, metrics: Mapping[str, Metric], conditions: list[str]
) -> Iterator[Outlier]:
    """Among a baseline and its conditions, at the baseline's last checkpoint."""
    baseline = conditions[0]
    watched = _watched([metric for metric in metrics.values() if baseline in curves[metric.name]])
    for metric in watched:
        own, of_loss = curves[metric.name], is_loss(metric.name)
        step = max(own[baseline])
        runs = {name: own[name][step] for name in conditions if step in own.get(name, {})}
        smallest = _TOLERANCES * metric.tolerance
        if of_loss:  # of one near 0, a hundredth is nothing
            typical = median(value for own in runs.values() for value in own.values())
            smallest = max(OF_A_LOSS * abs(typical), metric.tolerance)
        level = _LEVEL if metric is watched[0] else _LEVEL / (len(watched) - 1)
        found = outlying_runs(runs, smallest=smallest, sign=metric.sign, level=level)
        for name, seed in sorted(found, key=lambda run: (conditions.index(run[0]), run[1])):
            typical = fmean(v for other, v in runs[name].items() if (name, other) not in found)
            value = runs[name][seed]
            stalled = of_loss and metric.sign * (value - typical) < 0
            yield Outlier(
                name, seed, metric.name, step, value, typical, "stalled" if stalled else "outlying"
            )


def _watched(metrics: list[Metric]) -> list[Metric]:
    """The primary scores, and a loss even if none is primary: that is where a stall shows."""
    scores = [metric for metric in metrics if metric.direction and not metric.spectral]
    losses = [one for one in scores if is_loss(one.name) and not domain_of(one.name)]
    chosen = [one for one in losses if one.primary or one.name == HELD_OUT] or losses
    chosen.sort(key=lambda one: one.name != HELD_OUT)
    return chosen + [one for one in scores if one.primary and one.tolerance and one not in losses]
