"""The validated content of `params.yaml`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_interventions.config import DecontaminationConfig, PoolConfig, SourceConfig
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.comparison.config import ComparisonConfig
from pipeline.config.conditions import Condition, resolve_conditions
from pipeline.config.launcher import LauncherConfig
from pipeline.job import Runtime
from pipeline.layout import Layout, Run
from shadows_core.errors import InputError
from shadows_core.schema import parse
from train.config import ModelConfig, TrainingConfig

_LARGEST_SEED = 2**32 - 1


@dataclass(frozen=True)
class _Settings:
    """The keys that mean the same in `params.yaml` and in a `Study`."""

    preset: str
    seeds: tuple[int, ...]
    source: SourceConfig
    pool: PoolConfig
    decontamination: DecontaminationConfig
    model: ModelConfig
    training: TrainingConfig
    benchmarks: dict[str, BenchmarkConfig]
    comparison: ComparisonConfig
    launcher: LauncherConfig
    keep_runs: bool


@dataclass(frozen=True)
class _Params(_Settings):
    conditions: dict[str, Any]
    matrix: dict[str, tuple[str, ...]]
    conf_fingerprint: str


@dataclass(frozen=True)
class Study(_Settings):
    #: Each control comes before the conditions that are compared with it.
    conditions: dict[str, Condition]
    #: Relative paths in the settings start here.
    root: Path

    @property
    def layout(self) -> Layout:
        return Layout(self.root)

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.launcher, self.training.save_every)

    @property
    def runs(self) -> list[Run]:
        return [Run(name, seed) for name in self.conditions for seed in self.seeds]

    def lineage(self, name: str) -> list[Condition]:
        """The chain of controls from the baseline down to this condition, itself included."""
        condition = self.conditions[name]
        return [*(self.lineage(condition.compare_to) if condition.compare_to else []), condition]


def parse_study(params: Mapping[str, Any], root: Path) -> Study:
    """Validate the content of `params.yaml`."""
    parsed = parse(_Params, params)
    _check_seeds(parsed.seeds)
    conditions = resolve_conditions(parsed.conditions, parsed.training)
    if not conditions:
        raise InputError("conditions is empty. Add a file to conf/conditions/.")
    if set(parsed.matrix.get("conditions", ())) != set(conditions):
        raise InputError(
            "params.yaml: matrix.conditions does not list the conditions. The file is generated: "
            "make the change with `shadows configure` or in conf/."
        )
    settings = {field.name: getattr(parsed, field.name) for field in dataclasses.fields(_Settings)}
    return Study(**settings | {"pool": _pool_for(parsed)}, conditions=conditions, root=root)


def _check_seeds(seeds: tuple[int, ...]) -> None:
    if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= s <= _LARGEST_SEED for s in seeds):
        raise InputError(
            f"seeds is {list(seeds)}, but should be one or more different whole numbers from 0 to "
            f"{_LARGEST_SEED}, such as [0,1,2]."
        )


def _pool_for(params: _Params) -> PoolConfig:
    """A released model is continued with its own tokenizer."""
    model, tokenizer = params.model, params.pool.tokenizer
    if not model.pretrained:
        return params.pool
    if tokenizer.name not in (None, model.pretrained):
        raise InputError(
            f'pool.tokenizer.name is "{tokenizer.name}", but model.pretrained needs the tokenizer '
            f'of "{model.pretrained}". Set pool.tokenizer.name=null.'
        )
    tokenizer = dataclasses.replace(tokenizer, name=model.pretrained, revision=model.revision)
    return dataclasses.replace(params.pool, tokenizer=tokenizer)
