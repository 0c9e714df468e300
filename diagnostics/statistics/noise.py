"""How much a metric moves without any intervention, and how much the conditions move it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from diagnostics.statistics.estimates import deviation
from diagnostics.statistics.pairing import Curve, trained_steps


@dataclass(frozen=True)
class Noise:
    """What cannot be estimated, such as the noise between seeds from one seed, is NaN."""

    control: str
    metric: str
    #: The standard deviation between seeds at the last checkpoint, pooled over the conditions.
    seed_noise: float
    #: The standard deviation within a run of the control, over the second half of training.
    checkpoint_noise: float
    #: The range of the conditions' means at the last checkpoint.
    signal: float
    #: The signal over the noise between seeds; with one seed, over that between checkpoints.
    signal_to_noise: float


def noise_of(
    metric: str, by_condition: Mapping[str, Curve], control: str, conditions: Sequence[str]
) -> Noise:
    """The noise of a metric among a baseline and the conditions that descend from it."""
    curve = by_condition[control]
    steps = trained_steps(curve)
    finals = [
        list(by_condition[name][steps[-1]].values())
        for name in conditions
        if steps[-1] in by_condition.get(name, {})
    ]
    late = [curve[step] for step in steps if step >= steps[-1] / 2]
    runs = [[cell[seed] for cell in late if seed in cell] for seed in curve[steps[-1]]]
    seed_noise, checkpoint_noise = pooled_deviation(finals), pooled_deviation(runs)
    signal = float(np.ptp([np.mean(values) for values in finals])) if len(finals) > 1 else math.nan
    noise = checkpoint_noise if math.isnan(seed_noise) else seed_noise
    ratio = signal / noise if noise > 0 else math.nan
    return Noise(control, metric, seed_noise, checkpoint_noise, signal, ratio)


def pooled_deviation(groups: Iterable[Sequence[float]]) -> float:
    """The standard deviation within groups, each weighted by its degrees of freedom."""
    roots, freedom = [], 0
    for group in groups:
        if len(group) > 1:
            # Taking off one value makes the variance of equal values exactly 0.
            roots.append(deviation([v - group[0] for v in group]) * math.sqrt(len(group) - 1))
            freedom += len(group) - 1
    return math.hypot(*roots) / math.sqrt(freedom) if freedom else math.nan
