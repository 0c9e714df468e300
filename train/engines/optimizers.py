"""AdamW, and Muon for the hidden matrices where it is asked for."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from shadows_core.errors import InputError
from train.config import TrainingConfig

#: The tensors that an optimiser keeps for each parameter, under torch's names.
ADAM_STATE = ("exp_avg", "exp_avg_sq")
MUON_STATE = "momentum_buffer"

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def adamw(parameters: Iterable[nn.Parameter], training: TrainingConfig) -> torch.optim.AdamW:
    parameters = list(parameters)
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": training.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(
        [group for group in groups if group["params"]] or groups,
        lr=training.learning_rate,
        betas=(training.beta1, training.beta2),
        eps=training.epsilon,
        fused=True,
    )


def hidden_matrices(model: Any) -> dict[str, nn.Parameter]:
    """The trained weights of linear layers and of stacked experts, without the output head."""
    head = model.get_output_embeddings()
    linear = {
        id(module.weight)
        for module in model.modules()
        if isinstance(module, nn.Linear | Conv1D) and module is not head
    }
    matrices = {
        name: parameter
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
        and (id(parameter) in linear or (parameter.ndim == 3 and ".experts." in name))
    }
    if not matrices:
        raise InputError(
            "training.optimizer is muon, but the model has no hidden matrix to train. "
            "Freeze less with training.freeze, or set training.optimizer=adamw."
        )
    return matrices


class Muon:
    """The update of `torch.optim.Muon` with `match_rms_adamw`, in the precision of the run.

    torch's own takes no stacks of experts, and always orthogonalises in bf16. On a CPU that takes
    3 times as long as float32 with bf16 instructions, and 20 times as long without them.
    """

    def __init__(self, parameters: Mapping[str, nn.Parameter], training: TrainingConfig) -> None:
        self._parameters, self._training = parameters, training
        self.momentum = {name: torch.zeros_like(p) for name, p in parameters.items()}

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update the parameters, and clear their gradients."""
        beta = self._training.muon_momentum
        dtype = torch.bfloat16 if self._training.precision == "bf16" else torch.float32
        for name, parameter in self._parameters.items():
            gradient, parameter.grad = parameter.grad, None
            assert gradient is not None
            nesterov = gradient.lerp(self.momentum[name].lerp_(gradient, 1 - beta), beta)
            # This makes the update as large as AdamW's, so that one learning rate serves both.
            scale = 0.2 * math.sqrt(max(parameter.shape[-2:]))
            parameter.mul_(1 - learning_rate * self._training.weight_decay)
            parameter.add_(orthogonalise(nesterov.to(dtype)), alpha=-learning_rate * scale)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of a matrix, or of each in a stack, near 1 by Newton-Schulz."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices.reshape(-1, *matrices.shape[-2:])
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.view_as(matrices)
