"""The experts of a mixture in bf16. Their grouped product ignores autocast."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.moe import grouped_mm_experts_forward

_MATRICES = ("gate_up_proj", "up_proj", "down_proj")
#: The kernel wants rows of a multiple of 16 bytes.
_ALIGNMENT = 8


class _InBf16:
    """Experts whose matrices are cast as they are read, as autocast does for a linear layer."""

    def __init__(self, experts: nn.Module) -> None:
        self._experts = experts

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._experts, name)
        return value.to(torch.bfloat16) if name in _MATRICES else value


def use_bf16_experts(model: nn.Module) -> None:
    for module in model.modules():
        if _is_grouped(module):
            module.forward = _forward.__get__(module)


def _is_grouped(module: Any) -> bool:
    return (
        hasattr(module, "has_gate")
        and hasattr(module, "is_transposed")
        and module.config._experts_implementation in ("auto", "grouped_mm")
        and all(size % _ALIGNMENT == 0 for size in module.down_proj.shape[1:])
    )


def _forward(experts: nn.Module, *inputs: Tensor, **named: Tensor) -> Any:
    return grouped_mm_experts_forward(_InBf16(experts), *inputs, **named)
