"""Runs that blew up and stayed finite, which would bend the curve that all conditions share.

Each run is set against a median regression on its size and its condition, which a few such runs
do not move. To be left out, it must also contradict its own condition: another seed, or its other
sizes. A condition that merely differs from the others does neither.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats
from scipy.optimize import linprog

from diagnostics.forecast.scales import Array, Scale

Indices = NDArray[np.intp]

#: A run is out by this many robust deviations at the least, and by more where few values show them.
_DEVIATIONS, _CHANCE = 8.0, 0.002
#: And by this much on the working scale: 2% of a loss, or 5 points of an accuracy near a half.
_LEAST, _LEAST_OF_A_LOSS = 0.2, 0.02
#: This many times as much is out however few they are.
_BEYOND_DOUBT = 20
#: What the regression pays for a run above it, a run below it, and a size off the common plane.
#: So of two runs that disagree the worse is out, and it takes two conditions to move a size.
_ABOVE, _BELOW, _OFF_THE_PLANE = 0.45, 0.55, 0.7


def outliers(runs: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    """Those of one metric's runs that are out: `expected`, and whether `seeds_disagree`."""
    values = scale.forward(runs["value"].to_numpy(float))
    condition, _ = pd.factorize(runs["condition"])
    sizes = np.log(runs[["params", "tokens"]].to_numpy(float))
    points, point = np.unique(sizes, axis=0, return_inverse=True)
    cell = condition * len(points) + point
    expected = _median_regression(values, condition, point, cell, sizes - sizes.mean(axis=0))
    misses = values - expected
    steps = pd.Series(values).groupby(cell).diff().abs().to_numpy()
    of_loss = scale.kind in ("loss", "perplexity")
    least = _LEAST_OF_A_LOSS if of_loss else _LEAST

    def against_seeds(run: int) -> bool:
        seeds = np.flatnonzero(cell == cell[run])
        apart = abs(values[run] - values[seeds[np.abs(misses[seeds]).argmin()]])
        # An accuracy may leave chance on one seed before the others.
        is_suspect = misses[run] > 0 or scale.kind != "accuracy"
        return is_suspect and apart > _bound(steps[cell != cell[run]] / np.sqrt(2), least)

    def against_ladder(run: int) -> bool:
        own, others = condition == condition[run], cell != cell[run]
        smaller = own & others & (sizes <= sizes[run]).all(axis=1)
        larger = own & others & (sizes >= sizes[run]).all(axis=1)
        # At either end of the ladder a curve may bend away from the others in earnest.
        if of_loss and abs(misses[run]) > _BEYOND_DOUBT * least:
            is_break = True
        elif misses[run] < 0:  # too good, as after a leak
            is_back = smaller.any() and (np.abs(misses[larger]) < least).any()
            is_break = of_loss and (is_back or (values[larger] > values[run] + least).any())
        elif not smaller.any():
            is_break = misses[run] > np.ptp(expected[own])
        else:
            best = pd.Series(values[smaller]).groupby(cell[smaller]).median().min()
            is_break = (misses[larger] < least).any() or values[run] > best + least
        usual = np.median(np.abs(misses[own & others])) if (own & others).any() else np.inf
        bound = max(_bound(misses[others], least), _DEVIATIONS * usual)
        return bool(is_break and abs(misses[run]) > bound)

    suspects = np.flatnonzero(np.abs(misses) > least).tolist()
    out = [run for run in suspects if against_seeds(run) or against_ladder(run)]
    disagree = np.array([against_seeds(run) for run in out], np.bool_)
    found = {"expected": scale.back(expected[out]), "seeds_disagree": disagree}
    return pd.DataFrame(found, runs.index[out])


def _bound(deviations: Array, least: float) -> float:
    """Zeros are left out, as the regression passes through some runs exactly."""
    sizes = np.abs(deviations[np.abs(deviations) > 1e-9])
    if not len(sizes):
        return least
    deviation = 1.4826 * np.median(sizes)  # of a normal distribution with this median
    bound = deviation * max(_DEVIATIONS, stats.t.isf(_CHANCE, len(sizes)))
    return float(np.clip(bound, least, _BEYOND_DOUBT * least))


def _median_regression(
    values: Array, condition: Indices, point: Indices, cell: Indices, sizes: Array
) -> Array:
    """A level for each condition, a plane that does not worsen with size, and each point's offset.

    The seeds of one condition at one point share one vote.
    """
    count = len(values)
    levels, offsets = (
        sparse.csr_array((np.ones(count), (np.arange(count), of))) for of in (condition, point)
    )
    design = sparse.hstack([levels, sparse.csr_array(-sizes), offsets, -offsets], format="csr")
    votes, free = 1 / np.bincount(cell)[cell], levels.shape[1]
    prices = [np.zeros(free + 2), np.full(2 * offsets.shape[1], _OFF_THE_PLANE)]
    cost = np.concatenate([*prices, _ABOVE * votes, _BELOW * votes])
    bounds = [(None, None)] * free + [(0, None)] * (len(cost) - free)
    whole = sparse.hstack([design, sparse.eye_array(count), -sparse.eye_array(count)])
    fit = linprog(cost, A_eq=whole, b_eq=values, bounds=bounds)
    return np.asarray(design @ fit.x[: design.shape[1]])
