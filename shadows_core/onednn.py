"""Float32 matrix products through oneDNN, on processors where MKL holds back.

torch sends them to MKL, which leaves the wide vector units of AMD's processors unused. oneDNN
ships with torch too, and computes in the same precision.
"""

from functools import cache

import torch
from torch import Tensor


@cache
def prefers_onednn() -> bool:
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return bool(has_both and "AMD" in torch.cpu.get_capabilities().get("cpu_name", ""))


def onednn_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, without gradients."""
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")  # type: ignore[no-any-return]
