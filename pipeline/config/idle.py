"""Settings that other settings leave without effect.

`conf/` gives most of them a value in any study, and removing one from a finished study would
retrain it. So they are refused where they are shown to be meant: typed anew, varied by a grid, or
all that a condition changes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from pipeline.config.overrides import parse_override
from pipeline.config.runs.grid import Factor
from pipeline.config.runs.table import Condition, RunTable
from pipeline.config.settings import Settings
from shadows_core.errors import InputError
from train.config import ModelConfig

_OF_A_NEW_MODEL = [f.name for f in fields(ModelConfig) if f.name not in ("pretrained", "revision")]
_OF_A_NEW_TOKENIZER = ("vocab_size", "sample_mb", "equal_sources")


def check_overrides(overrides: Sequence[str], settings: Settings, table: RunTable) -> None:
    idle = _idle_in_all(list(table.conditions.values()))
    if name := settings.pool.tokenizer.name:
        why = f'with the tokenizer of "{name}"'
        idle |= {f"pool.tokenizer.{key}": why for key in _OF_A_NEW_TOKENIZER}
    if not settings.instructions.generator:
        idle["instructions.examples"] = "for your own data, which instructions.max_records limits"
    for name, benchmark in settings.benchmarks.items():
        if benchmark.equal_domains:
            idle[f"benchmarks.{name}.limit"] = (
                "beside equal_domains, where domain_bytes is the size"
            )
    for override in map(parse_override, overrides):
        given = () if override.is_delete() else _leaves(override.value(), override.key_or_group)
        for key in (key for key, value in given if key in idle and value is not None):
            raise InputError(f"{key} does nothing {idle[key]}. Remove it.")


def check_revisions(params: Mapping[str, Any], before: Mapping[str, Any], root: Path) -> None:
    """Refuse a model's `revision` beside a folder, unless the study had both `before`."""
    now, earlier = dict(_leaves(params, "")), dict(_leaves(before, ""))
    for key in (key for key, value in now.items() if key.endswith(".revision") and value):
        owner = key.removesuffix(".revision")
        for name in ("name",) if owner == "pool.tokenizer" else ("pretrained", "model"):
            model = now.get(place := f"{owner}.{name}")
            is_new = (earlier.get(place), earlier.get(key)) != (model, now[key])
            if is_new and isinstance(model, str) and (root / Path(model).expanduser()).is_dir():
                raise InputError(
                    f"{key} does nothing, since {model} is a folder and not a name on the Hub. "
                    "Set it to null."
                )


def check_differences(table: RunTable, factors: Mapping[str, Factor]) -> None:
    """Runs that differ only in such a setting are equal, and would seem to agree."""
    conditions = list(table.conditions.values())
    for name, factor in factors.items():
        for key in sorted(set().union(*(level.keys for level in factor.levels.values()))):
            levels = {level for level, changes in factor.levels.items() if key in changes.keys}
            cells = [one for one in conditions if one.factors.get(name) in levels]
            # A branch may put its trunk's training keys to use, but never a released model's sizes.
            for group in [[one] for one in cells] if key.startswith("model.") else [cells]:
                if why := _idle_in_all(group).get(key):
                    raise InputError(
                        f"grid.{name} varies {key}, which does nothing for {group[0].origin} "
                        f"{why}. Remove the key there, or narrow the factor with `conditions`."
                    )
    for one in (one for one in conditions if one.compare_to and one.declared and not one.data):
        idle = _idle_in_all([cell for cell in conditions if cell.origin == one.origin])
        if one.base == one.compare_to and all(f"training.{key}" in idle for key in one.declared):
            key = f"training.{one.declared[0]}"
            raise InputError(
                f"{one.key}.{key} does nothing {idle[key]}, so its runs would equal those of "
                f"{one.compare_to}. Change that setting too, or remove the condition."
            )


def _idle_in_all(conditions: Sequence[Condition]) -> dict[str, str]:
    first, *others = [idle_in(one) for one in conditions] or [{}]
    return {key: why for key, why in first.items() if all(key in other for other in others)}


def idle_in(condition: Condition) -> dict[str, str]:
    """Each key that does not touch the condition's runs, with the reason."""
    training, idle = condition.training, dict[str, str]()
    if name := condition.model.pretrained:
        why = f'with the released model "{name}", which keeps its own config.json'
        idle |= {f"model.{key}": why for key in _OF_A_NEW_MODEL}
    if not training.has_stable_phase:
        idle["training.decay_fraction"] = "unless training.schedule is wsd or wsd_sqrt"
    if training.schedule == "constant":
        idle["training.final_rate_fraction"] = "while training.schedule is constant"
    if training.optimizer != "muon":
        idle["training.muon_momentum"] = "unless training.optimizer is muon"
    return idle


def _leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, Mapping | list):
        yield key, node
        return
    for name, child in node.items() if isinstance(node, Mapping) else enumerate(node):
        yield from _leaves(child, f"{key}.{name}".lstrip("."))
