"""The table of runs, as the audit, the comparison and the report see it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from diagnostics.effects.looks import Arm, DesignAtLook
from diagnostics.runs.design import Declaration, Dose, DoseLevel, Insertion
from pipeline.config.ledger import settings_of
from shadows_core.fingerprint import fingerprint

if TYPE_CHECKING:
    from pipeline.config.runs.table import Condition, PlannedContrast, RunTable
    from pipeline.config.study import Study

_PAPERS = ("coverage", "lr_control", "repetition", "frequency")


def design_of(table: "RunTable") -> tuple[Declaration, ...]:
    """Each condition against its control: the paper's in the paper's order, then the others."""
    contrasts = {(one.condition, one.control): one for one in table.contrasts}
    ranks = {name: rank for rank, name in enumerate(_PAPERS)}
    trained = (
        _declaration(table, one, contrasts.get((one.name, one.compare_to or "")))
        for one in sorted(table.reported, key=lambda one: ranks.get(one.origin, len(ranks)))
    )
    imported = (
        Declaration(name, one.compare_to, imported=True, unpaired=one.unpaired, waived=one.waive)
        for name, one in table.imported.items()
    )
    return (*trained, *imported)


def pairs_of(table: "RunTable") -> tuple[Declaration, ...]:
    """The further contrasts, each as a condition against another control than its own."""
    trained = (
        _declaration(table, table.conditions[one.condition], one)
        for one in table.contrasts
        if one.control != table.conditions[one.condition].compare_to
    )
    own = {(name, one.compare_to) for name, one in table.imported.items()}
    imported = (Declaration(*pair) for pair in table.imported_contrasts if pair not in own)
    return (*trained, *imported)


def question_of(study: "Study") -> DesignAtLook:
    """What a look at the results is a look at."""
    table, config = study.table, study.comparison
    controls: dict[str, list[str]] = {}
    for one in (*design_of(table), *pairs_of(table)):
        controls.setdefault(one.name, []).extend([one.control] if one.control else [])
    arms = {
        one.name: Arm(tuple(controls[one.name]), settings_of(one.name, table, study), one.seeds)
        for one in table.reported
    }
    for name, imported in table.imported.items():
        arms[name] = Arm(tuple(controls[name]), "imported", imported.seeds)
    metrics = {
        rule.metric: ("the default tolerance" if own is None else f"a tolerance of {own:g}")
        + f" ({rule.direction} is better)" * bool(rule.direction)
        for rule in (*config.primary, *(config.fine_tuning_primary if study.fine_tunes else ()))
        for own in [rule.tolerance]
    }
    return DesignAtLook(arms, metrics, config.noise, config.stopping)


def _declaration(
    table: "RunTable", condition: "Condition", contrast: "PlannedContrast | None"
) -> Declaration:
    acting = (
        [table.conditions[name] for name in contrast.interventions] if contrast else [condition]
    )
    windows = sorted({one.window_steps for one in acting or [condition]})
    aligning = [operation for operation in condition.data if operation["op"] == "align"]
    but_share = [{**one, "share": None} if one in aligning else one for one in condition.data]
    training = replace(condition.training, save_every=1)
    series = fingerprint([but_share, condition.window_steps, training, condition.model])
    return Declaration(
        name=condition.name,
        control=contrast.control if contrast else None,
        operations=tuple(operation["op"] for one in acting for operation in one.data),
        window_steps=(windows[0][0], max(end for _, end in windows)),
        windows=tuple(windows) if len(windows) > 1 else (),
        declared=contrast.declared if contrast else condition.declared,
        doses=tuple(
            Dose(one["benchmark"], float(one["share"]), series, one.get("split") == "test")
            for one in aligning
        ),
        kind="pretraining" if condition.reads == "tokens" else "fine_tuning",
        base=condition.base if condition.base != condition.compare_to else None,
        crossed=condition.origin if condition.factors else None,
        factors=condition.factors,
        check=condition.check,
        placebo_of=condition.placebo_of,
        dose_levels=tuple(_dose_levels(table, condition)),
        insertions=_insertions([one for one in table.lineage(condition.name) if one in acting])
        if contrast
        else (),
    )


def _dose_levels(table: "RunTable", condition: "Condition") -> Iterator[DoseLevel]:
    """With several lists, there is a series for each combination of the other values."""

    def settings(one: "Condition") -> dict[tuple[int, str], Any]:
        return {(i, key): value for i, op in enumerate(one.data) for key, value in op.items()}

    def is_twin(one: "Condition") -> bool:
        same_entry = one.key == condition.key and one.factors == condition.factors
        return same_entry and [op["op"] for op in one.data] == [op["op"] for op in condition.data]

    own, twins = settings(condition), [settings(one) for one in table.reported if is_twin(one)]
    swept = [key for key in own if any(twin.get(key) != own[key] for twin in twins)]
    is_ambiguous = len({key for _, key in swept}) < len(swept)
    names = {(i, key): f"data.{i}.{key}" if is_ambiguous else key for i, key in swept}
    for key in swept:
        if type(own[key]) in (int, float):
            others = ", ".join(f"{names[other]}={own[other]}" for other in swept if other != key)
            base = condition.key.partition(".")[2] + f" ({others})" * bool(others)
            yield DoseLevel(base, names[key], float(own[key]))


def _insertions(conditions: list["Condition"]) -> tuple[Insertion, ...]:
    found: dict[str, Insertion] = {}
    for condition in conditions:
        for operation in condition.data:
            if operation["op"] == "insert" and (name := operation.get("benchmark")):
                earlier = found.get(name, Insertion(name, 0, condition.window_steps))
                edges = (*earlier.window_steps, *condition.window_steps)
                times = earlier.times + operation["times"]
                found[name] = Insertion(name, times, (min(edges), max(edges)))
    return tuple(found.values())
