"""Which kernels SDPA may choose on CUDA."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import (
    repeat_kv,
    sdpa_attention_forward,
    use_gqa_in_sdpa,
)


def choose_attention_kernels(cudnn: bool = False) -> None:
    """For all models of this process.

    cuDNN's kernel, which torch prefers from Hopper on, builds a plan for each shape, and so for
    each generated token. On B200s it also corrupts decoding (pytorch/pytorch#193893).
    """
    torch.backends.cuda.enable_cudnn_sdp(cudnn)
    AttentionInterface.register("sdpa", _sdpa_in_linear_memory)


def _sdpa_in_linear_memory(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *more: Any,
    **options: Any,
) -> Any:
    """No fused kernel takes grouped queries in float32, and the unfused one keeps all scores."""
    if value.dtype == torch.float32 and use_gqa_in_sdpa(attention_mask, key, value):
        groups = getattr(module, "num_key_value_groups", 1)
        key, value = repeat_kv(key, groups), repeat_kv(value, groups)
    return sdpa_attention_forward(module, query, key, value, attention_mask, *more, **options)
