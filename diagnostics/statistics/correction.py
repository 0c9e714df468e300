"""From an estimate to a finding: allowing for added seeds, for the number of tests, and for stalls.

Contrasts, interactions, best levels and rankings all go through `corrected`. docs/method.md has the
reasons, and perf/error_rates.py measures the rates of false findings.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from diagnostics.effects.config import Stopping
from diagnostics.statistics.estimates import Estimate, Term, deviation, estimate
from diagnostics.statistics.student import LEVEL, t_interval, t_test

#: With more seeds a test knows its own noise well enough, and fewer contrasts gain nothing.
MOST_SEEDS_POOLED, _SMALLEST_POOL = 3, 3
#: A pool is split where one standard error is so many times the next. The data chose those parts,
#: so they get only a share of their levels.
_UNLIKE, _SPLIT_SHARE = 4, 0.5
#: The part of its level that a pooled contrast keeps for a test on its own noise.
_OWN_SHARE = 0.05


@dataclass(frozen=True)
class Hypothesis:
    """That a weighted sum of conditions is 0."""

    terms: Sequence[Term]
    estimate: Estimate
    #: Those of one family are corrected together.
    family: Hashable
    stopping: Stopping
    tolerance: float = 0.0
    #: The largest size that the sum can have, as of two shares.
    reach: float | None = None
    #: The same for those that may share their noise; None for one that may not.
    pool: Hashable = None
    #: The same for those of a pool whose two sides part at the same step.
    parting: Hashable = None


@dataclass(frozen=True)
class Corrected:
    """The interval leaves out 0 just if `p` is under 5%. With no test, all three are NaN."""

    p: float = math.nan
    low: float = math.nan
    high: float = math.nan
    #: The size of its family.
    tests: int = 0
    #: How many contrasts shared their noise, and the standard error of the noisiest; 0 if none did.
    pool: int = 0
    pooled_error: float = math.nan
    #: The stalled or outlying runs without which it would not be found, and so is not.
    hangs_on: str | None = None


def share_of_level(seeds: int, stopping: Stopping, tests: int = 1) -> float:
    """The part of its level that a test may use with so many seeds.

    This is a group-sequential boundary with a look after every seed, for ever. Half of the error
    goes to three seeds, the usual first look. The shares add up to more than 1, since successive
    looks mostly err together, though less so at the small level that each of many `tests` has. The
    constants keep the chance that any look errs under the level.
    """
    if stopping == "fixed":
        return 1.0
    return {2: 0.04, 3: 0.5}.get(seeds, (0.8 + 1.1 / math.sqrt(tests)) / float(seeds**1.5))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, floor)
    return adjusted


def corrected_search(
    p_values: NDArray[np.float64], shares: NDArray[np.float64], seeds: int, stopping: Stopping
) -> NDArray[np.float64]:
    """For thousands of tests on the same seeds, each with its share of the level (Bonferroni)."""
    return np.minimum(p_values / shares / share_of_level(seeds, stopping, len(p_values)), 1)


def corrected(hypotheses: Sequence[Hypothesis]) -> list[Corrected]:
    families: dict[Hashable, list[int]] = {}
    for index, one in enumerate(hypotheses):
        if one.estimate.test != "none":
            families.setdefault(one.family, []).append(index)
    found = [Corrected()] * len(hypotheses)
    for indices in families.values():
        for index, own in zip(indices, _of_family([hypotheses[i] for i in indices]), strict=True):
            found[index] = own
    return found


def _of_family(family: Sequence[Hypothesis]) -> list[Corrected]:
    pools: dict[Hashable, list[Hypothesis]] = {}
    for one in family:
        if one.pool is not None and one.estimate.error:
            pools.setdefault(one.pool, []).append(one)
    found = []
    for one in family:
        own = _pooled(one, pools.get(one.pool, ()))
        # A pool's members share one level, so none may inherit that of another which is found.
        p = own.p * (len(family) if own.pool else 1)
        p /= share_of_level(one.estimate.look, one.stopping, len(family))
        found.append(replace(own, p=min(p, 1.0), tests=len(family)))
    stepped = holm([own.p for own in found])
    return [
        _concluded(one, own if own.pool else replace(own, p=p))
        for one, own, p in zip(family, found, stepped, strict=True)
    ]


def _pooled(one: Hypothesis, pool: Sequence[Hypothesis]) -> Corrected:
    """Its p before the correction for its family.

    Three seeds give a false finding when a contrast happens to look quiet. Several that are each
    tested against the noise of the noisiest therefore err no more often than one test, whatever
    their true noises, and may use all their levels together.
    """
    own = one.estimate

    def p_against(error: float) -> float:
        return float(t_test(own.mean, error, own.safe_freedom))

    may_share = own.error and own.look <= MOST_SEEDS_POOLED
    errors = [(_error_like(own, o.estimate), o.parting) for o in pool] if may_share else []
    errors = [(error, parting) for error, parting in errors if error > 0]
    if len(errors) < _SMALLEST_POOL:
        return Corrected(p_against(own.error))
    least, most = _like(own.error, [error for error, _ in errors])
    alike = [(error, parting) for error, parting in errors if least <= error <= most]
    # Arms that leave their control late are quieter than those that leave it early.
    closest = [error for error, parting in alike if parting == one.parting]
    share = 1 if len(alike) == len(errors) else _SPLIT_SHARE
    ways = [(p_against(most) / (share * len(alike)), len(alike), most)]
    if len(closest) > 1 and any(parting != one.parting for _, parting in errors):
        ways.append((p_against(max(closest)) / len(closest), len(closest), max(closest)))
    p, size, error = min(ways)
    return Corrected(min(p, p_against(own.error) / _OWN_SHARE), pool=size, pooled_error=error)


def _error_like(own: Estimate, other: Estimate) -> float:
    """The other's error on the same seeds, which its further seeds leave as it is; else 0."""
    if other.runs == own.runs and other.sums.keys() == own.sums.keys():
        return other.error
    if own.sums and other.sums.keys() >= own.sums.keys():
        return deviation([other.sums[seed] for seed in own.sums]) / math.sqrt(len(own.sums))
    return 0.0


