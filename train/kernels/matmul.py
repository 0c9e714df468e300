"""Linear layers whose products, backward as well as forward, go through oneDNN."""

from typing import Any

import torch
from torch import Tensor, nn

from shadows_core.models.onednn import onednn_linear, prefers_onednn

# The compiler takes the weight of oneDNN's own operator for a constant; this one is opaque to it.
_opaque = torch.library.custom_op("shadows::product", onednn_linear, mutates_args=())
_opaque.register_fake(lambda left, right, bias=None: left.new_empty(left.shape[0], right.shape[0]))


def _fast_product(left_mk: Tensor, right_nk: Tensor) -> Tensor:
    # oneDNN has fast kernels for a dense right side in either order, and a crawling one otherwise.
    if not right_nk.T.is_contiguous():
        right_nk = right_nk.contiguous()
    return (_opaque if torch.compiler.is_compiling() else onednn_linear)(left_mk, right_nk)


def product(left_mk: Tensor, right_nk: Tensor) -> Tensor:
    """`left @ right.T` by the fastest route, outside autograd."""
    if left_mk.is_cpu and left_mk.dtype == torch.float32 and prefers_onednn():
        return _fast_product(left_mk, right_nk)
    return left_mk @ right_nk.T


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input_mk: Tensor, weight_nk: Tensor) -> Tensor:
        ctx.save_for_backward(input_mk, weight_nk)
        return _fast_product(input_mk, weight_nk)

    @staticmethod
    def backward(ctx: Any, grad_mn: Tensor) -> tuple[Tensor | None, Tensor | None]:
        input_mk, weight_nk = ctx.saved_tensors
        input_grad = weight_grad = None
        if ctx.needs_input_grad[0]:
            input_grad = _fast_product(grad_mn, weight_nk.T)
        if ctx.needs_input_grad[1]:
            # oneDNN copies a transposed left side, so the narrower matrix goes there.
            if grad_mn.shape[1] <= input_mk.shape[1]:
                weight_grad = _fast_product(grad_mn.T, input_mk.T)
            else:
                weight_grad = _fast_product(input_mk.T, grad_mn.T).T
        return input_grad, weight_grad


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not input.numel():  # an expert that was given no token
            return super().forward(input)
        flat = _Project.apply(input.reshape(-1, self.in_features), self.weight)
        output: Tensor = flat.view(*input.shape[:-1], self.out_features)
        return output if self.bias is None else output + self.bias


def use_onednn(model: nn.Module) -> None:
    """Send the model's linear layers through oneDNN. Its parameters stay as they are."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear
