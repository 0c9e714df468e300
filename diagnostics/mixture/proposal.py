"""The mixture that a fitted surface likes best, and what each domain does to each score."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import rel_entr

from diagnostics.mixture.models import Array, Predictor
from shadows_core.shares import capped

_STARTS = 6
#: The share of the mixture that `effects` gives to a domain.
STEP = 0.1


def propose(objective: Predictor, runs: Array, natural: Array, caps: Array, price: float) -> Array:
    """Minimise `objective + price·KL(weights ‖ natural)` with no weight above its cap.

    The best of the `runs` are the starts.
    """
    if not np.ptp(fitted := objective(runs)):
        return capped(natural, caps)
    unit = float(fitted.std())  # the optimiser's tolerance is absolute
    anchor = np.maximum(natural, 1e-9)

    def cost(rows: Array) -> Array:
        rows = np.maximum(rows, 0)
        return np.asarray((objective(rows) + price * rel_entr(rows, anchor).sum(axis=1)) / unit)

    def with_slope(weights: Array) -> tuple[float, Array]:
        values = cost(np.vstack([weights, weights + 1e-7 * np.eye(len(weights))]))
        return values[0], (values[1:] - values[0]) / 1e-7

    starts = [capped(row, caps) for row in (natural, *runs[np.argsort(cost(runs))[:_STARTS]])]
    whole = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like}
    bounds = [(0, cap) for cap in caps]
    ends = [
        minimize(with_slope, start, jac=True, bounds=bounds, constraints=whole, tol=1e-9).x
        for start in starts
    ]
    found = np.array([*starts, *(capped(end, caps) for end in ends if np.isfinite(end).all())])
    return np.asarray(found[cost(found).argmin()])


def effects(scores: Predictor, runs: Array) -> Array:
    """By domain and score: the change when a domain takes `STEP` of the mixture from all.

    It is the mean over the runs' mixtures.
    """
    before = scores(runs).mean(axis=0)
    moved = ((1 - STEP) * runs + STEP * domain for domain in np.eye(runs.shape[1]))
    return np.array([scores(rows).mean(axis=0) - before for rows in moved])
