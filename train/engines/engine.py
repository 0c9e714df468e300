"""One optimiser step on Accelerate, in one process or under DDP."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from math import inf
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn

from train.config import BatchLayout, TrainingConfig
from train.engines.objective import Objective
from train.engines.optimizers import ADAM_STATE, MUON_STATE, Muon, adamw, hidden_matrices
from train.engines.ranks import Ranks
from train.errors import MicroBatchTooLarge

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
        self._move_model()
        self._trained = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        matrices = hidden_matrices(self.model) if training.optimizer == "muon" else {}
        self._muon = Muon(matrices, training) if matrices else None
        self._under_adam = {n: p for n, p in self._trained.items() if n not in matrices}
        self._adam = adamw(self._under_adam.values(), training)
        #: The names of the tensors that the optimisers keep.
        self.state_keys = (*ADAM_STATE, MUON_STATE) if matrices else ADAM_STATE
        self._accelerator = self._make_accelerator()
        self._module, self._optimizer = self._accelerator.prepare(objective, self._adam)
        if isinstance(self._module, nn.parallel.DistributedDataParallel):
            self._module.forward_sync_buffers = False  # Accelerate knows only its deprecated name

    def _move_model(self) -> None:
        self.model.to(self.ranks.device)

    def _make_accelerator(self) -> Any:
        ddp = DistributedDataParallelKwargs(
            gradient_as_bucket_view=True,
            find_unused_parameters=self.model.config.model_type not in _DENSE,
        )
        return Accelerator(
            cpu=self.ranks.device.type == "cpu",
            mixed_precision="no",
            dynamo_backend="no",
            kwargs_handlers=[ddp],
        )

    def step(
        self,
        tensors: Mapping[str, Tensor],
        counted: int,
        learning_rate: float,
        seed: tuple[int, ...],
    ) -> Tensor:
        """Train on this rank's rows; give the global mean loss and the norm before clipping.

        `counted` is the number of positions with a loss in the global batch. Dividing each sum by
        it weighs all positions alike, however they fall among ranks and micro-batches.
        """
        try:
            return self._step(tensors, counted, learning_rate, seed)
        except torch.OutOfMemoryError:
            if self.layout.micro_batch_size == 1:
                raise
            raise MicroBatchTooLarge(self.layout.micro_batch_size) from None

    def _step(
        self,
        tensors: Mapping[str, Tensor],
        counted: int,
        learning_rate: float,
        seed: tuple[int, ...],
    ) -> Tensor:
        device, accumulation_steps = self.ranks.device, self.layout.accumulation_steps
        counted = max(counted, 1)
        for group in self._adam.param_groups:
            group["lr"] = learning_rate
        on_device = {key: tensor.to(device, non_blocking=True) for key, tensor in tensors.items()}
        total = torch.zeros((), device=device)
        for index in range(accumulation_steps):
            self._seed_dropout((*seed, self.ranks.rank * accumulation_steps + index))
            micro_batch = {
                key: tensor.chunk(accumulation_steps)[index] for key, tensor in on_device.items()
            }
            with self._accumulating(is_last=index == accumulation_steps - 1):
                minimised, loss = self._module(**micro_batch)
                # The engines average gradients over the ranks, and we want their sum.
                self._backward(minimised * (self.ranks.size / counted))
            total += loss
        return torch.stack([self.ranks.sum(total) / counted, self._update(learning_rate)])

    def _seed_dropout(self, entropy: tuple[int, ...]) -> None:
        """From the micro-batch alone, so that no generator's state has to be saved."""
        seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _accumulating(self, is_last: bool) -> AbstractContextManager[Any]:
        return nullcontext() if is_last else self._accelerator.no_sync(self._module)

    def _backward(self, loss: Tensor) -> None:
        self._accelerator.backward(loss * self._accelerator.gradient_accumulation_steps)

    def _update(self, learning_rate: float) -> Tensor:
        parameters = list(self._trained.values())
        for parameter in parameters:
            if parameter.grad is None:  # as under ZeRO, an idle parameter has a zero gradient
                parameter.grad = torch.zeros_like(parameter)
        norm: Tensor = self._accelerator.clip_grad_norm_(
            parameters, self._training.max_grad_norm or inf
        )
        self._optimizer.step()
        self._optimizer.zero_grad()
        if self._muon:
            self._muon.step(learning_rate)
        return norm

    def weights(self) -> dict[str, Tensor]:
        """The whole state dict on the writer's CPU, with tied weights still tied."""
        state = self.model.state_dict(keep_vars=True)
        distinct = {id(tensor): tensor for tensor in state.values()}
        whole = self._collect(distinct, self._whole_weight)
        return {name: whole[id(tensor)] for name, tensor in state.items() if whole}

    def optimizer_state(self, key: str) -> dict[str, Tensor]:
        """One of `state_keys` for each parameter that has it, whole and on the writer's CPU."""
        if self._muon and key == MUON_STATE:
            return self._collect(self._muon.momentum, lambda momentum: momentum)
        return self._collect(
            self._under_adam, lambda parameter: self._whole_adam_state(parameter, key)
        )

    def load_optimizer_state(self, key: str, read: Callable[[str], Tensor], steps: int) -> None:
        """Needs one step before it, which makes the optimiser's state."""
        if self._muon and key == MUON_STATE:
            for name, momentum in self._muon.momentum.items():
                momentum.copy_(read(name))
            return
        for name, parameter in self._under_adam.items():
            self._set_adam_state(parameter, key, read(name).to(self.ranks.device))
        for state in self._adam.state.values():
            state["step"].fill_(steps)

    def _collect(
        self, tensors: Mapping[Any, Any], whole: Callable[[Any], Tensor]
    ) -> dict[Any, Tensor]:
        fetched = ((name, whole(tensor)) for name, tensor in tensors.items())
        return {name: tensor.detach().cpu() for name, tensor in fetched if self.ranks.writes}

    def _whole_weight(self, tensor: Tensor) -> Tensor:
        return tensor

    def _whole_adam_state(self, parameter: nn.Parameter, key: str) -> Tensor:
        state: Tensor = self._adam.state[parameter][key]
        return state

    def _set_adam_state(self, parameter: nn.Parameter, key: str, value: Tensor) -> None:
        self._adam.state[parameter][key].copy_(value)
