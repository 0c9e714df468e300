"""The validated content of `params.yaml`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_interventions.config import DecontaminationConfig, PoolConfig, SourceConfig
from data_interventions.instructions.config import InstructionsConfig
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.comparison.config import ComparisonConfig
from pipeline.config.conditions import Condition, resolve_conditions
from pipeline.config.follow_ups import RELEASED, TuningConfig, resolve_follow_ups, start_of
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
    instructions: InstructionsConfig
    tuning: TuningConfig
    benchmarks: dict[str, BenchmarkConfig]
    comparison: ComparisonConfig
    launcher: LauncherConfig
    keep_runs: bool


@dataclass(frozen=True)
class _Matrix:
    conditions: tuple[str, ...]
    follow_ups: tuple[str, ...]
    runs: tuple[str, ...]
    #: The folder whose `seed<S>` the follow-ups depend on.
    start: str


@dataclass(frozen=True)
class _Params(_Settings):
    conditions: dict[str, Any]
    matrix: _Matrix
    conf_fingerprint: str
    follow_ups: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Study(_Settings):
    #: Each control comes before the conditions that are compared with it. Follow-ups come last.
    conditions: dict[str, Condition]
    #: The conditions that go on from a finished checkpoint, on instruction data.
    follow_ups: tuple[str, ...]
    #: The condition whose last checkpoint that is; None for a released model.
    start: str | None
    #: Relative paths in the settings start here.
    root: Path
    #: Fingerprints of files that several specs need.
    memo: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def layout(self) -> Layout:
        return Layout(self.root)

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.launcher, self.training.save_every, self.keep_runs)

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
    tuning, matrix = parsed.tuning, parsed.matrix
    follow_ups = resolve_follow_ups(parsed.follow_ups, tuning, parsed.training, conditions)
    controls = {n: conditions[n].compare_to for n in matrix.conditions if n in conditions}
    start = None if tuning.pretrained else start_of(tuning.start, controls)
    listed = (set(matrix.conditions), set(matrix.follow_ups), set(matrix.runs), matrix.start)
    folder = f"runs/{start}" if start else RELEASED
    if listed != (set(conditions), set(follow_ups), {*conditions, *follow_ups}, folder):
        raise InputError(
            "params.yaml: matrix does not list the conditions. The file is generated: "
            "make the change with `shadows configure` or in conf/."
        )
    settings = {key.name: getattr(parsed, key.name) for key in dataclasses.fields(_Settings)}
    settings["pool"] = _pool_for(parsed)
    return Study(
        **settings,
        conditions=conditions | follow_ups,
        follow_ups=tuple(follow_ups),
        start=start,
        root=root,
    )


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
