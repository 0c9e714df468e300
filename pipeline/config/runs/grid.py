"""The factors of a grid, whose levels change the model or the training of whole comparisons."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

from pipeline.config.runs.conditions import check_name
from pipeline.config.runs.doses import slug
from shadows_core.errors import InputError
from shadows_core.schema import parse, plain
from train.config import ModelConfig, TrainingConfig

#: A study has one tokenizer, and so one released model.
_FIXED = ("model.pretrained", "model.revision", "training.save_every")
_RATE = "training.learning_rate"


@dataclass(frozen=True)
class Level:
    """Changes to the study's settings."""

    model: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)

    @property
    def keys(self) -> set[str]:
        return {f"{group}.{key}" for group, changes in vars(self).items() for key in changes}


@dataclass(frozen=True)
class FactorConfig:
    """Either one key with its values, or named bundles of settings."""

    key: str | None = None
    values: tuple[Any, ...] = ()
    levels: dict[str, Level] = field(default_factory=dict)
    #: The conditions to cross, besides their controls; by default all of pretraining.
    conditions: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Factor:
    name: str
    #: The first is the reference.
    levels: dict[str, Level]
    #: The level that changes nothing, if there is one. Its cells are the uncrossed conditions.
    unchanged: str | None
    conditions: tuple[str, ...] | None


def parse_grid(
    grid: Mapping[str, FactorConfig], model: ModelConfig, training: TrainingConfig
) -> list[Factor]:
    """The factors by name, so that a cell's name does not depend on the order of overrides."""
    factors = [parse_factor(n, grid[n], f"grid.{n}", model, training) for n in sorted(grid)]
    owners: dict[str, str] = {}
    for factor in factors:
        for key in sorted(set().union(*(level.keys for level in factor.levels.values()))):
            if owners.setdefault(key, factor.name) != factor.name and key != _RATE:
                raise InputError(
                    f"grid.{owners[key]} and grid.{factor.name} both set {key}. Keep it in one."
                )
        if len(factor.levels) < 2:
            raise InputError(f"grid.{factor.name} has one level. Give it two or more.")
    return factors


def parse_factor(
    name: str, config: FactorConfig, key: str, model: ModelConfig, training: TrainingConfig
) -> Factor:
    check_name(name, key)
    levels = _levels(config, key)
    names: dict[str, str] = {}
    unchanged = None
    for level_name, level in levels.items():
        if fixed := sorted(level.keys.intersection(_FIXED)):
            raise InputError(f"{key}: all runs of a study share {fixed[0]}. Leave it out.")
        settings = apply_levels([level], model, training, f"{key} ({level_name}): ")
        if (twin := names.setdefault(repr(settings), level_name)) != level_name:
            raise InputError(f"{key}: the levels {twin} and {level_name} are the same. Drop one.")
        if settings == (model, training):
            unchanged = level_name
    return Factor(name, levels, unchanged, config.conditions)


def apply_levels(
    levels: list[Level], model: ModelConfig, training: TrainingConfig, place: str
) -> tuple[ModelConfig, TrainingConfig]:
    """Where several levels set the learning rate, their ratios to the study's multiply."""
    of_model, of_training = plain(model), plain(training)
    for level in levels:
        options = level.model.get("options", {})
        options = of_model["options"] | options if isinstance(options, dict) else options
        of_model |= level.model | {"options": options}
        of_training |= level.training
    if (
        len(rates := [level.training["learning_rate"] for level in levels if _RATE in level.keys])
        > 1
    ):
        rate = prod(rates) / training.learning_rate ** (len(rates) - 1)
        of_training["learning_rate"] = float(f"{rate:.12g}")
    try:
        return parse(ModelConfig, of_model, "model"), parse(TrainingConfig, of_training, "training")
    except InputError as error:
        raise InputError(f"{place}{error}") from None


def _levels(config: FactorConfig, key: str) -> dict[str, Level]:
    if bool(config.levels) == bool(config.key or config.values):
        raise InputError(f"{key} needs either `key` and `values`, or `levels`. Give one of them.")
    if config.levels:
        levels = config.levels
    else:
        group, *path = (config.key or "").split(".")
        if group not in ("model", "training") or not path or not config.values:
            raise InputError(
                f"{key} needs a key of `model` or `training` and its values, as in "
                "{key:training.learning_rate,values:[0.003,0.009]}. For a setting of an "
                "operation, put a list in its place."
            )
        levels = {str(v): Level(**{group: _nested(path, v)}) for v in config.values}
    if len({slug(name).lower() for name in levels}) < max(len(levels), len(config.values)):
        raise InputError(f"{key}: two levels would give their cells one name. Drop or rename one.")
    return levels


def _nested(path: list[str], value: Any) -> Any:
    return {path[0]: _nested(path[1:], value)} if path else value
