import numpy as np
import pytest

from diagnostics.weights.devices import choose_solver, torch_gram_eigenvalues
from shadows_core.errors import InputError


@pytest.mark.parametrize("shape", [(50, 80), (80, 50)])
def test_the_gpu_code_gives_the_same_values_on_a_cpu_device(shape):
    matrix = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = np.linalg.svdvals(matrix.astype(float))[::-1] ** 2
    assert torch_gram_eigenvalues(matrix, "cpu") == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("device", ["gpu", "cuda:x", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(device):
    with pytest.raises(InputError, match=device):
        choose_solver(device, work=0)
