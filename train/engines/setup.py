"""From a model on the CPU to an engine that suits the launcher and the machine."""

from dataclasses import dataclass
from typing import Any

import torch

from shadows_core.errors import InputError, note
from train.config import LaunchConfig, TrainingConfig
from train.cost import peak_flops, size_of
from train.engines import hardware
from train.engines.engine import Engine
from train.engines.memory import fixed_bytes, row_bytes
from train.engines.objective import Objective
from train.engines.ranks import Ranks
from train.tracking import Throughput


@dataclass(frozen=True)
class Setup:
    engine: Engine
    throughput: Throughput
    parameters: int
    #: What was chosen, for run.json.
    hardware: dict[str, Any]
    #: The most memory that this process should need.
    estimated_bytes: float


def set_up(model: Any, training: TrainingConfig, launcher: LaunchConfig, ranks: Ranks) -> Setup:
    device, size = ranks.device, size_of(model)
    hardware.configure(device, training, launcher)
    flops_per_token = size.flops_per_token(training.sequence_length)
    compiled = hardware.should_compile(flops_per_token * training.tokens, launcher, device.type)
    compiled = compiled and _can_compile(launcher, ranks)

    if launcher.activation_checkpointing:
        if not model.supports_gradient_checkpointing:
            raise InputError(
                f"{model.config.model_type} cannot recompute its layers. "
                "Set launcher.activation_checkpointing=false."
            )
        model.activation_checkpointing_enable()
    objective = Objective(model, training.precision, device, compiled)
    if launcher.attention:  # only now, since Objective tries the model on the CPU
        try:
            model.set_attn_implementation(launcher.attention)
        except (ImportError, ValueError) as error:
            raise InputError(f"launcher.attention: {error} Or set it to null.") from None
    unfused = objective.unfused()
    gpu_bytes = None
    if device.type == "cuda":
        gpu_bytes = min(ranks.gather(torch.cuda.get_device_properties(device).total_memory))
    layout = hardware.choose_layout(size, training, launcher, gpu_bytes, unfused)
    if launcher.engine == "deepspeed":
        from train.engines.zero import ZeroEngine

        engine: Engine = ZeroEngine(objective, training, layout, ranks, launcher.zero_stage)
        engine_name = f"zero{launcher.zero_stage}"
    else:
        engine = Engine(objective, training, layout, ranks)
        engine_name = "ddp" if ranks.size > 1 else "single"

    name = hardware.device_name(device)
    peak = peak_flops(name, training.precision)
    tokens_a_step = training.batch_size * training.sequence_length
    return Setup(
        engine,
        Throughput(tokens_a_step, flops_per_token, peak and peak * ranks.size),
        size.parameters,
        {
            "device": name,
            "engine": engine_name,
            "nodes": launcher.nodes,
            "processes": ranks.size,
            "threads": torch.get_num_threads(),
            "micro_batch_size": layout.micro_batch_size,
            "accumulation": layout.accumulation_steps,
            "activation_checkpointing": launcher.activation_checkpointing,
            "attention": model.config._attn_implementation,
            "compiled": compiled,
        },
        fixed_bytes(size, unfused, launcher)
        + layout.micro_batch_size * row_bytes(size, unfused, training, launcher),
    )


def _can_compile(launcher: LaunchConfig, ranks: Ranks) -> bool:
    """Collective. A run that did not ask for compiling goes on without it."""
    cause = next(filter(None, ranks.gather(hardware.why_no_compiling(ranks.device))), None)
    if cause and launcher.compile:
        raise InputError(f"launcher.compile is true, but {cause}")
    if cause and ranks.writes:
        note(f"Training is not compiled, which is slower, as {cause}")
    return cause is None
