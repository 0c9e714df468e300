"""RMS normalisation with its gradient written out, in half the passes over memory of autograd's.

For code that is not compiled; the compiler fuses the plain form better still.
"""

from typing import Any

import torch
from torch import Tensor, nn

#: Classes of transformers that compute `weight * x / sqrt(mean(x²) + variance_epsilon)`.
_PLAIN_RMS_NORMS = {"LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm"}


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input_nh: Tensor, weight_h: Tensor, epsilon: float) -> Tensor:
        length_n1 = torch.linalg.vector_norm(input_nh, dim=1, keepdim=True)
        scale_n1 = length_n1.square_().div_(len(weight_h)).add_(epsilon).rsqrt_()
        unit_nh: Tensor = input_nh * scale_n1
        ctx.save_for_backward(unit_nh, scale_n1, weight_h)
        return unit_nh * weight_h

    @staticmethod
    def backward(ctx: Any, grad_nh: Tensor) -> tuple[Tensor, Tensor, None]:
        unit_nh, scale_n1, weight_h = ctx.saved_tensors
        product_nh = grad_nh * unit_nh
        weight_grad_h = product_nh.sum(0)
        along_n1 = product_nh.mul_(weight_h).mean(1, keepdim=True)
        input_grad_nh = torch.mul(grad_nh, weight_h, out=product_nh)
        input_grad_nh.addcmul_(unit_nh, along_n1, value=-1).mul_(scale_n1)
        return input_grad_nh, weight_grad_h, None


def use_fast_norms(model: nn.Module) -> None:
    for module in model.modules():
        if type(module).__name__ in _PLAIN_RMS_NORMS:
            module.forward = _forward.__get__(module)


def _forward(norm: Any, hidden_states: Tensor) -> Tensor:
    flat = hidden_states.reshape(-1, len(norm.weight)).float()
    output: Tensor = _RmsNorm.apply(flat, norm.weight, norm.variance_epsilon)
    return output.view(hidden_states.shape)
