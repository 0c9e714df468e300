"""The runs of several studies as one experiment, with each condition set against one control."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from diagnostics.effects.analysis import Experiment
from diagnostics.runs.audit import Note
from diagnostics.runs.design import Declaration, controls_of
from diagnostics.runs.record import STUDY, RunRecord
from diagnostics.statistics.pairing import baseline_of, lineage
from shadows_core.errors import InputError, first_few, nearest
from shadows_core.fingerprint import fingerprint

_Key = tuple[str, int]


def combined(studies: Mapping[str, Experiment], control: str) -> Experiment:
    """`studies` are by the names that messages give them.

    A run that an earlier study has counts once, under the name that it has there.
    """
    (first, whole), *others = studies.items()
    homes = dict.fromkeys(controls_of(whole.design), first)
    members = [list(homes)]
    for name, study in others:
        aliases = _aliases(whole, study)
        control = control if control in homes else aliases.get(control, control)
        whole = _joined(whole, _renamed(study, aliases, name), homes, name)
        members.append([aliases.get(one.name, one.name) for one in study.design])
        homes = dict.fromkeys(members[-1], name) | homes
    if control not in homes:
        raise InputError(
            f'--control: there is no condition "{control}".{nearest(control, homes)} '
            f"The conditions are {first_few(homes, 100)}."
        )
    return _against(whole, control, members)


def _identity(run: RunRecord) -> str:
    """All that determines a run of ours. Another trainer's is known by its results."""
    if run.provenance:
        hashes = [
            run.hashes.get(key) for key in ("initial_weights", "initial_optimizer", "batches")
        ]
        return fingerprint([run.seed, hashes, sorted(run.settings[STUDY].items())])
    return fingerprint(repr([run.seed, sorted(run.scores.items()), sorted(run.weights.items())]))


def _aliases(whole: Experiment, study: Experiment) -> dict[str, str]:
    """The study's conditions that are there already under another name."""
    known = {_identity(run): run.condition for run in reversed(whole.runs)}
    taken = {*controls_of(whole.design)}
    own = {*controls_of(study.design)}
    aliases: dict[str, str] = {}
    for run in study.runs:
        other = known.get(_identity(run))
        if other and run.condition not in taken and other not in {*own, *aliases.values()}:
            aliases.setdefault(run.condition, other)
    return aliases


