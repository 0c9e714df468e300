"""The keys of `params.yaml`, with their types."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from data_interventions.config import DecontaminationConfig, PoolConfig, SourceConfig, TargetConfig
from data_interventions.instructions.config import InstructionsConfig
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.effects.config import ComparisonConfig
from pipeline.config.launcher import LauncherConfig
from pipeline.config.runs.grid import FactorConfig
from pipeline.config.runs.mixtures import MixturesConfig
from shadows_core.errors import InputError
from shadows_core.schema import parse
from train.config import ModelConfig, TrainingConfig, VisionConfig


@dataclass(frozen=True)
class TuningConfig:
    """`conf/tuning/default.yaml` explains each key."""

    enabled: bool = True
    start: str | None = None
    pretrained: str | None = None
    revision: str | None = None
    removed_fraction: float = 0.75
    packing: bool = True
    #: Off unless conf/ sets it, so that a study without the key keeps its runs.
    packing_with_images: bool = False
    fill: float | None = None
    training: dict[str, Any] = field(default_factory=dict)
    vision: VisionConfig = field(default_factory=VisionConfig)

    def __post_init__(self) -> None:
        if self.start and self.pretrained:
            raise InputError("start and pretrained are both set. Set one to null.")
        if self.revision and not self.pretrained:
            raise InputError("revision is set but pretrained is not. Name the model as well.")
        for key in ("removed_fraction", "fill"):
            if (value := getattr(self, key)) is not None and not 0 < value <= 1:
                raise InputError(f"{key} is {value}, but should be above 0 and at most 1.")


#: The keys that are worked out from the others.
GENERATED = ("matrix", "conf_fingerprint")


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: str
    seeds: tuple[int, ...]
    source: SourceConfig
    pool: PoolConfig
    decontamination: DecontaminationConfig
    model: ModelConfig
    training: TrainingConfig
    instructions: InstructionsConfig
    tuning: TuningConfig
    benchmarks: dict[str, BenchmarkConfig]
    comparison: ComparisonConfig
    launcher: LauncherConfig
    keep_runs: bool
    conditions: dict[str, Any]
    follow_ups: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, FactorConfig] = field(default_factory=dict)
    mixtures: MixturesConfig | None = None
    target: TargetConfig = field(default_factory=TargetConfig)


def parse_settings(params: Mapping[str, Any]) -> Settings:
    return parse(Settings, {key: value for key, value in params.items() if key not in GENERATED})


def keys_of(group: str) -> list[str]:
    """The settings of a group such as `training`."""
    kind: Any = next((one.type for one in fields(Settings) if one.name == group), None)
    return [one.name for one in fields(kind)] if is_dataclass(kind) else []
