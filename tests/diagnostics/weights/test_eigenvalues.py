import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from diagnostics.weights import lapack
from diagnostics.weights.eigenvalues import effective_rank, squared_singular_values


def by_svd(matrix):
    return scipy.linalg.svdvals(matrix.astype(np.float64))[::-1] ** 2


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (40, 1700), (1537, 30), (720, 900)])
@pytest.mark.parametrize("bundled", [True, False])
def test_each_solver_agrees_with_an_svd(shape, bundled, monkeypatch):
    if not bundled:
        monkeypatch.setattr(lapack, "_library", lambda: None)
    matrix = normal(*shape).astype(np.float32)
    expected = by_svd(matrix)
    assert lapack.gram_eigenvalues(matrix) == pytest.approx(expected, rel=1e-10)
    assert lapack.gram_eigenvalues(matrix.T) == pytest.approx(expected, rel=1e-10)


@given(
    rank=st.integers(1, 96),
    noise=st.sampled_from([0, 1e-12, 1e-9, 1e-7, 1e-5, 1e-3]),
    decay=st.sampled_from([0, 3, 14]),
    scale=st.sampled_from([1e-12, 1, 1e12]),
    tall=st.booleans(),
)
def test_the_effective_rank_of_a_low_rank_matrix_is_an_svds(rank, noise, decay, scale, tall):
    strengths = np.logspace(0, -decay, rank)
    matrix = normal(96, rank) * strengths @ normal(rank, 150, seed=1) + noise * normal(96, 150)
    matrix = scale * (matrix.T if tall else matrix)
    expected = np.exp(scipy.stats.entropy(np.sqrt(by_svd(matrix))))
    assert effective_rank(squared_singular_values(matrix)) == pytest.approx(expected, rel=1e-6)


def test_the_gram_route_alone_would_overstate_a_rank_of_one():
    matrix = normal(300, 1) @ normal(1, 300)
    assert effective_rank(np.maximum(lapack.gram_eigenvalues(matrix), 0)) > 1 + 1e-6
    assert effective_rank(squared_singular_values(matrix)) == pytest.approx(1, abs=1e-10)


def test_effective_ranks_in_closed_form():
    assert effective_rank(squared_singular_values(np.eye(17))) == pytest.approx(17)
    assert effective_rank(squared_singular_values(np.zeros((5, 8)))) == 0
