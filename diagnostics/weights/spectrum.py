"""Everything that is said of one matrix's eigenvalues, and of an untrained one of its shape.

A narrow random matrix often has α within [2, 6], so a share of well-conditioned matrices means
little without that baseline beside it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diagnostics.weights.eigenvalues import effective_rank
from diagnostics.weights.lapack import tridiagonal_eigenvalues
from diagnostics.weights.power_law import fit_power_law, is_well_conditioned, obstacle
from diagnostics.weights.tensors import Float64

NOT_FINITE = "not finite: it holds NaN or infinity"
#: The usual spread of initial weights. α depends on it only through the cutoff.
_SPREAD = 0.02


@dataclass(frozen=True)
class Spectrum:
    """The measured columns of `spectra.csv`. What cannot be measured is None, for `reason`."""

    alpha: float | None = None
    xmin: float | None = None
    ks_distance: float | None = None
    tail_size: int | None = None
    alpha_low: float | None = None
    alpha_high: float | None = None
    hill_alpha: float | None = None
    alpha_weighted: float | None = None
    log_alpha_norm: float | None = None
    lambda_max: float | None = None
    stable_rank: float | None = None
    effective_rank: float | None = None
    random_alpha: float | None = None
    random_hill_alpha: float | None = None
    random_well_conditioned_pct: float | None = None
    reason: str | None = None


def describe(eigenvalues: Float64, baseline: Float64) -> Spectrum:
    """From ascending eigenvalues, none if the matrix is not finite, and its `random_baseline`."""
    if len(eigenvalues) == 0:
        return Spectrum(reason=NOT_FINITE)
    largest = float(eigenvalues[-1])
    measures: dict[str, Any] = {
        "lambda_max": largest,
        "effective_rank": effective_rank(eigenvalues),
    }
    if largest > 0:
        measures["stable_rank"] = float(eigenvalues.sum()) / largest
    if not np.isnan(baseline).any():
        names = ("random_alpha", "random_hill_alpha", "random_well_conditioned_pct")
        measures.update(zip(names, baseline.tolist(), strict=True))
    if reason := obstacle(eigenvalues):
        return Spectrum(**measures, reason=reason)

    fit = fit_power_law(eigenvalues)
    weighted = fit.alpha * float(np.log10(largest))
    # Σλ^α overflows for a large α unless λmax^α is taken out of it.
    norm = weighted + float(np.log10(np.sum((eigenvalues / largest) ** fit.alpha)))
    return Spectrum(**measures, **vars(fit), alpha_weighted=weighted, log_alpha_norm=norm)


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
