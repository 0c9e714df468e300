"""Cross-entropy that never holds all the logits.

The head runs on a chunk of positions at a time, and takes that chunk's gradients at once, so the
logits need be neither kept nor computed again. N counts positions, H is the hidden size and V the
vocabulary.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from train.kernels.matmul import product
from train.plan import IGNORED

#: Logits a chunk: a CPU wants them in its cache, a GPU wants few and large kernels.
_CHUNK_LOGITS = {"cpu": 2**20, "cuda": 2**28}
#: Each chunk adds to the whole weight gradient, which fewer rows would not repay.
_FEWEST_ROWS = 512

Softmax = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def chunk_rows(device_type: str, vocabulary: int) -> int:
    return max(_FEWEST_ROWS, _CHUNK_LOGITS[device_type] // vocabulary)


def loss_and_gradient(logits_nv: Tensor, targets_n: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's loss in float32, and its gradient in the logits' own type."""
    log_probs_nv = torch.log_softmax(logits_nv, dim=-1, dtype=torch.float32)
    losses_n = -log_probs_nv.gather(1, targets_n[:, None])[:, 0]
    if torch.compiler.is_compiling():  # a comparison fuses with the rest, a scatter does not
        is_target = torch.arange(logits_nv.shape[1], device=logits_nv.device) == targets_n[:, None]
        gradient_nv = log_probs_nv.exp() - is_target.float()
    else:
        gradient_nv = log_probs_nv.exp_().scatter_(
            1, targets_n[:, None], (-losses_n).expm1()[:, None]
        )
    return losses_n, gradient_nv.to(logits_nv.dtype)


class _ChunkedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden_nh: Tensor, weight_vh: Tensor, targets_n: Tensor, softmax: Softmax
    ) -> Tensor:
        device = hidden_nh.device.type
        autocast = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if autocast else weight_vh.dtype
        counts_n = targets_n != IGNORED
        # A position whose hidden state is zero adds nothing to the weight's gradient.
        inputs_nh = (hidden_nh * counts_n[:, None]).to(dtype)
        head_vh, labels_n = weight_vh.to(dtype), targets_n.clamp(min=0)

        losses_n = torch.empty_like(targets_n, dtype=torch.float32)
        hidden_grad_nh = torch.empty_like(hidden_nh)
        weight_grad_hv: Tensor | None = None
        rows = chunk_rows(device, len(weight_vh))
        for start in range(0, len(targets_n), rows):
            chunk = slice(start, start + rows)
            losses_n[chunk], grad_nv = softmax(product(inputs_nh[chunk], head_vh), labels_n[chunk])
            hidden_grad_nh[chunk] = product(grad_nv, head_vh.T)
            if ctx.needs_input_grad[1]:
                part_hv = product(inputs_nh[chunk].T, grad_nv.T)
                if weight_grad_hv is None:
                    weight_grad_hv = part_hv.float()
                else:
                    weight_grad_hv += part_hv

        ctx.save_for_backward(hidden_grad_nh.mul_(counts_n[:, None]), weight_grad_hv)
        return (losses_n * counts_n).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        hidden_grad_nh, weight_grad_hv = ctx.saved_tensors
        weight_grad_vh = None if weight_grad_hv is None else (weight_grad_hv * grad).T.contiguous()
        return hidden_grad_nh * grad, weight_grad_vh, None, None


class LossHead(nn.Linear):
    """A model's head that, while it has `targets`, gives their summed loss in place of logits.

    The loss is taken inside the head because ZeRO 3 fetches a weight only for its own module.
    """

    targets: Tensor | None = None
    softmax: Softmax = staticmethod(loss_and_gradient)
    #: Whether positions with no loss, most of those in instruction data, are left out at once.
    skips_ignored = False

    def forward(self, input: Tensor) -> Tensor:
        if self.targets is None:
            return super().forward(input)
        hidden_nh, targets_n = input.reshape(-1, self.in_features), self.targets.flatten()
        if self.skips_ignored:
            counted = torch.from_numpy(np.flatnonzero(targets_n.numpy() != IGNORED))
            if 0 < len(counted) < len(targets_n):
                hidden_nh, targets_n = hidden_nh[counted], targets_n[counted]
        loss: Tensor = _ChunkedLoss.apply(hidden_nh, self.weight, targets_n, self.softmax)
        return loss.view(1, 1, 1)


def with_loss_head(model: Any) -> LossHead | None:
    """Turn the model's head into a LossHead, if its logits are that head's plain product."""
    head = model.get_output_embeddings()
    if type(head) is not nn.Linear or head.bias is not None or not _logits_are_the_heads(model):
        return None
    head.__class__ = LossHead
    assert isinstance(head, LossHead)
    return head


def _logits_are_the_heads(model: Any) -> bool:
    """False for families that scale, cap or cut the logits, found by planting large ones."""
    head = model.get_output_embeddings()
    planted = torch.linspace(-500, 500, 2 * head.out_features).view(1, 2, -1)
    was_training = model.training
    with head.register_forward_hook(lambda *_: planted.clone()), torch.no_grad():
        logits = model.eval()(input_ids=torch.zeros(1, 2, dtype=torch.long), use_cache=False).logits
    model.train(was_training)
    return torch.equal(logits, planted)
