"""A weighted sum of conditions' means: +1 −1 is an effect, and +1 −1 −1 +1 an interaction."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from diagnostics.statistics.pairing import ROUNDING, Curve, resolution
from diagnostics.statistics.student import LEVEL, t_interval, t_test

#: `prediction`: a side with one run is declared to be as noisy as the side with several.
Test = Literal["paired", "welch", "prediction", "none"]


@dataclass(frozen=True)
class Term:
    """A condition at one step, and its weight."""

    weight: float
    condition: str
    curve: Curve
    step: int
    #: The seeds of its runs that stalled or lie far from the others.
    outlying: frozenset[int] = frozenset()

    @property
    def values(self) -> dict[int, float]:
        return self.curve.get(self.step, {})

    def without_outlying(self) -> "Term":
        kept = {seed: value for seed, value in self.values.items() if seed not in self.outlying}
        return Term(self.weight, self.condition, self.curve | {self.step: kept}, self.step)


@dataclass(frozen=True)
class Estimate:
    """From these runs alone. With no test there is no error, interval or p, and those are NaN."""

    mean: float
    #: Of each term; if they are paired, the seeds that all have.
    runs: tuple[int, ...]
    test: Test = "none"
    #: The standard deviation of the sum over one run of each term.
    noise: float = math.nan
    error: float = math.nan
    freedom: float = math.nan
    #: The degrees of freedom that hold however unequal the terms' noises are.
    safe_freedom: float = math.nan
    #: The seeds showed no noise.
    tied: bool = False
    #: By seed, if the runs are paired.
    sums: Mapping[int, float] = field(default_factory=dict)

    @property
    def seeds(self) -> int:
        return self.runs[0]

    @property
    def look(self) -> int:
        """The seeds that the stopping rule goes by. They grow when either side does."""
        return math.ceil(fmean(self.runs))

    @property
    def p(self) -> float:
        if self.test == "none":
            return math.nan
        return float(t_test(self.mean, self.error, self.freedom))

    def interval(self, reach: float | None = None) -> tuple[float, float]:
        """At 95%. `reach` is the largest size that the sum can have, as of two shares."""
        if self.test == "none":
            return math.nan, math.nan
        low, high = map(float, t_interval(self.mean, self.error, self.freedom, LEVEL))
        return max(low, -(reach or math.inf)), min(high, reach or math.inf)


def estimate(terms: Sequence[Term], *, by_seed: bool, equal_noise: bool = False) -> Estimate | None:
    """None if a term has no value, or runs are paired `by_seed` and share none."""
    seeds = sorted(set.intersection(*(set(term.values) for term in terms))) if by_seed else []
    if not (seeds if by_seed else all(term.values for term in terms)):
        return None
    negligible = ROUNDING * max(abs(value) for term in terms for value in term.values.values())
    own = _paired(terms, seeds) if by_seed else _independent(terms, equal_noise)
    if abs(own.mean) <= negligible:
        own = replace(own, mean=0.0)
    return _tied(own, terms) if own.noise <= negligible else own


def _paired(terms: Sequence[Term], seeds: Sequence[int]) -> Estimate:
    sums = {seed: math.fsum(term.weight * term.values[seed] for term in terms) for seed in seeds}
    mean, runs, freedom = fmean(sums.values()), (len(seeds),) * len(terms), len(seeds) - 1
    if not freedom:
        return Estimate(mean, runs)
    noise = deviation(sums.values())
    error = noise / math.sqrt(len(seeds))
    return Estimate(mean, runs, "paired", noise, error, freedom, freedom, sums=sums)


def _independent(terms: Sequence[Term], equal_noise: bool) -> Estimate:
    """Welch and Satterthwaite's test. One run shows no noise, unless it is that of the others."""
    mean = math.fsum(term.weight * fmean(term.values.values()) for term in terms)
    runs = tuple(len(term.values) for term in terms)
    several = [term for term in terms if len(term.values) > 1]
    if not several or (1 in runs and not equal_noise):
        return Estimate(mean, runs)
    lone = math.fsum(term.weight**2 for term in terms if len(term.values) == 1) / len(several)
    noises, errors, freedoms = [], [], []
    for term in several:
        count, spread = len(term.values), deviation(term.values.values())
        noises.append(spread * math.sqrt(term.weight**2 + lone))
        errors.append(spread * math.sqrt(term.weight**2 / count + lone))
        freedoms.append(count - 1)
    error, fewest = math.hypot(*errors), float(min(freedoms))
    freedom = fewest
    # Two noisy runs that happen to agree would be given the degrees of freedom of the other side.
    if error and (fewest > 1 or equal_noise):
        freedom = 1 / sum((e / error) ** 4 / f for e, f in zip(errors, freedoms, strict=True))
    test: Test = "prediction" if lone else "welch"
    safe = freedom if equal_noise else fewest
    return Estimate(mean, runs, test, math.hypot(*noises), error, freedom, safe)


def _tied(own: Estimate, terms: Sequence[Term]) -> Estimate:
    """No noise would make t infinite, and in a share of a few matrices or items that happens.

    Each run is then given the noise of rounding to the grain of these conditions' own values.
    """
    grain = resolution([term.curve for term in terms]) or abs(own.mean)
    parts = [term.weight * bool(own.mean) * grain / math.sqrt(12) for term in terms]
    error = math.hypot(*(p / math.sqrt(runs) for p, runs in zip(parts, own.runs, strict=True)))
    return replace(own, noise=math.hypot(*parts), error=error, tied=True)


def deviation(values: Collection[float]) -> float:
    """The sample's standard deviation, also of values whose squares are too small for a float."""
    mean = fmean(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)
