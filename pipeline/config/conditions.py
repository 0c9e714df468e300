"""Conditions: as the user writes them, and resolved against their controls."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from data_interventions.operations import parse_operation
from pipeline.config.doses import expand_doses
from shadows_core.errors import InputError, nearest
from shadows_core.schema import parse, plain
from train.config import TrainingConfig

DEFAULT_CONTROL = "coverage"

# A name becomes a folder, a DVC stage and a word of a shell command.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class ConditionConfig:
    """A condition as it stands in `params.yaml`."""

    label: str | None = None
    data: tuple[dict[str, Any], ...] = ()
    window: tuple[float, ...] = (0.0, 1.0)
    training: dict[str, Any] = field(default_factory=dict)
    compare_to: str | None = DEFAULT_CONTROL


@dataclass(frozen=True)
class Condition:
    """A condition with its full training settings."""

    name: str
    label: str
    data: tuple[dict[str, Any], ...]
    window: tuple[float, float]
    #: None for a condition that has no control.
    compare_to: str | None
    #: The control's settings with this condition's overrides.
    training: TrainingConfig
    #: The training keys that it overrides.
    declared: tuple[str, ...]


def resolve_conditions(
    written: Mapping[str, Any],
    training: TrainingConfig,
    group: str = "conditions",
    check_operation: Callable[[Mapping[str, Any], str], object] = parse_operation,
) -> dict[str, Condition]:
    """Validate the conditions of a group, and give them with each control first."""
    configs = {
        name: parse(ConditionConfig, config, f"{group}.{name}")
        for name, config in expand_doses(written).items()
    }
    if len({name.lower() for name in configs}) < len(configs):
        raise InputError(f"{group}: two names differ only in letter case. Rename one.")
    for name, config in configs.items():
        for index, operation in enumerate(config.data):
            check_operation(operation, f"{group}.{name}.data.{index}")
    resolved: dict[str, Condition] = {}

    def resolve(name: str, waiting: tuple[str, ...]) -> Condition:
        if name in waiting:
            circle = " -> ".join((*waiting, name))
            raise InputError(
                f"{group}.{name}.compare_to goes in a circle ({circle}). "
                "Set it to null for the baseline."
            )
        if name not in resolved:
            control = _control(name, configs, group)
            base = resolve(control, (*waiting, name)).training if control else training
            resolved[name] = _condition(name, configs[name], control, base, f"{group}.{name}")
        return resolved[name]

    for name in configs:
        resolve(name, ())
    return resolved


def check_name(name: str, place: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{place}: a name starts with a letter and has up to 64 letters, digits, _ and -. "
            "Rename it, and put other text in its label."
        )


def _control(name: str, configs: Mapping[str, ConditionConfig], group: str) -> str | None:
    control = configs[name].compare_to
    if control is None or control == name:
        return None
    if control not in configs:
        raise InputError(
            f'{group}.{name}.compare_to: there is no condition "{control}".'
            f"{nearest(control, configs)} The conditions are {', '.join(configs)}."
        )
    return control


def _condition(
    name: str, config: ConditionConfig, control: str | None, base: TrainingConfig, key: str
) -> Condition:
    check_name(name, key)
    training = overridden(base, config.training, f"{key}.training")
    window = _window(config.window, training.steps, f"{key}.window")
    if window != (0.0, 1.0) and not config.data:
        raise InputError(
            f"{key}.window limits the operations in `data`, and there are none; `training` "
            "holds for the whole run. Remove the window, or add an operation."
        )
    return Condition(
        name=name,
        label=config.label or name,
        data=config.data,
        window=window,
        compare_to=control,
        training=training,
        declared=tuple(sorted(config.training)),
    )


def overridden(base: TrainingConfig, changes: Mapping[str, Any], key: str) -> TrainingConfig:
    if "save_every" in changes:
        raise InputError(f"{key}.save_every: all runs share one. Set training.save_every.")
    return parse(TrainingConfig, plain(base) | dict(changes), key)


def _window(window: tuple[float, ...], steps: int, key: str) -> tuple[float, float]:
    if len(window) != 2 or not 0 <= window[0] < window[1] <= 1:
        raise InputError(
            f"{key} is {list(window)}, but should be [start, end] as fractions of training, with "
            "0 <= start < end <= 1. The first half is [0,0.5]."
        )
    start, end = window
    if round(start * steps) == round(end * steps):
        raise InputError(f"{key} is {list(window)}, which holds none of {steps} steps. Widen it.")
    return start, end
