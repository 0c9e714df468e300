"""The keys of `params.yaml`, with their types."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from data_interventions.config import DecontaminationConfig, PoolConfig, SourceConfig
from data_interventions.instructions.config import InstructionsConfig
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.comparison.config import ComparisonConfig
from pipeline.config.grid import FactorConfig
from pipeline.config.launcher import LauncherConfig
from pipeline.config.mixtures import MixturesConfig
from pipeline.config.tuning import TuningConfig
from shadows_core.schema import parse
from train.config import ModelConfig, TrainingConfig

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


def parse_settings(params: Mapping[str, Any]) -> Settings:
    return parse(Settings, {key: value for key, value in params.items() if key not in GENERATED})


def keys_of(group: str) -> list[str]:
    """The settings of a group such as `training`."""
    kind: Any = next((one.type for one in fields(Settings) if one.name == group), None)
    return [one.name for one in fields(kind)] if is_dataclass(kind) else []
