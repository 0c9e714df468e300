"""What a run costs in parameters, FLOPs and disk, before anything is spent."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from train.architecture import family_errors, model_class, stored_config, transformers_config
from train.config import ModelConfig, TrainingConfig

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_FLOAT32_BYTES = 4
#: A resume checkpoint holds the weights and at most two tensors of optimiser state.
_TENSORS_A_PARAMETER = 3
#: Two are kept, and the older goes only once a third is whole.
_RESUME_CHECKPOINTS_AT_ONCE = 3

#: Dense bf16 FLOP/s from the makers' data sheets, by a part of the device's name; first match.
_PEAK_FLOPS = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H200 NVL": 835e12,
    "H100": 989e12,
    "H200": 989e12,
    "B200": 2250e12,
    "A100": 312e12,
    "L40S": 362e12,
}


@dataclass(frozen=True)
class ModelSize:
    """The numbers of a model that decide its cost."""

    parameters: int
    #: Those that multiply every token: the head, but not the tables that are only looked up.
    multiplied: int
    layers: int
    hidden_size: int
    #: Heads times the size of a head.
    attention_width: int
    vocabulary: int

    def flops_per_token(self, sequence_length: int) -> int:
        """Forward and backward, without recomputation, and with attention counted in full."""
        return 6 * self.multiplied + 12 * self.layers * self.attention_width * sequence_length


@dataclass(frozen=True)
class RunCost:
    parameters: int
    tokens: int
    flops: int
    #: Of all the checkpoints together.
    checkpoint_bytes: int
    #: The most that resume state takes while the run is unfinished.
    resume_bytes: int

    @property
    def state_bytes(self) -> int:
        """Of one resume checkpoint, or of a state that is kept for other runs."""
        return self.resume_bytes // _RESUME_CHECKPOINTS_AT_ONCE


def run_cost(size: ModelSize, training: TrainingConfig) -> RunCost:
    weight_bytes = size.parameters * _FLOAT32_BYTES
    return RunCost(
        parameters=size.parameters,
        tokens=training.tokens,
        flops=training.tokens * size.flops_per_token(training.sequence_length),
        checkpoint_bytes=weight_bytes * len(training.checkpoint_steps),
        resume_bytes=weight_bytes * _TENSORS_A_PARAMETER * _RESUME_CHECKPOINTS_AT_ONCE,
    )


def model_size(
    model: ModelConfig, vocabulary: int, sequence_length: int, start: Path | None = None
) -> ModelSize:
    """The size of a model, or of the one whose `config.json` is in the folder `start`.

    Plain Qwen3 has a closed form. Any other model is built without weights, which imports torch.
    """
    if start is None and has_closed_form(model):
        return _qwen3_size(model, vocabulary)

    import torch

    if start is None:
        config = transformers_config(model, vocabulary, sequence_length)
    else:
        config = stored_config(start, sequence_length)
    with family_errors(config.model_type), torch.device("meta"):
        return size_of(model_class(config).from_config(config))


def has_closed_form(model: ModelConfig) -> bool:
    return model.architecture == "qwen3" and not model.options


def _qwen3_size(model: ModelConfig, vocabulary: int) -> ModelSize:
    hidden, head_size = model.hidden_size, model.head_size or model.hidden_size // model.heads
    attention = 2 * hidden * head_size * (model.heads + (model.kv_heads or model.heads))
    matrices = model.layers * (attention + 3 * hidden * model.intermediate_size)
    norms = model.layers * 2 * (hidden + head_size) + hidden
    table = vocabulary * hidden
    return ModelSize(
        parameters=matrices + norms + table * (1 if model.tie_embeddings else 2),
        multiplied=matrices + table,
        layers=model.layers,
        hidden_size=hidden,
        attention_width=model.heads * head_size,
        vocabulary=vocabulary,
    )


def size_of(model: "PreTrainedModel") -> ModelSize:
    """The size of a built model."""
    from torch import nn

    config = model.config.get_text_config()
    experts = getattr(config, "num_experts", None) or getattr(config, "num_local_experts", None)
    active = (getattr(config, "num_experts_per_tok", None) or experts) / experts if experts else 1
    multiplied = sum(
        round(parameter.numel() * (active if "experts" in name.split(".") else 1))
        for name, module in model.named_modules()
        if not isinstance(module, nn.Embedding)
        for parameter in module.parameters(recurse=False)
        if parameter.ndim > 1
    )
    vocabulary, hidden = model.get_input_embeddings().weight.shape
    heads = getattr(config, "num_attention_heads", 0)
    return ModelSize(
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        multiplied=multiplied,
        layers=getattr(config, "num_hidden_layers", 1),
        hidden_size=hidden,
        attention_width=heads and heads * (vars(config).get("head_dim") or hidden // heads),
        vocabulary=vocabulary,
    )


def peak_flops(device_name: str, precision: str) -> float | None:
    """The FLOP/s of one device, or None where no figure is known."""
    peak = next((flops for name, flops in _PEAK_FLOPS.items() if name in device_name), None)
    if peak is None or precision == "float32":  # float32 does not use the tensor cores
        return None
    return peak if precision == "bf16" else peak / 2
