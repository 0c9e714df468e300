import numpy as np
import pytest
import scipy.stats

from diagnostics.weights.spectrum import gaussian_eigenvalues, random_baseline


def test_the_baselines_draws_are_distributed_as_a_gaussian_matrixs_spectrum():
    generator = np.random.default_rng(0)
    drawn = np.array([gaussian_eigenvalues(6, 10, generator) for _ in range(1500)])
    direct = (
        np.linalg.svdvals(np.random.default_rng(0).standard_normal((1500, 6, 10)))[:, ::-1] ** 2
    )
    assert scipy.stats.ks_2samp(drawn, direct).pvalue.min() > 0.001


def test_narrow_untrained_matrices_look_well_conditioned_and_wide_ones_do_not():
    shares = [random_baseline(width, width)[2] for width in (64, 128, 256, 1024)]
    assert shares == pytest.approx([80, 64, 35, 0], abs=15)
