"""How a matrix W differs from its reference R."""

import math
from dataclasses import dataclass, field

import numpy as np

from diagnostics.weights.eigenvalues import effective_rank
from diagnostics.weights.tensors import Float64, Weights

_ENTRIES_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Change:
    """The measured columns of `changes.csv`. What cannot be measured is None, for `reason`."""

    relative_change: float | None = None
    correlation: float | None = None
    change_variance: float | None = None
    delta_effective_rank: float | None = None
    update_effective_rank: float | None = None
    update_norm: float | None = None
    reference_norm: float | None = None
    #: ‖W‖ / ‖R‖. Weight decay alone moves this, and with it the relative change.
    norm_ratio: float | None = None
    #: Another layer of the reference that W resembles more than it does R.
    better_layer: int | None = None
    better_correlation: float | None = None
    reason: str | None = None
    #: Of W², R² and W·R, which pool into the correlation of several matrices.
    centred_sums: tuple[float, ...] | None = field(default=None, metadata={"column": False})


def moments(weights: Weights, reference: Weights) -> Float64:
    """‖W - R‖, ‖R‖, the variance of W - R, the three centred sums, and Pearson's r or NaN."""
    w, r = weights.ravel(), reference.ravel()
    mean_w, mean_r = w.mean(dtype=np.float64), r.mean(dtype=np.float64)
    sums = np.zeros(4)
    for start in range(0, len(w), _ENTRIES_AT_ONCE):  # in float64, a cache's worth at a time
        x = w[start : start + _ENTRIES_AT_ONCE].astype(np.float64) - mean_w
        y = r[start : start + _ENTRIES_AT_ONCE].astype(np.float64) - mean_r
        difference = x - y
        sums += (x @ x, y @ y, x @ y, difference @ difference)
    xx, yy, xy, spread = sums
    update_norm = math.sqrt(spread + len(w) * (mean_w - mean_r) ** 2)
    reference_norm = math.sqrt(yy + len(w) * mean_r**2)
    return np.array([update_norm, reference_norm, spread / len(w), xx, yy, xy, pearson(xx, yy, xy)])


def pearson(xx: float, yy: float, xy: float) -> float:
    """r from centred sums of squares and products; NaN if either side is constant."""
    return max(-1.0, min(1.0, float(xy) / math.sqrt(xx * yy))) if xx > 0 and yy > 0 else math.nan


def describe(pair_moments: Float64, own: Float64, reference: Float64, update: Float64) -> Change:
    """From the pair's `moments`, and the eigenvalues of W, of R and of W - R."""
    update_norm, reference_norm, variance, *sums, correlation = pair_moments.tolist()
    reason = None
    if reference_norm == 0:
        reason = "the reference is a zero matrix"
    elif math.isnan(correlation):
        reason = "no correlation: all entries of one matrix are equal"
    return Change(
        relative_change=relative(update_norm, reference_norm),
        correlation=None if math.isnan(correlation) else correlation,
        change_variance=variance,
        delta_effective_rank=effective_rank(own) - effective_rank(reference),
        update_effective_rank=effective_rank(update),
        update_norm=update_norm,
        reference_norm=reference_norm,
        norm_ratio=math.sqrt(own.sum() / reference.sum()) if reference.any() else None,
        reason=reason,
        centred_sums=tuple(sums),
    )


def relative(update_norm: float, reference_norm: float) -> float | None:
    """‖W - R‖ / ‖R‖. No change is 0 even from zero; any other change from zero has no size."""
    if update_norm == 0:
        return 0.0
    return update_norm / reference_norm if reference_norm else None
