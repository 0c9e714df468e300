"""Conditions whose runs another trainer made. They have files, and no stage of their own."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from diagnostics.runs.readers.manifest import ImportedRun, check_waived, typed_run
from pipeline.config.runs.conditions import DEFAULT_CONTROL, check_known, check_name
from pipeline.config.runs.table import Condition, ImportedCondition, RunTable
from pipeline.config.settings import Settings
from shadows_core.errors import InputError
from shadows_core.schema import parse

_OF_TRAINED = ("data", "window", "training", "start", "base", "seeds", "placebo", "check")


@dataclass(frozen=True)
class ImportedConfig:
    """A condition as it stands in `params.yaml`; `docs/other-trainers.md` explains each key."""

    imported: tuple[ImportedRun, ...]
    label: str | None = None
    compare_to: str | None = None
    unpaired: bool = False
    metrics: tuple[str, ...] = ()
    waive: tuple[str, ...] = ()
    evaluate: bool = True


def split_imports(settings: Settings) -> tuple[Settings, dict[str, ImportedCondition]]:
    """The settings of all that is trained, and the imported conditions, which none of it needs."""
    trained = {
        name: entry
        for name, entry in settings.conditions.items()
        if not (isinstance(entry, Mapping) and "imported" in entry)
    }
    found = {n: _parsed(n, entry) for n, entry in settings.conditions.items() if n not in trained}
    if not found:
        return settings, {}
    if not trained:
        raise InputError(
            "conditions: all are imported, and a study trains at least one. Use `shadows import`."
        )
    for key, name in _needed(settings, trained):
        if isinstance(name, str) and name in found:
            raise InputError(
                f"{key}: {name} is imported, so no run can inherit from it, start from it or be "
                f"crossed with it. Name a trained condition; to test the two against each other, "
                f"set conditions.{name}.compare_to."
            )
    pairs = tuple(pair for pair in settings.comparison.pairs if found.keys().isdisjoint(pair))
    comparison = replace(settings.comparison, pairs=pairs)
    return replace(settings, conditions=trained, comparison=comparison), found


def add_imports(
    table: RunTable, imports: dict[str, ImportedCondition], settings: Settings
) -> RunTable:
    taken = Counter(map(str.lower, [*table.conditions, *imports]))
    for name in (name for name in imports if taken[name.lower()] > 1):
        raise InputError(f"conditions.{name}: another condition has that name. Rename one.")
    reported = {one.name: one for one in table.reported}
    sides: dict[str, ImportedCondition | Condition] = {**reported, **imports}
    contrasts = [(name, one.compare_to) for name, one in imports.items() if one.compare_to]
    pairs = [pair for pair in settings.comparison.pairs if not imports.keys().isdisjoint(pair)]
    for index, pair in enumerate([*contrasts, *pairs]):
        key = f"conditions.{pair[0]}.compare_to" if index < len(contrasts) else "comparison.pairs"
        for name in pair:
            check_known(name, sides, key)
            if name in reported and reported[name].reads == "examples":
                raise InputError(f"{key}: {name} is a follow-up. Name a pretraining condition.")
        ours, theirs = (set(sides[name].seeds) for name in pair)
        is_unpaired = any(imports[name].unpaired for name in pair if name in imports)
        is_lone = 1 == min(len(ours), len(theirs)) < max(len(ours), len(theirs))
        if ours - theirs and not (is_unpaired or is_lone):
            own = next(name for name in pair if name in imports)
            raise InputError(
                f"{key}: {pair[0]} has seed {min(ours - theirs)}, and {pair[1]} has no run to pair "
                f"it with. Give both the same seeds, or set +conditions.{own}.unpaired=true."
            )
    for name in imports:
        chain = [name]
        while chain[-1] in imports and (control := imports[chain[-1]].compare_to):
            if control in chain:
                raise InputError(
                    f"conditions.{name}: compare_to goes in a circle "
                    f"({' -> '.join((*chain, control))}). Set it to null for the baseline."
                )
            chain.append(control)
    both = tuple(dict.fromkeys([*contrasts, *pairs]))
    return replace(table, imported=imports, imported_contrasts=both)


def _parsed(name: str, entry: Mapping[str, Any]) -> ImportedCondition:
    key = f"conditions.{name}"
    check_name(name, key)
    for setting in (setting for setting in _OF_TRAINED if setting in entry):
        raise InputError(
            f"{key}.{setting} is for runs that the study trains, and {name} is imported. "
            "Remove one of the two keys."
        )
    runs = entry["imported"]
    if not (isinstance(runs, list) and runs and all(isinstance(run, Mapping) for run in runs)):
        raise InputError(
            f'{key}.imported should list one or more runs: [{{seed:0,results:"evals/*.json"}}].'
        )
    for setting in ("condition", "factors"):
        if any(setting in run for run in runs):
            raise InputError(
                f"{key}.imported: a run takes no `{setting}` in a study. Remove the key, and give "
                "each recipe a condition of its own."
            )
    control = entry.get("compare_to", DEFAULT_CONTROL["conditions"])
    completed = {
        "imported": [typed_run({**run, "condition": name}) for run in runs],
        "compare_to": None if control == name else control,
    }
    config = parse(ImportedConfig, {**entry, **completed}, key)
    if twice := [s for s, n in Counter(run.seed for run in config.imported).items() if n > 1]:
        raise InputError(
            f"{key}.imported: two runs have seed {twice[0]}. Give them different seeds, or list "
            "all files of one run in one entry."
        )
    check_waived(config.waive, f"{key}.waive")
    return ImportedCondition(
        name=name,
        label=config.label or name,
        runs=config.imported,
        compare_to=config.compare_to,
        unpaired=config.unpaired,
        metrics=config.metrics,
        waive=config.waive,
        evaluate=config.evaluate,
    )


def _needed(settings: Settings, trained: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each key that has to name a trained condition, with its value."""
    for name, entry in trained.items():
        if isinstance(entry, Mapping):
            control = entry.get("compare_to", DEFAULT_CONTROL["conditions"])
            yield f"conditions.{name}.compare_to", control
            yield f"conditions.{name}.base", entry.get("base")
            if isinstance(start := entry.get("start"), Mapping):
                yield f"conditions.{name}.start", start.get("condition")
    for factor, config in settings.grid.items():
        yield from ((f"grid.{factor}.conditions", name) for name in config.conditions or ())
    yield "tuning.start", settings.tuning.start
    yield "mixtures.compare_to", settings.mixtures and settings.mixtures.compare_to
