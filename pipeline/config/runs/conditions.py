"""Conditions as the user writes them, with their shorthands spelt out."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from data_interventions.operations import Data, parse_operation, placebo_of
from pipeline.config.runs.doses import expand_doses
from pipeline.config.runs.starts import StartConfig
from shadows_core.errors import InputError, nearest
from shadows_core.schema import parse

#: The keys of the configuration that hold conditions: of pretraining, and of fine-tuning.
Group = Literal["conditions", "follow_ups"]

DEFAULT_CONTROL: dict[Group, str] = {"conditions": "coverage", "follow_ups": "duplicated"}
_DATA: dict[Group, Data] = {"conditions": "tokens", "follow_ups": "examples"}

# A name becomes a folder, a DVC stage and a word of a shell command.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_LARGEST_SEED = 2**32 - 1


@dataclass(frozen=True)
class ConditionConfig:
    """A condition as it stands in `params.yaml`; `docs/conditions.md` explains each key."""

    label: str | None = None
    data: tuple[dict[str, Any], ...] = ()
    window: tuple[float, ...] = (0.0, 1.0)
    training: dict[str, Any] = field(default_factory=dict)
    compare_to: str | None = None
    base: str | None = None
    seeds: tuple[int, ...] | None = None
    placebo: bool = False
    check: Literal["placebo", "harm"] | None = None
    start: StartConfig | None = None
    keep_states: tuple[float, ...] = ()
    ledger: int | None = None


def parse_conditions(written: Mapping[str, Any], group: Group) -> dict[str, ConditionConfig]:
    """Each condition of a group, with one for each dose and for each matched placebo."""
    configs: dict[str, ConditionConfig] = {}
    for name, entry in expand_doses(written, group, _DATA[group]).items():
        config = _parsed(name, entry, group)
        for own_name, own in [(name, config), *_placebo(name, config, group)]:
            if own_name in configs:
                raise InputError(f'{group}: "{own_name}" would be there twice. Remove one.')
            configs[own_name] = own
    for name, config in configs.items():
        for key in ("compare_to", "base"):
            check_known(getattr(config, key), configs, f"{group}.{name}.{key}")
    return configs


def placebo_name(name: str) -> str:
    return f"{name}_placebo"


def check_name(name: str, place: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{place}: a name starts with a letter and has up to 64 letters, digits, _ and -. "
            "Rename it, and put other text in its label."
        )


def check_known(name: str | None, names: Iterable[str], key: str) -> None:
    known = list(names)
    if name is not None and name not in known:
        raise InputError(
            f'{key}: there is no condition "{name}".{nearest(name, known)} '
            f"The conditions are {', '.join(known)}."
        )


def check_seeds(seeds: tuple[int, ...], key: str) -> None:
    if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= s <= _LARGEST_SEED for s in seeds):
        raise InputError(
            f"{key} is {list(seeds)}, but should be one or more different whole numbers from 0 to "
            f"{_LARGEST_SEED}, such as [0,1,2]."
        )


def _parsed(name: str, entry: Any, group: Group) -> ConditionConfig:
    key = f"{group}.{name}"
    check_name(name, key)
    if isinstance(entry, Mapping):
        control = entry.get("compare_to", None if entry.get("start") else DEFAULT_CONTROL[group])
        control = None if control == name else control
        entry = {"base": control, **entry, "compare_to": control}
    config = parse(ConditionConfig, entry, key)
    for index, operation in enumerate(config.data):
        parse_operation(operation, f"{key}.data.{index}", _DATA[group])
    if config.seeds is not None:
        check_seeds(config.seeds, f"{key}.seeds")
    if len(config.window) != 2 or not 0 <= config.window[0] < config.window[1] <= 1:
        raise InputError(
            f"{key}.window is {list(config.window)}, but should be [start, end] as fractions of "
            "training, with 0 <= start < end <= 1. The first half is [0,0.5]."
        )
    if config.window != (0.0, 1.0) and group == "follow_ups":
        raise InputError(f"{key}.window: a removal holds for the whole run. Remove the key.")
    if config.window != (0.0, 1.0) and not config.data:
        raise InputError(
            f"{key}.window limits the operations in `data`, and there are none; `training` "
            "holds for the whole run. Remove the window, or add an operation."
        )
    if not all(0 < fraction <= 1 for fraction in config.keep_states):
        raise InputError(
            f"{key}.keep_states is {list(config.keep_states)}. Give fractions of its steps, above "
            "0 and up to 1."
        )
    _check_start(config, key, group)
    return config


def _check_start(config: ConditionConfig, key: str, group: Group) -> None:
    start = config.start
    if start and start.steps and "steps" in config.training:
        raise InputError(f"{key} has both start.steps and training.steps. Remove one.")
    if group == "conditions":
        return
    given = [f"start.{k}" for k in ("steps", "optimizer", "repeat") if getattr(start, k, None)]
    for name in given + ["keep_states"] * bool(config.keep_states):
        raise InputError(
            f"{key}.{name}: fine-tuning takes only the weights of its start, and trains as "
            "tuning.training says. Remove the key."
        )


def _placebo(name: str, config: ConditionConfig, group: Group) -> list[tuple[str, ConditionConfig]]:
    if not config.placebo:
        return []
    try:
        data = placebo_of(config.data)
    except InputError as error:
        raise InputError(f"{group}.{name}.placebo: {error}") from None
    label = f"Placebo for {config.label or name}"
    return [(placebo_name(name), replace(config, label=label, data=data, placebo=False))]
