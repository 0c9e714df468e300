"""The module that an engine trains: a model with its loss, precision and fast paths."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from shadows_core.models.onednn import prefers_onednn
from train.engines.memory import Unfused
from train.kernels.experts import use_bf16_experts
from train.kernels.loss import chunk_rows, loss_and_gradient, with_loss_head
from train.kernels.matmul import use_onednn
from train.kernels.norm import use_fast_norms
from train.plan import IGNORED


class Objective(nn.Module):
    """Takes a model that is still on the CPU, and changes how it computes, but no weight."""

    def __init__(self, model: Any, precision: str, device: torch.device, compiled: bool) -> None:
        super().__init__()
        self.model = model.train()
        self.config = model.config  # Accelerate looks for it
        self._bf16 = precision == "bf16"
        self._device_type = device.type
        head = with_loss_head(model)
        self._chunks_loss = head is not None
        if head is not None:
            # Their number varies, which would make a GPU wait for the host, or compile anew.
            head.skips_ignored = device.type == "cpu" and not compiled
        if device.type == "cpu" and not self._bf16 and prefers_onednn():
            use_onednn(model)
        if self._bf16:
            use_bf16_experts(model)
        if compiled:
            self._compile()
        else:
            use_fast_norms(model)

    def _compile(self) -> None:
        # The layers share one compiled graph, so compiling takes as long at any depth, and DDP
        # can still send one layer's gradients while it computes the next.
        for module in self.model.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.compile(dynamic=False)
        if self._chunks_loss:
            head = self.model.get_output_embeddings()
            head.softmax = torch.compile(loss_and_gradient, dynamic=False)

    def unfused(self) -> Unfused:
        config = self.config.get_text_config()
        is_eager = config._attn_implementation == "eager"
        heads = getattr(config, "num_attention_heads", 0) if is_eager else 0
        vocabulary = self.model.get_input_embeddings().weight.shape[0]
        is_capped = bool(getattr(config, "attn_logit_softcapping", None))
        drops = any(getattr(config, key, 0) for key in ("attention_dropout", "attn_pdrop"))
        rows = chunk_rows(self._device_type, vocabulary) if self._chunks_loss else None
        return Unfused(heads, is_capped + 2 * drops, vocabulary, rows)

    def forward(self, targets: Tensor, **inputs: Any) -> tuple[Tensor, Tensor]:
        """What is minimised, and the cross-entropy in it; both summed over the positions."""
        if inputs.keys() == {"input_ids"} and self._needs_no_mask():
            # Otherwise transformers looks for packed sequences, and the host waits for the answer.
            inputs["attention_mask"] = {"full_attention": None}
        if (has_image := inputs.pop("has_image", None)) is not None:
            # Packed rows have slots for their images; the model takes one list of them all.
            inputs["pixel_values"] = inputs["pixel_values"][has_image]
        # Autocast is ours, not the engine's: DeepSpeed's bf16 would also round the weights.
        with torch.autocast(self._device_type, torch.bfloat16, enabled=self._bf16):
            outputs, loss = self._loss(targets, inputs)
        balance = getattr(outputs, "aux_loss", None)  # of a mixture of experts' router
        if balance is None:
            return loss, loss.detach()
        weight = self.config.get_text_config().router_aux_loss_coef
        return loss + weight * balance * (targets != IGNORED).sum(), loss.detach()

    def _loss(self, targets: Tensor, inputs: dict[str, Any]) -> tuple[Any, Tensor]:
        if not self._chunks_loss:
            outputs = self.model(**inputs, use_cache=False)
            logits = outputs.logits.flatten(0, 1).float()
            return outputs, nn.functional.cross_entropy(
                logits, targets.flatten(), ignore_index=IGNORED, reduction="sum"
            )
        head = self.model.get_output_embeddings()
        head.targets = targets
        try:
            outputs = self.model(**inputs, use_cache=False)
        finally:
            head.targets = None
        return outputs, outputs.logits.sum()

    def _needs_no_mask(self) -> bool:
        return bool(
            self.config.model_type == "qwen3"
            and self.config._attn_implementation != "eager"
            and self.config._attn_implementation != "flex_attention"
            and "sliding_attention" not in self.config.layer_types
        )
