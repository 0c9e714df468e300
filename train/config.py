"""The settings of a run: the model and the training are the experiment, the launcher is not."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from shadows_core.errors import InputError
from shadows_core.schema import added_later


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
