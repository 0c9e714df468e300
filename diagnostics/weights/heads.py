"""The change of each attention head's product W_O·W_V, with the heads matched.

Rotating a head's value space, or reordering the heads, changes W_V and W_O as much as retraining
would, and leaves the model's function alone. It also leaves the set of these products alone.
"""

import math

import numpy as np
from numpy.typing import NDArray

from diagnostics.weights.change import pearson, relative
from diagnostics.weights.tensors import Float64, Weights

#: A head keeps its place unless another is nearer by this share of the products' squared size.
_STAY = 1e-10


def head_change(
    value: Weights, output: Weights, old_value: Weights, old_output: Weights, heads: int
) -> Float64:
    """How many heads moved, then the relative change and correlation of all products (or NaN).

    `output` is [width, heads * size] and `value` is [groups * size, width], where consecutive
    heads share a group. No product is formed: ⟨O·V, O'·V'⟩ is the sum of (OᵀO') ⊙ (V·V'ᵀ).
    """
    size = output.shape[1] // heads
    groups = len(value) // size
    group = np.arange(heads) // (heads // groups)
    v, old_v = (m.astype(np.float64).reshape(groups, size, -1) for m in (value, old_value))
    o, old_o = (
        np.ascontiguousarray(m.T, np.float64).reshape(heads, size, -1) for m in (output, old_output)
    )

    def paired(o_a: Float64, v_a: Float64, o_b: Float64, v_b: Float64) -> Float64:
        """The inner product of each head's product in a with the same head's in b."""
        return np.asarray(np.einsum("hij,hij->h", o_a @ o_b.mT, v_a @ v_b.mT))

    across_v = (v.reshape(groups * size, -1) @ old_v.reshape(groups * size, -1).T).reshape(
        groups, size, groups, size
    )
    inner = np.empty((heads, heads))
    for g in range(groups):
        mine = o[group == g]
        across_o = mine.reshape(-1, o.shape[2]) @ old_o.reshape(heads * size, -1).T
        inner[group == g] = np.einsum(
            "hikj,ikj->hk", across_o.reshape(-1, size, heads, size), across_v[g][:, group]
        )
    v, old_v = v[group], old_v[group]
    squares, old_squares = paired(o, v, o, v), paired(old_o, old_v, old_o, old_v)
    partner = _match(inner, old_squares)

    # O·V - O'·V' = (O - O')·V + O'·(V - V'), which keeps its digits when the change is small.
    old_o, old_v = old_o[partner], old_v[partner]
    step_o, step_v = o - old_o, v - old_v
    change = np.sum(
        paired(step_o, v, step_o, v)
        + 2 * paired(step_o, v, old_o, step_v)
        + paired(old_o, step_v, old_o, step_v)
    )
    size_of_change = relative(math.sqrt(max(change, 0.0)), math.sqrt(old_squares.sum()))

    entries = heads * o.shape[2] * v.shape[2]
    total, old_total = np.sum(o.sum(2) * v.sum(2)), np.sum(old_o.sum(2) * old_v.sum(2))
    correlation = pearson(
        squares.sum() - total**2 / entries,
        old_squares.sum() - old_total**2 / entries,
        inner[np.arange(heads), partner].sum() - total * old_total / entries,
    )
    moved = np.count_nonzero(partner != np.arange(heads))
    return np.array([moved, math.nan if size_of_change is None else size_of_change, correlation])


def _match(inner: Float64, old_squares: Float64) -> NDArray[np.intp]:
    """Each head's partner, such that the squared distances have the smallest sum."""
    gains = inner + _STAY * (old_squares.mean() or 1.0) * np.eye(len(inner))
    # If no two heads want one partner, by inner product or by distance, that choice is the best.
    # It is the usual case, and it spares SciPy's import.
    for wanted in (gains.argmax(axis=1), (2 * gains - old_squares).argmax(axis=1)):
        if len(set(wanted.tolist())) == len(wanted):
            return np.asarray(wanted)
    from scipy.optimize import linear_sum_assignment

    return np.asarray(linear_sum_assignment(gains, maximize=True)[1])
