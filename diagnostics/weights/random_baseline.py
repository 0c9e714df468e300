"""What the fit gives for an untrained matrix of the same shape.

A narrow random matrix often has α within [2, 6], so a share of well-conditioned matrices means
little without this beside it.
"""

import numpy as np

from diagnostics.weights.arrays import Float64
from diagnostics.weights.lapack import tridiagonal_eigenvalues
from diagnostics.weights.power_law import fit_power_law, is_well_conditioned, obstacle

#: The usual spread of initial weights. α depends on it only through the cutoff.
_SPREAD = 0.02


def gaussian_eigenvalues(shorter: int, longer: int, generator: np.random.Generator) -> Float64:
    """One draw of the spectrum of a matrix of standard normal entries, without the matrix.

    Householder reflections turn such a matrix into a bidiagonal one with independent chi-
    distributed entries, and leave its singular values alone. So draw those entries.
    """
    on = generator.chisquare(np.arange(longer, longer - shorter, -1))
    below = generator.chisquare(np.arange(shorter - 1, 0, -1))
    return tridiagonal_eigenvalues(on + np.append(0.0, below), np.sqrt(on[:-1] * below))


def random_baseline(shorter: int, longer: int) -> Float64:
    """Median α, median Hill α and the well-conditioned percentage; NaN for too small a shape."""
    generator = np.random.default_rng([shorter, longer])
    # Each shape gets about the same time. Wide ones need few draws: none is well conditioned.
    draws = max(3, 3_000_000 // (shorter**2 + 30_000))
    spectra = (_SPREAD**2 * gaussian_eigenvalues(shorter, longer, generator) for _ in range(draws))
    fits = [fit_power_law(values) for values in spectra if obstacle(values) is None]
    if not fits:
        return np.full(3, np.nan)
    alphas = [fit.alpha for fit in fits]
    hill_alphas = [fit.hill_alpha for fit in fits if fit.hill_alpha is not None]
    share = 100 * np.mean([is_well_conditioned(alpha) for alpha in alphas])
    return np.array([np.median(alphas), np.median(hill_alphas), share])
