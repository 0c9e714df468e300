"""The device that solves for eigenvalues: the CPU, or a GPU if one would help."""

from functools import partial
from pathlib import Path

import numpy as np

from diagnostics.weights import lapack
from diagnostics.weights.eigenvalues import GramSolver
from diagnostics.weights.tensors import Float64, Weights
from shadows_core.errors import InputError

#: The `eigenvalues.cost` under which importing torch takes longer than a GPU could save.
_WORTH_A_GPU = 1e12


def choose_solver(device: str, work: float) -> GramSolver:
    """`device` is `auto`, `cpu`, `cuda` or `cuda:N`."""
    # The driver's device files tell of a GPU without the seconds that importing torch takes.
    has_driver = any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd", "dxg"))
    if device == "cpu" or (device == "auto" and not (has_driver and work >= _WORTH_A_GPU)):
        return lapack.gram_eigenvalues
    kind, _, number = device.partition(":")
    if device != "auto" and (kind != "cuda" or not (number or "0").isdecimal()):
        raise InputError(f'There is no device "{device}". Use auto, cpu, cuda or cuda:N.')

    import torch

    if int(number or 0) < torch.cuda.device_count():
        solver = partial(torch_gram_eigenvalues, device="cuda" if device == "auto" else device)
        solver(np.eye(2))  # torch loads its GPU solvers on first use, which is not thread-safe
        return solver
    if device != "auto":
        raise InputError(f'PyTorch finds no GPU "{device}". Use the device auto or cpu.')
    return lapack.gram_eigenvalues


def torch_gram_eigenvalues(matrix: Weights, device: str) -> Float64:
    """`lapack.gram_eigenvalues` on a torch device, or on the CPU if that runs out of memory."""
    import torch

    try:
        w = torch.from_numpy(matrix).to(device).double()
        gram = w @ w.T if len(w) <= len(w.T) else w.T @ w
        values: Float64 = torch.linalg.eigvalsh(gram).cpu().numpy()
    except torch.OutOfMemoryError:
        return lapack.gram_eigenvalues(matrix)
    return values