def _renamed(study: Experiment, names: Mapping[str, str], called: str) -> Experiment:
    if not names:
        return study

    def declared(one: Declaration) -> Declaration:
        keys = ("name", "control", "base", "crossed", "placebo_of")
        new: dict[str, Any] = {k: names.get(getattr(one, k), getattr(one, k)) for k in keys}
        return replace(one, **new)

    def recorded(run: RunRecord) -> RunRecord:
        own = run.provenance
        if own and own.start and not own.start.study and own.start.condition in names:
            own = replace(own, start=replace(own.start, condition=names[own.start.condition]))
        return replace(run, condition=names.get(run.condition, run.condition), provenance=own)

    def table(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.replace({column: dict(names) for column in ("condition", "control")})

    notes = [replace(one, condition=names.get(one.condition, one.condition)) for one in study.notes]
    notes += [
        Note("same_run", new, None, f"It is called {old} in {called}, and counts once.")
        for old, new in names.items()
    ]
    return replace(
        study,
        design=tuple(map(declared, study.design)),
        pairs=tuple(map(declared, study.pairs)),
        tables={name: table(rows) for name, rows in study.tables.items()},
        runs=tuple(map(recorded, study.runs)),
        notes=tuple(notes),
        items=None if study.items is None else table(study.items),
        folders={(names.get(c, c), seed): own for (c, seed), own in study.folders.items()},
    )


def _joined(
    whole: Experiment, study: Experiment, homes: Mapping[str, str], called: str
) -> Experiment:
    runs = {run.key: run for run in whole.runs}
    for name in (one.name for one in study.design if one.name in homes):
        _check_alike(name, whole.runs, study.runs, (homes[name], called))
    twice = {run.key: run for run in study.runs if run.key in runs}
    notes = list(_of_replicas(runs, twice, called))
    # An insertion's curve is read from the folders of both sides, and the control's is another's.
    scored = {key: {one.task for one in runs[key].scoring} for key in twice}
    design = [_with_readable_insertions(d, scored) for d in study.design if d.name not in homes]
    for key, run in twice.items():
        tested = tuple(dict.fromkeys([*runs[key].tested_on, *run.tested_on]))
        runs[key] = replace(
            runs[key],
            scoring=[*runs[key].scoring, *run.scoring],
            tested_on=tested,
            test_overlap={**run.test_overlap, **runs[key].test_overlap},
            declared_overlap=tuple(
                dict.fromkeys([*runs[key].declared_overlap, *run.declared_overlap])
            ),
        )
    contrasts = {(one.name, one.control) for one in whole.pairs}
    added = replace(
        study,
        design=tuple(design),
        pairs=tuple(one for one in study.pairs if (one.name, one.control) not in contrasts),
        tables={n: _new_rows(t, whole.tables.get(n), list(twice)) for n, t in study.tables.items()},
        runs=tuple(run for run in study.runs if run.key not in twice),
        notes=(*study.notes, *notes),
        items=None if study.items is None else _new_rows(study.items, whole.items, list(twice)),
        folders={key: own for key, own in study.folders.items() if key not in twice},
    )
    return replace(whole, runs=tuple(runs.values())) + added


def _with_readable_insertions(one: Declaration, scored: Mapping[_Key, set[str]]) -> Declaration:
    tasks = [own for (name, _), own in scored.items() if name == one.control]
    kept = (each for each in one.insertions if all(each.benchmark in own for own in tasks))
    return replace(one, insertions=tuple(kept))


def _check_alike(
    name: str, earlier: Sequence[RunRecord], later: Sequence[RunRecord], studies: tuple[str, str]
) -> None:
    """One name is one condition: the same runs at shared seeds, or else the same recipe."""
    ours, theirs = ({r.seed: r for r in runs if r.condition == name} for runs in (earlier, later))
    if shared := sorted(ours.keys() & theirs.keys()):
        causes = [
            f"seed {seed} {_how_apart(ours[seed], theirs[seed]) or 'has other batches'}"
            for seed in shared
            if _identity(ours[seed]) != _identity(theirs[seed])
        ]
    else:
        a, b = (next(iter(side.values())) for side in (ours, theirs))
        causes = [f"it {cause}" for cause in [_how_apart(a, b) or _other_recipe(a, b)] if cause]
    if causes:
        raise InputError(
            f"{name} is not the same in {studies[0]} and {studies[1]}: {causes[0]}. Runs that "
            "differ are not merged. Give the condition another name in one study, or the same "
            "settings and text in both, and run `dvc repro` there."
        )


def _how_apart(a: RunRecord, b: RunRecord) -> str | None:
    if not (a.provenance and b.provenance):
        return "is imported, and its files do not show one run"
    ours, theirs = a.settings[STUDY], b.settings[STUDY]
    for key in (key for key in sorted({*ours, *theirs}) if ours.get(key) != theirs.get(key)):
        return f"has {key} {ours.get(key)} and {theirs.get(key)}"
    if a.hashes["tokenizer"] != b.hashes["tokenizer"]:
        return "has another tokenizer"
    starts = ("initial_weights", "initial_optimizer") if a.seed == b.seed else ()
    return "has another start" if any(a.hashes.get(k) != b.hashes.get(k) for k in starts) else None


def _other_recipe(a: RunRecord, b: RunRecord) -> str | None:
    recipes = {run.provenance and run.provenance.recipe for run in (a, b)}
    if None in recipes:
        return "has no record of its sources and operations"
    return "has other text, other operations or another trunk" if len(recipes) > 1 else None


def _of_replicas(
    runs: Mapping[_Key, RunRecord], twice: Mapping[_Key, RunRecord], called: str
) -> Iterator[Note]:
    for key, run in twice.items():
        if repr(run.losses) != repr(runs[key].losses):
            message = f"{called} trained it from the same weights and batches to other losses"
            yield Note(
                "same_run", *key, f"{message}, as on other hardware. The earlier one counts."
            )


def _new_rows(rows: pd.DataFrame, known: pd.DataFrame | None, twice: list[_Key]) -> pd.DataFrame:
    """A run that is there already adds only the benchmarks that it had no rows of."""
    if known is None or not twice or not {"condition", "seed"} <= set(rows):
        return rows
    keys = [name for name in ("condition", "seed", "benchmark") if name in rows and name in known]
    return rows[~pd.MultiIndex.from_frame(rows[keys]).isin(pd.MultiIndex.from_frame(known[keys]))]


def _against(whole: Experiment, control: str, members: Sequence[Sequence[str]]) -> Experiment:
    """`members` has the conditions of each study.

    Those that descend from the control's baseline, or from a cell of it, are set against it. So
    are those of the first baseline of a study that lacks the control. Any others keep their own.
    """
    design, controls = {one.name: one for one in whole.design}, controls_of(whole.design)
    base = design[control].crossed or control
    cells = [name for name, one in design.items() if (one.crossed or name) == base]
    targets = {baseline_of(name, controls): name for name in reversed([control, *cells])}
    for names in (names for names in members if set(cells).isdisjoint(names)):
        alike = [name for name in names if design[name].kind == design[control].kind]
        for name in alike[:1]:
            targets.setdefault(baseline_of(name, controls), control)
    runs = {run.condition: run for run in whole.runs}
    made = []
    for name, one in sorted(design.items(), key=lambda item: item[0] != control):
        target = targets.get(baseline_of(name, controls), one.control)
        if target == name:
            one = replace(one, control=None, insertions=(), check=None)
        elif target and target != one.control:
            one = _contrast(name, target, design, runs)
        made.append(one)
    own = {frozenset((one.name, one.control)) for one in made}
    pairs = tuple(one for one in whole.pairs if frozenset((one.name, one.control)) not in own)
    return replace(whole, design=tuple(made), pairs=pairs)


def _contrast(
    name: str, control: str, design: Mapping[str, Declaration], runs: Mapping[str, RunRecord]
) -> Declaration:
    """Two conditions may differ in all that is declared on the way from one to the other."""
    controls = controls_of(list(design.values()))
    ours, theirs = lineage(name, controls), lineage(control, controls)
    apart = [design[one] for one in (*ours, *theirs) if not (one in ours and one in theirs)]
    operations = tuple(operation for one in apart for operation in one.operations)
    windows = {w for one in apart if one.operations for w in one.windows or [one.window_steps]}
    if ours[-1] != theirs[-1]:  # the baselines of two studies, whose text may differ throughout
        operations = operations or ("its study's text",)
        windows = {(0, runs[name].steps or 0)}
    a, b = (runs[one].settings.get(STUDY, {}) for one in (name, control))
    changed = [f"{key}." for key in {*a, *b} if a.get(key) != b.get(key)]
    declared = {
        key
        for one in apart
        for key in one.declared
        if any(each.startswith(f"training.{key}.") for each in changed)
    }
    spans = sorted(windows) or [design[name].window_steps]
    return replace(
        design[name],
        control=control,
        operations=() if design[name].imported or design[control].imported else operations,
        window_steps=(spans[0][0], max(end for _, end in spans)),
        windows=tuple(spans) if len(spans) > 1 else (),
        declared=tuple(sorted(declared)),
        base=None,
        check=None,
        insertions=(),
    )
