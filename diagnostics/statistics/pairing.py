"""Pair each measurement of a condition with its control's, by seed and step."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

#: One metric of one condition: the value by step, then by seed.
Curve = dict[int, dict[int, float]]
#: Every curve, by metric and then by condition.
Curves = dict[str, dict[str, Curve]]
#: Each condition's control; None for one that has none.
Controls = Mapping[str, str | None]

COLUMNS = ["condition", "seed", "step", "metric", "value"]

#: Differences this small, as a share of the values, come from floating-point arithmetic.
ROUNDING = 1e-11


@dataclass(frozen=True)
class Paired:
    """A condition's and its control's curve of one metric, cut to the cells that both have."""

    condition: str
    control: str
    metric: str
    values: Curve
    control_values: Curve
    #: If not, the runs are independent, and each side keeps all its seeds at the shared steps.
    by_seed: bool = True

    @property
    def steps(self) -> list[int]:
        return list(self.values)


@dataclass(frozen=True)
class Missing:
    """A measurement that `lacking` does not have, though the other side of its pair does."""

    condition: str
    control: str
    lacking: str
    metric: str
    seed: int
    step: int


def curves_of(measurements: pd.DataFrame) -> Curves:
    curves: Curves = {}
    columns = (measurements[name].tolist() for name in COLUMNS)
    for condition, seed, step, metric, value in zip(*columns, strict=True):
        curves.setdefault(metric, {}).setdefault(condition, {}).setdefault(step, {})[seed] = value
    return curves


def trained_steps(*curves: Curve) -> list[int]:
    """The steps of any of the curves, without step 0, unless a table has nothing else."""
    steps = sorted({step for curve in curves for step in curve})
    return [step for step in steps if step != 0] or steps


def pair(
    curves: Curves, metric: str, condition: str, control: str, *, by_seed: bool = True
) -> Paired:
    ours, theirs = curves[metric].get(condition, {}), curves[metric].get(control, {})
    values: Curve = {}
    control_values: Curve = {}
    for step in trained_steps(ours, theirs):
        here, there = ours.get(step, {}), theirs.get(step, {})
        shared = here.keys() & there.keys()
        if shared if by_seed else here and there:
            values[step] = {seed: here[seed] for seed in sorted(shared if by_seed else here)}
            control_values[step] = {s: there[s] for s in sorted(shared if by_seed else there)}
    return Paired(condition, control, metric, values, control_values, by_seed)


def unmatched(curves: Curves, paired: Paired) -> Iterator[Missing]:
    names = (paired.condition, paired.control)
    sides = [curves[paired.metric].get(name, {}) for name in names]
    for step in trained_steps(*sides):
        for name, own, other in zip(names, sides, reversed(sides), strict=True):
            seeds = set(other.get(step, {}))
            if seeds and own and not paired.by_seed:
                seeds = {seed for cell in own.values() for seed in cell}
            for seed in sorted(seeds - own.get(step, {}).keys()):
                yield Missing(*names, name, paired.metric, seed, step)


def resolution(curves: Iterable[Curve]) -> float:
    """The smallest gap between two values of these curves: for a count or a share, its grain."""
    values = sorted({value for curve in curves for c in curve.values() for value in c.values()})
    noise = ROUNDING * max(abs(values[0]), abs(values[-1]))
    return min((b - a for a, b in pairwise(values) if b - a > noise), default=0.0)


def lineage(condition: str, controls: Controls) -> list[str]:
    """A condition, its control, that one's control, and so on."""
    control = controls[condition]
    return [condition, *(lineage(control, controls) if control else ())]


def baseline_of(condition: str, controls: Controls) -> str:
    return lineage(condition, controls)[-1]


def families(controls: Controls) -> dict[str, list[str]]:
    """Each baseline, with itself and then all that descend from it. They share their steps."""
    members: dict[str, list[str]] = {}
    for condition in controls:
        baseline = baseline_of(condition, controls)
        family = members.setdefault(baseline, [baseline])
        if condition != baseline:
            family.append(condition)
    return members
