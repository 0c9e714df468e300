"""The power-law fit to the tail of a spectrum, by WeightWatcher 0.7.7's rules."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diagnostics.weights.tensors import Float64

#: A matrix is well conditioned when its α lies within these bounds, inclusive.
WELL_CONDITIONED = (2.0, 6.0)
#: Eigenvalues at or below this are dropped.
CUTOFF = 1e-5

_SMALL_SAMPLE = 20
_SMALL_SAMPLE_TAIL = 8
#: A fit whose distance is within this factor of the best one's is almost as good.
_ALMOST = 1.1
#: The relative spread under which eigenvalues are equal but for rounding.
_FLAT = 1e-5
#: How many points of each tail the passes of the scan look at, before the exact pass.
_PROBES = (12, 96)
_CELLS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Fit:
    alpha: float
    xmin: float
    ks_distance: float
    tail_size: int
    #: The range of α over all fits that are almost as good.
    alpha_low: float
    alpha_high: float
    #: The same estimate with `xmin` at the median eigenvalue; None if all above it are equal.
    hill_alpha: float | None


def obstacle(eigenvalues: Float64) -> str | None:
    """Why these ascending eigenvalues cannot be fitted, or None."""
    kept = eigenvalues[eigenvalues > CUTOFF]
    if eigenvalues[-1] == 0:
        return "zero matrix"
    if len(eigenvalues) < _SMALL_SAMPLE_TAIL:
        return f"too small: {len(eigenvalues)} eigenvalues, and a fit needs {_SMALL_SAMPLE_TAIL}"
    if len(kept) == 0:
        return f"near zero: no eigenvalue is above {CUTOFF:g}"
    if len(kept) < _SMALL_SAMPLE_TAIL:
        return (
            f"low rank: {len(kept)} of {len(eigenvalues)} eigenvalues above {CUTOFF:g}, "
            f"and a fit needs {_SMALL_SAMPLE_TAIL}"
        )
    if kept[-1] - kept[0] <= _FLAT * kept[-1]:
        return "flat spectrum: all eigenvalues are equal, as in an identity or a rotation"
    return None


def fit_power_law(eigenvalues: Float64) -> Fit:
    """The tail that is closest to a power law. Check `obstacle` first."""
    kept = eigenvalues[eigenvalues > CUTOFF]
    logs = np.log(kept / kept[-1])
    sizes = np.arange(len(kept), 0, -1)
    # Σ ln(λ/xmin), summed over the steps between neighbours: no term is negative, so none cancels.
    sums = np.append(np.cumsum((np.diff(logs) * sizes[1:])[::-1])[::-1], 0.0)
    small = len(kept) < _SMALL_SAMPLE
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = (sizes - 1 if small else sizes) / sums  # α - 1

    starts = np.flatnonzero((sums > 0) & (sizes >= (_SMALL_SAMPLE_TAIL if small else 2)))
    # A few points of a tail bound its distance from below, which rules out most tails.
    for probes in _PROBES:
        if probes < len(kept) // 2:
            bounds = _distances(logs, slopes, starts, probes)
            likely = starts[np.argsort(bounds)[:4]]
            reached = _distances(logs, slopes, likely, len(kept)).min()
            starts = starts[bounds <= _ALMOST * reached]
    distances = _distances(logs, slopes, starts, len(kept))

    best, median = starts[distances.argmin()], len(kept) // 2
    rivals = slopes[starts[distances <= _ALMOST * distances.min()]]
    return Fit(
        alpha=1 + float(slopes[best]),
        xmin=float(kept[best]),
        ks_distance=float(distances.min()),
        tail_size=int(np.count_nonzero(kept >= kept[best])),
        alpha_low=1 + float(rivals.min()),
        alpha_high=1 + float(rivals.max()),
        hill_alpha=1 + float(slopes[median]) if -logs[median] > _FLAT else None,
    )


def is_well_conditioned(alpha: float) -> bool:
    return WELL_CONDITIONED[0] <= alpha <= WELL_CONDITIONED[1]


def _distances(logs: Float64, slopes: Float64, starts: NDArray[np.intp], probes: int) -> Float64:
    """The KS distance of each tail over `probes` evenly spaced points: exact if that is all."""
    probes = min(probes, len(logs) - int(starts.min()))
    step = max(1, _CELLS_AT_ONCE // probes)
    distances = np.empty(len(starts))
    for first in range(0, len(starts), step):
        start = starts[first : first + step, None]
        size = len(logs) - start
        ranks = np.arange(probes) * size // probes
        fitted = 1 - np.exp(slopes[start] * (logs[start] - logs[start + ranks]))
        distances[first : first + step] = np.abs(fitted - ranks / size).max(axis=1)
    return distances
