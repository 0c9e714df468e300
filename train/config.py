"""The settings of a run: the model and the training are the experiment, the launcher is not."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from shadows_core.errors import InputError
from shadows_core.schema import added_later

#: The training settings that act through the learning rate alone.
SCHEDULE_KEYS = (
    "learning_rate",
    "schedule",
    "warmup_fraction",
    "decay_fraction",
    "final_rate_fraction",
)

Part = Literal["vision", "projector", "decoder"]

_PARAMETERS: dict[Part, tuple[str, ...]] = {
    "vision": ("*vision_tower.*",),
    "projector": ("*multi_modal_projector.*",),
    "decoder": ("*language_model.*", "*lm_head.*"),
}
#: LLaVA reads the encoder before its last norm, and DDP would wait for that gradient.
_UNUSED = "*vision_tower*.post_layernorm.*"


def _require_positive(config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} is {value}. Set it to a number above 0.")


def _require_not_negative(config: object, *names: str) -> None:
    for name in names:
        if not 0 <= (value := getattr(config, name)) < math.inf:
            raise InputError(f"{name} is {value}. Set it to 0 or more.")


def _require_fraction(config: object, *names: str) -> None:
    for name in names:
        if not 0 <= (value := getattr(config, name)) <= 1:
            raise InputError(f"{name} is {value}. Set it to a fraction from 0 to 1.")


@dataclass(frozen=True)
class ModelConfig:
    """A causal architecture of transformers and its sizes, or a released model to continue."""

    architecture: str = "qwen3"
    layers: int = 4
    hidden_size: int = 128
    intermediate_size: int = 384
    heads: int = 4
    kv_heads: int | None = None
    head_size: int | None = None
    tie_embeddings: bool = True
    options: dict[str, Any] = field(default_factory=dict)
    pretrained: str | None = None
    revision: str | None = None

    def __post_init__(self) -> None:
        _require_positive(
            self, "layers", "hidden_size", "intermediate_size", "heads", "kv_heads", "head_size"
        )
        if self.head_size is None and self.hidden_size % self.heads:
            raise InputError(
                f"hidden_size {self.hidden_size} is no multiple of heads {self.heads}. "
                "Change one of them, or set head_size."
            )
        if self.heads % (self.kv_heads or self.heads):
            raise InputError(
                f"kv_heads {self.kv_heads} does not divide heads {self.heads}. Change one of them."
            )
        if self.revision is not None and self.pretrained is None:
            raise InputError("revision is set but pretrained is not. Name the model as well.")


@dataclass(frozen=True)
class TrainingConfig:
    """The optimisation. Every key but `save_every` determines the result."""

    steps: int = 360
    batch_size: int = 8
    sequence_length: int = 128
    learning_rate: float = 2e-3
    schedule: Literal["cosine", "constant", "linear", "wsd", "wsd_sqrt"] = "cosine"
    warmup_fraction: float = 0.1
    decay_fraction: float = 0.2
    final_rate_fraction: float = 0.1
    weight_decay: float = 0.1
    beta1: float = 0.9
    beta2: float = 0.95
    epsilon: float = 1e-8
    max_grad_norm: float | None = 1.0
    precision: Literal["float32", "tf32", "bf16"] = "float32"
    freeze: tuple[str, ...] = ()
    checkpoints: tuple[float, ...] = (2 / 72, 20 / 72, 40 / 72, 60 / 72)
    save_every: int = 100
    #: Read by whatever makes the batches; the trainer takes them as they come.
    shuffle_rows: bool = added_later(False)
    optimizer: Literal["adamw", "muon"] = added_later("adamw")
    muon_momentum: float = added_later(0.95)

    def __post_init__(self) -> None:
        _require_positive(self, "steps", "batch_size", "sequence_length", "save_every")
        _require_positive(self, "learning_rate", "epsilon", "max_grad_norm")
        _require_not_negative(self, "weight_decay")
        _require_fraction(self, "warmup_fraction", "decay_fraction", "final_rate_fraction")
        for name in ("beta1", "beta2", "muon_momentum"):
            if not 0 <= (beta := getattr(self, name)) < 1:
                raise InputError(f"{name} is {beta}. Set it to at least 0 and less than 1.")
        if self.has_stable_phase and self.warmup_fraction + self.decay_fraction > 1:
            raise InputError(
                "warmup_fraction and decay_fraction add up to more than 1. Lower one of them."
            )
        for fraction in self.checkpoints:
            if not 0 <= fraction <= 1:
                raise InputError(
                    f"checkpoints holds {fraction}. Give fractions of training from 0 to 1, "
                    "not steps."
                )

    @property
    def has_stable_phase(self) -> bool:
        """Whether the learning rate stays at its peak until the last `decay_fraction`."""
        return self.schedule in ("wsd", "wsd_sqrt")

    @property
    def tokens(self) -> int:
        """The token budget of a run."""
        return self.steps * self.batch_size * self.sequence_length

    @property
    def checkpoint_steps(self) -> tuple[int, ...]:
        """The steps that are kept as checkpoints, ascending; always 0 and the last."""
        chosen = {max(1, round(part * self.steps)) for part in self.checkpoints if part > 0}
        return tuple(sorted({0, self.steps} | chosen))


@dataclass(frozen=True)
class LaunchConfig:
    """How a run uses the hardware. Nothing here changes the experiment."""

    engine: Literal["auto", "ddp", "deepspeed"] = "auto"
    zero_stage: int = 2
    processes: int = 1
    nodes: int = 1
    main_address: str | None = None
    main_port: int | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    micro_batch_size: int | None = None
    activation_checkpointing: bool = False
    attention: str | None = None
    compile: bool | None = None
    deterministic: bool = False
    timeout_minutes: float = 30.0
    log_every: int = 10
    trackers: tuple[Literal["wandb", "tensorboard"], ...] = ()
    save_minutes: float | None = 15.0
    runs_per_gpu: int = 1

    def __post_init__(self) -> None:
        _require_positive(
            self, "processes", "nodes", "micro_batch_size", "timeout_minutes", "log_every"
        )
        _require_positive(self, "save_minutes", "runs_per_gpu")
        if self.runs_per_gpu > 1 and self.world_size > 1:
            raise InputError(
                f"runs_per_gpu is {self.runs_per_gpu}, but a run has {self.world_size} processes, "
                "which would wait for each other's turns. Set processes=1 and nodes=1, or "
                "runs_per_gpu=1."
            )
        if self.zero_stage not in (1, 2, 3):
            raise InputError(f"zero_stage is {self.zero_stage}. Set it to 1, 2 or 3.")
        if self.main_port is not None and not 0 < self.main_port < 65536:
            raise InputError(f"main_port is {self.main_port}. Set it to a port from 1 to 65535.")
        if self.compile and self.shards_weights:
            raise InputError(
                "compile is true, but ZeRO 3 fetches weights in hooks that cannot be compiled. "
                "Set zero_stage=2 or compile=false."
            )

    @property
    def world_size(self) -> int:
        """The number of processes on all nodes together."""
        return self.processes * self.nodes

    @property
    def shards_weights(self) -> bool:
        """Whether each process holds only a part of the weights."""
        return self.engine == "deepspeed" and self.zero_stage == 3


def learning_rate(training: TrainingConfig, step: int) -> float:
    """The learning rate of the update that consumes batch `step`, counted from 0.

    It is a pure function of the step, so that no engine or resume can shift it.
    """
    peak, steps = training.learning_rate, training.steps
    warmup = round(training.warmup_fraction * steps)
    if step < warmup:
        return peak * (step + 1) / warmup

    decay_start = warmup
    if training.has_stable_phase:
        decay_start = max(warmup, steps - round(training.decay_fraction * steps))
    if training.schedule == "constant" or step <= decay_start:
        return peak

    done = (step - decay_start) / (steps - decay_start)
    if training.schedule == "cosine":
        left = (1 + math.cos(math.pi * done)) / 2
    else:
        left = 1 - (math.sqrt(done) if training.schedule == "wsd_sqrt" else done)
    return peak * (training.final_rate_fraction + (1 - training.final_rate_fraction) * left)


@dataclass(frozen=True)
class VisionConfig:
    enabled: bool = False
    image_size: int = 64
    patch_size: int = 16
    layers: int = 2
    hidden_size: int = 64
    intermediate_size: int = 128
    heads: int = 4
    frozen: tuple[Part, ...] = ()

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if type(value) is int and value < 1:
                raise InputError(f"{key} is {value}. Set it to a number above 0.")
        for whole, part in (("image_size", "patch_size"), ("hidden_size", "heads")):
            if getattr(self, whole) % getattr(self, part):
                raise InputError(f"{whole} is no multiple of {part}. Change one of them.")
        if self.frozen and not self.enabled:
            raise InputError("frozen is set but enabled is not. Use tuning.training.freeze.")
        if set(self.frozen) == set(_PARAMETERS):
            raise InputError("frozen names every part. Leave one to train.")

    @property
    def tokens_an_image(self) -> int:
        return (self.image_size // self.patch_size) ** 2

    @property
    def freeze(self) -> tuple[str, ...]:
        """All that is not trained, as patterns for `TrainingConfig.freeze`."""
        return (*(pattern for part in self.frozen for pattern in _PARAMETERS[part]), _UNUSED)


@dataclass(frozen=True)
class BatchLayout:
    """Each process takes `accumulation_steps` micro-batches of `micro_batch_size` rows."""

    micro_batch_size: int
    accumulation_steps: int

    def rows(self, rank: int) -> slice:
        local_rows = self.micro_batch_size * self.accumulation_steps
        return slice(rank * local_rows, (rank + 1) * local_rows)


def rows_per_process(batch_size: int, world_size: int) -> int:
    if batch_size % world_size:
        raise InputError(
            f"training.batch_size is {batch_size}, which {world_size} processes cannot share "
            f"equally. Make launcher.processes times launcher.nodes a divisor of {batch_size}."
        )
    return batch_size // world_size


def batch_layout(batch_size: int, world_size: int, most_rows: int) -> BatchLayout:
    """The fewest micro-batches of one shape with at most `most_rows` rows each."""
    local_rows = rows_per_process(batch_size, world_size)
    size = max(n for n in range(1, min(local_rows, max(1, most_rows)) + 1) if local_rows % n == 0)
    return BatchLayout(size, local_rows // size)