def _like(error: float, errors: Sequence[float]) -> tuple[float, float]:
    """The least and the most of the errors that no wide gap parts from this one.

    The quietest is never parted from the rest, since one alone can look quiet by chance.
    """
    ordered = sorted(errors)
    gaps = [(a, b) for a, b in pairwise(ordered[1:]) if b > _UNLIKE * a]
    least = max((b for _, b in gaps if b <= error), default=ordered[0])
    return least, min((a for a, _ in gaps if a >= error), default=ordered[-1])


def _concluded(one: Hypothesis, found: Corrected) -> Corrected:
    own, reach = one.estimate, one.reach or math.inf
    if found.p < LEVEL and (runs := _hangs_on(one)):
        found = replace(found, p=1.0, hangs_on=runs)
    level = LEVEL * share_of_level(own.look, one.stopping)
    low, high = map(float, t_interval(own.mean, own.error, own.safe_freedom, level))
    if found.p >= LEVEL:
        low, high = min(low, 0.0), max(high, 0.0)
    return replace(found, low=max(low, -reach), high=min(high, reach))


def _hangs_on(one: Hypothesis) -> str | None:
    """Without its outlying runs it is halved, within the tolerance, or no longer significant."""
    own = one.estimate
    runs = [
        f"{term.condition} seed {seed}"
        for term in one.terms
        for seed in sorted(term.outlying & (own.sums or term.values).keys())
    ]
    if not runs:
        return None
    rest = estimate([term.without_outlying() for term in one.terms], by_seed=own.test == "paired")
    size = math.copysign(1, own.mean) * rest.mean if rest else 0.0
    stands = size >= abs(own.mean) / 2 and not size <= one.tolerance < abs(own.mean)
    # Two seeds cannot be asked for significance.
    if rest and stands and not (rest.look > 2 and rest.p >= LEVEL):
        return None
    return ", ".join(runs)
