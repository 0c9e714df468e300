"""The squared singular values of a matrix, by the Gram route wherever that is accurate.

Squaring costs half of the digits: a singular value under about 1e-8 of the largest drowns in
rounding. That is harmless for a trained matrix, and wrong for a low-rank one such as a LoRA
update, where thousands of values that should be zero would add to the effective rank.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from diagnostics.weights import lapack
from diagnostics.weights.tensors import Float64, Weights

GramSolver: TypeAlias = Callable[[Weights], Float64]

#: The error of a Gram eigenvalue, as a share of the largest.
_ROUNDING = 4 * np.finfo(np.float64).eps
#: The summed error of the singular values, as a share of their sum, that may stand.
_TOLERANCE = 2e-8
#: The ratio of neighbouring singular values above which the two sides are solved apart.
_GAP = 1e3


def cost(shape: tuple[int, int]) -> int:
    """About the multiplications that a matrix's spectrum takes."""
    return min(shape) ** 2 * (max(shape) + 2 * min(shape))


def squared_singular_values(
    matrix: Weights, solver: GramSolver = lapack.gram_eigenvalues
) -> Float64:
    """λ = σ², ascending. `matrix` must be finite."""
    values = np.maximum(solver(matrix), 0.0)
    if values[-1] == 0:
        return values
    error = _ROUNDING * values[-1]
    singular = np.sqrt(values + error)
    if np.sum(error / singular) <= _TOLERANCE * np.sum(singular):
        return values

    descending = singular[::-1]
    gaps = (descending[:-1] / descending[1:])[: len(values) // 4]
    exact = matrix.astype(np.float64, copy=False)
    if len(gaps) and gaps.max() > _GAP:
        return _across_gap(exact, int(gaps.argmax()) + 1, solver)
    return np.linalg.svdvals(exact)[::-1].astype(np.float64) ** 2


def _across_gap(matrix: Float64, rank: int, solver: GramSolver) -> Float64:
    """Solve the `rank` large directions by a small SVD, and what is left on its own scale."""
    probes = np.random.default_rng(0).standard_normal((matrix.shape[1], rank))
    basis = np.linalg.qr(matrix @ probes).Q
    for _ in range(2):  # each round shrinks the error of the basis by the gap squared
        basis = np.linalg.qr(matrix @ np.linalg.qr(matrix.T @ basis).Q).Q
    large = basis.T @ matrix
    small = np.maximum(solver(matrix - basis @ large), 0.0)[rank:]
    return np.sort(np.concatenate([small, np.linalg.svdvals(large) ** 2]))


def effective_rank(eigenvalues: Float64) -> float:
    """exp of the entropy of the singular values over their sum; 0 for a zero matrix."""
    return effective_count(np.sqrt(eigenvalues))


def effective_count(sizes: Float64) -> float:
    """How many equal sizes would have the entropy that these have; 0 if all are zero."""
    if not sizes.any():
        return 0.0
    shares = sizes[sizes > 0] / sizes.sum()
    return float(np.exp(-np.sum(shares * np.log(shares))))
