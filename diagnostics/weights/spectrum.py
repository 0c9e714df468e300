"""Everything that is said of one matrix's eigenvalues."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diagnostics.weights.arrays import Float64
from diagnostics.weights.eigenvalues import effective_rank
from diagnostics.weights.power_law import fit_power_law, obstacle

NOT_FINITE = "not finite: it holds NaN or infinity"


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
