import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from diagnostics.weights.heads import head_change


@given(st.integers(1, 3), st.integers(1, 3), st.sampled_from([1e-9, 0.1, 10]), st.integers(0, 99))
def test_the_heads_change_is_that_of_the_explicit_products(groups, sharing, step, seed):
    generator, heads = np.random.default_rng(seed), groups * sharing
    old = [generator.normal(0.2, 1, shape) for shape in ((groups * 3, 10), (10, heads * 3))]
    new = [matrix + step * generator.standard_normal(matrix.shape) for matrix in old]

    def products(value, output):
        pairs = zip(
            np.hsplit(output, heads), np.repeat(np.split(value, groups), sharing, 0), strict=True
        )
        return np.array([(o @ v).ravel() for o, v in pairs])

    a, b = products(*new), products(*old)
    partner = linear_sum_assignment(((a[:, None] - b) ** 2).sum(axis=2))[1]
    moved, size, correlation = head_change(*new, *old, heads)
    assert moved == np.count_nonzero(partner != np.arange(heads))
    assert size == pytest.approx(np.linalg.norm(a - b[partner]) / np.linalg.norm(b), rel=1e-5)
    assert correlation == pytest.approx(np.corrcoef(a.ravel(), b[partner].ravel())[0, 1])
