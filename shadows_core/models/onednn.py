"""Float32 matrix products through oneDNN, on processors where MKL holds back.

torch sends them to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN ships with torch
too, and computes in the same precision. Without AVX-512 it is the slower of the two.
SHADOWS_ONEDNN=0 turns the route off, which shows the speed that other processors get.
"""

import os
from functools import cache

import torch
from torch import Tensor


@cache
def prefers_onednn() -> bool:
    if os.environ.get("SHADOWS_ONEDNN") == "0":
        return False
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return bool(has_both and is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512")


def onednn_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, without gradients."""
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")  # type: ignore[no-any-return]
