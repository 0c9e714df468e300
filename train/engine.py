"""One optimiser step on Accelerate, in one process or under DDP."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from math import inf
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn

from train.config import TrainingConfig
from train.layout import BatchLayout
from train.objective import Objective
from train.ranks import Ranks

MOMENTS = ("exp_avg", "exp_avg_sq")

#: Families in which every parameter gets a gradient, so that DDP need not search for idle ones.
_DENSE = ("qwen3", "llama")


class Engine:
    """Every method is collective: all ranks call it together."""

    def __init__(
        self, objective: Objective, training: TrainingConfig, layout: BatchLayout, ranks: Ranks
    ) -> None:
        self.model = objective.model
        self.layout, self.ranks = layout, ranks
        self._training = training
        objective.to(ranks.device)
        self._trained = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        self._adam = _adamw(list(self._trained.values()), training)
        self._accelerator = self._make_accelerator()
        self._module, self._optimizer = self._accelerator.prepare(objective, self._adam)

    def _make_accelerator(self) -> Any:
        ddp = DistributedDataParallelKwargs(
            gradient_as_bucket_view=True,
            broadcast_buffers=False,
            find_unused_parameters=self.model.config.model_type not in _DENSE,
        )
        return Accelerator(
            cpu=self.ranks.device.type == "cpu",
            mixed_precision="no",
            dynamo_backend="no",
            kwargs_handlers=[ddp],
        )

    def step(
        self, tensors: Mapping[str, Tensor], counted: int, rate: float, seed: tuple[int, ...]
    ) -> Tensor:
        """Train on this rank's rows; give the global mean loss and the norm before clipping.

        `counted` is the number of positions with a loss in the global batch. Dividing each sum by
        it weighs all positions alike, however they fall among ranks and passes.
        """
        device, passes = self.ranks.device, self.layout.passes
        counted = max(counted, 1)
        for group in self._adam.param_groups:
            group["lr"] = rate
        on_device = {key: tensor.to(device, non_blocking=True) for key, tensor in tensors.items()}
        total = torch.zeros((), device=device)
        for index in range(passes):
            self._seed_dropout((*seed, self.ranks.rank * passes + index))
            micro_batch = {key: tensor.chunk(passes)[index] for key, tensor in on_device.items()}
            with self._accumulating(is_last=index == passes - 1):
                minimised, loss = self._module(**micro_batch)
                # The engines average gradients over the ranks, and we want their sum.
                self._backward(minimised * (self.ranks.size / counted))
            total += loss
        return torch.stack([self.ranks.sum(total) / counted, self._update()])

    def _seed_dropout(self, entropy: tuple[int, ...]) -> None:
        """From the pass alone, so that no generator's state has to be saved."""
        seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _accumulating(self, is_last: bool) -> AbstractContextManager[Any]:
        return nullcontext() if is_last else self._accelerator.no_sync(self._module)

    def _backward(self, loss: Tensor) -> None:
        self._accelerator.backward(loss * self._accelerator.gradient_accumulation_steps)

    def _update(self) -> Tensor:
        parameters = list(self._trained.values())
        for parameter in parameters:
            if parameter.grad is None:  # as under ZeRO, an idle parameter has a zero gradient
                parameter.grad = torch.zeros_like(parameter)
        norm: Tensor = self._accelerator.clip_grad_norm_(
            parameters, self._training.max_grad_norm or inf
        )
        self._optimizer.step()
        self._optimizer.zero_grad()
        return norm

    def weights(self) -> dict[str, Tensor]:
        """The whole state dict on the writer's CPU, with tied weights still tied."""
        state = self.model.state_dict(keep_vars=True)
        distinct = {id(tensor): tensor for tensor in state.values()}
        whole = self._collect(distinct, self._whole_weight)
        return {name: whole[id(tensor)] for name, tensor in state.items() if whole}

    def moments(self, key: str) -> dict[str, Tensor]:
        """One of Adam's moments for each trained parameter, whole and on the writer's CPU."""
        return self._collect(self._trained, lambda parameter: self._whole_moment(parameter, key))

    def load_moments(self, key: str, read: Callable[[str], Tensor], steps: int) -> None:
        """Needs one step before it, which makes the optimiser's state."""
        for name, parameter in self._trained.items():
            self._set_moment(parameter, key, read(name).to(self.ranks.device))
        for state in self._adam.state.values():
            state["step"].fill_(steps)

    def _collect(
        self, tensors: Mapping[Any, Any], whole: Callable[[Any], Tensor]
    ) -> dict[Any, Tensor]:
        fetched = ((name, whole(tensor)) for name, tensor in tensors.items())
        return {name: tensor.detach().cpu() for name, tensor in fetched if self.ranks.writes}

    def _whole_weight(self, tensor: Tensor) -> Tensor:
        return tensor

    def _whole_moment(self, parameter: nn.Parameter, key: str) -> Tensor:
        moment: Tensor = self._adam.state[parameter][key]
        return moment

    def _set_moment(self, parameter: nn.Parameter, key: str, value: Tensor) -> None:
        self._adam.state[parameter][key].copy_(value)


def _adamw(parameters: list[nn.Parameter], training: TrainingConfig) -> torch.optim.AdamW:
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": training.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(
        [group for group in groups if group["params"]],
        lr=training.learning_rate,
        betas=(training.beta1, training.beta2),
        eps=training.epsilon,
        fused=True,
    )
