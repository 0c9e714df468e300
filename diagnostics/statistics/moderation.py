"""Moderated t tests, for many sums that each have few seeds (Smyth 2004, with a trend).

A variance from three seeds is so uncertain that a corrected t test finds nothing. Sums of a like
size have a like noise, so each borrows degrees of freedom from the others.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import digamma, polygamma

Floats = NDArray[np.float64]

#: The most degrees of freedom that a sum borrows. The few broad sums of a small group also have
#: noise in common, such as a run's luck with rare words, which the many narrow ones do not show.
_MOST_BORROWED, _MOST_BORROWED_BY_FEW, _FEW = 8.0, 3.0, 30


def moderated(sums: Floats, covariates: Floats, groups: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """The standard error of each column's mean over seeds, and its degrees of freedom.

    The logarithm of a variance is taken to be linear in the covariates. A group that is noisier
    than that is given its own level, and no sum is taken to be quieter than its own seeds show.
    """
    seeds, variances = len(sums), sums.var(0, ddof=1)
    freedom, sizes, is_noisy = seeds - 1, np.bincount(groups), variances > 0
    borrowed = np.zeros(len(variances))
    if is_noisy.sum() >= _FEW:
        logs = np.log(variances[is_noisy]) - _mean_log(freedom)
        design = np.column_stack([np.ones(len(variances)), covariates])
        trend = design @ np.linalg.lstsq(design[is_noisy], logs)[0]
        residuals = logs - trend[is_noisy]
        most = np.where(sizes[groups] < _FEW, _MOST_BORROWED_BY_FEW, _MOST_BORROWED)
        borrowed = np.minimum(_prior_freedom(residuals.var() - polygamma(1, freedom / 2)), most)
        levels = np.bincount(groups[is_noisy], residuals, len(sizes)) / np.maximum(sizes, 1)
        prior = np.exp(trend + np.maximum(levels, 0)[groups] + _mean_log(borrowed))
        pooled = (borrowed * prior + freedom * variances) / (borrowed + freedom)
        variances = np.maximum(variances, pooled)
    return np.sqrt(variances / seeds), freedom + borrowed


def _mean_log(freedom: float | Floats) -> Floats:
    """Of a χ² variable over its degrees of freedom."""
    return np.asarray(digamma(freedom / 2) - np.log(freedom / 2))


def _prior_freedom(spread: float) -> float:
    """The degrees of freedom at which the logarithm of a χ² variable has this variance."""
    if spread <= polygamma(1, _MOST_BORROWED / 2):
        return _MOST_BORROWED
    return float(brentq(lambda freedom: polygamma(1, freedom / 2) - spread, 1e-3, _MOST_BORROWED))
