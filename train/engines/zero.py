"""The same step under DeepSpeed's ZeRO. Only runs that use DeepSpeed import this module."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import deepspeed
import torch
from accelerate import Accelerator, DeepSpeedPlugin
from deepspeed.utils import safe_get_full_optimizer_state, safe_set_full_optimizer_state
from torch import Tensor, nn
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from train.config import BatchLayout, TrainingConfig
from train.engines.engine import Engine
from train.engines.objective import Objective
from train.engines.optimizers import ADAM_STATE
from train.engines.ranks import Ranks

_LARGEST_BUCKET = 50_000_000


class ZeroEngine(Engine):
    def __init__(
        self,
        objective: Objective,
        training: TrainingConfig,
        layout: BatchLayout,
        ranks: Ranks,
        stage: int,
    ) -> None:
        self._stage = stage
        super().__init__(objective, training, layout, ranks)
        # Otherwise transformers would divide a probe's model too, and wait for the other ranks.
        unset_hf_deepspeed_config()
        # ZeRO 1 and 2 look for Adam's state once, when only the first group has stepped, and never
        # find that of the others. So it is made beforehand. (ZeRO 3 leaves the groups empty.)
        for group in self._adam.param_groups:
            for shard in group["params"]:
                zeros = {key: torch.zeros_like(shard) for key in ADAM_STATE}
                self._adam.state[shard] = {"step": shard.new_zeros(()), **zeros}

    def _move_model(self) -> None:
        if self._stage < 3:  # a model that needs ZeRO 3 may not fit on one GPU
            super()._move_model()

    def _make_accelerator(self) -> Any:
        # On CPUs DeepSpeed would first build a shared-memory kernel, which takes over a minute,
        # needs a compiler, and spins forever on a dead peer. Gloo does the same job.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        warnings.filterwarnings("ignore", "`torch.distributed", FutureWarning)  # DeepSpeed's calls
        bucket = min(_LARGEST_BUCKET, sum(p.numel() for p in self.model.parameters()))
        config = {
            # All three are spelt out, as Accelerate would derive them from its own rank count.
            "train_batch_size": self._training.batch_size,
            "train_micro_batch_size_per_gpu": self.layout.micro_batch_size,
            "gradient_accumulation_steps": self.layout.accumulation_steps,
            # Accelerate's clip_grad_norm_ does nothing here.
            "gradient_clipping": self._training.max_grad_norm or 0.0,
            "zero_optimization": {
                "stage": self._stage,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": 2 * bucket,
                "overlap_comm": self.ranks.device.type == "cuda",
            },
        }
        plugin = DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)
        accelerator = Accelerator(
            deepspeed_plugin=plugin,
            gradient_accumulation_steps=self.layout.accumulation_steps,
            mixed_precision="no",
            dynamo_backend="no",
        )
        if self._stage == 3:
            deepspeed.init_distributed()
            # One weight at a time goes to the GPU and is cut up. That leaves the buffers.
            deepspeed.zero.Init(self.model, config_dict_or_path=config, dtype=torch.float32)
            super()._move_model()
        return accelerator

    @contextmanager
    def _accumulating(self, is_last: bool) -> Iterator[None]:
        # Accelerate makes DeepSpeed clip and step within the backward pass that has this set.
        self._accelerator.sync_gradients = is_last
        yield

    def _backward(self, loss: Tensor) -> None:
        self._accelerator.backward(loss, scale_wrt_gas=False)

    def _update(self, learning_rate: float) -> Tensor:
        norm = self._module.get_global_grad_norm()
        return torch.as_tensor(norm, dtype=torch.float32, device=self.ranks.device).reshape(())

    def _whole_weight(self, tensor: Tensor) -> Tensor:
        if not hasattr(tensor, "ds_id"):
            return tensor
        # The trained ones are read from the optimiser, which leaves ZeRO's prefetching undisturbed.
        if tensor.requires_grad:
            whole: Tensor = deepspeed.utils.safe_get_full_fp32_param(tensor)
            return whole.clone()
        with deepspeed.zero.GatheredParameters([tensor]):
            return tensor.detach().clone()

    def _whole_adam_state(self, parameter: nn.Parameter, key: str) -> Tensor:
        state: Tensor = safe_get_full_optimizer_state(parameter, key)
        return state

    def _set_adam_state(self, parameter: nn.Parameter, key: str, value: Tensor) -> None:
        if hasattr(parameter, "ds_id"):
            # The whole-tensor setter of ZeRO 3 fails unless the ranks divide the tensor evenly.
            part = parameter.ds_tensor.numel()  # type: ignore[attr-defined]
            padded = nn.functional.pad(value.flatten(), (0, part * self.ranks.size - value.numel()))
            mine = padded.view(self.ranks.size, part)[self.ranks.rank]
            deepspeed.utils.safe_set_local_optimizer_state(parameter, mine, key)
        else:
            safe_set_full_optimizer_state(parameter, value, key)
