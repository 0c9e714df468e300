"""Imported runs among a study's own: in its audit, in its tables and in its comparison."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from diagnostics.comparison.audit import Audit, Finding
from diagnostics.comparison.config import ComparisonConfig, MetricRule
from diagnostics.comparison.csv_files import read_csv, write_frame
from diagnostics.comparison.long_table import divergences
from diagnostics.comparison.metrics import score_name
from diagnostics.comparison.pairing import COLUMNS
from diagnostics.comparison.study import Imports
from diagnostics.imported.audit import ImportAudit, audit_imported
from diagnostics.imported.gather import TRAINING_CURVES, Gathered
from diagnostics.imported.join import directions, item_table, thinned
from diagnostics.imported.record import ImportedRecord
from shadows_core.errors import InputError

#: The study's audit has made these of its own runs already.
_OF_ONE_RUN = ("batches", "independent_seeds", "test_items")


def audit_in_study(
    runs: Sequence[Gathered],
    trained: Sequence[ImportedRecord],
    contrasts: Sequence[tuple[str, str]],
    unpaired: Collection[str],
) -> ImportAudit:
    """`contrasts` are those with an imported side, and `trained` has the runs of the others.

    Each finding is laid to the imported runs that it is about, where a waiver would stand.
    """
    names = dict.fromkeys(run.record.run.condition for run in runs)
    alone = [(name,) for name in names if all(name not in pair for pair in contrasts)]
    findings, notes = [], list[str]()
    for sides in (*contrasts, *alone):
        records = _records(sides, runs, trained)
        paired = not any(name in unpaired for name in sides)
        outcome = audit_imported(records, dict(pairwise(sides)), paired)
        notes += outcome.notes
        owners = [record.run for record in records if record.run.condition in names]
        for one in outcome.findings:
            if one.condition in names:
                findings.append(one)
            elif one.check not in _OF_ONE_RUN:
                lead = f"Of {one.run}: " if one.run else ""
                findings += [
                    replace(
                        one,
                        run=r.name,
                        detail=lead + one.detail,
                        condition=r.condition,
                        seed=r.seed,
                    )
                    for r in [r for r in owners if r.seed == one.seed] or owners
                ]
    return ImportAudit(tuple(dict.fromkeys(findings)), tuple(dict.fromkeys(notes)))


def with_imports(
    audit: Audit,
    outcome: ImportAudit,
    runs: Sequence[Gathered],
    waived: Mapping[str, Collection[str]],
) -> Audit:
    """`waived` has, by imported condition, the checks that may fail."""
    first = runs[0].record.run
    notes = [Finding("imported", first.condition, first.seed, note) for note in outcome.notes]
    notes += [
        Finding("imported", run.record.run.condition, run.record.run.seed, note)
        for run in runs
        for note in run.notes
    ]
    breaches, unknown = [], []
    for one in outcome.findings:
        name, seed = one.condition, one.seed or 0
        if one.status == "unknown":
            unknown.append(Finding(one.check, name, seed, one.detail))
        elif one.status == "failed" and one.check in waived[name]:
            unknown.append(
                Finding(one.check, name, seed, f"It failed, and is waived. {one.detail}")
            )
            notes.append(Finding("waived", name, seed, f"{one.check} is waived. {one.detail}"))
        elif one.status == "failed":
            remedy = f"To compare in spite of it, set '+conditions.{name}.waive=[{one.check}]'."
            breaches.append(Finding(one.check, name, seed, f"{one.detail} {remedy}"))
    return replace(
        audit,
        breaches=(*audit.breaches, *breaches),
        notes=(*audit.notes, *notes),
        unknown=tuple(unknown),
        imported=tuple((run.record.run.condition, run.record.run.seed) for run in runs),
    )


def joined(tables: Mapping[str, pd.DataFrame], runs: Sequence[Gathered]) -> dict[str, pd.DataFrame]:
    """The study's tables with these runs' rows. `logs` has every step of a long curve."""
    result = dict(tables)
    for name in dict.fromkeys(name for run in runs for name in run.tables):
        if parts := [run.tables[name] for run in runs if len(run.tables.get(name, ()))]:
            rows = _as_stored(pd.concat(parts, ignore_index=True))
            if name == "scores":  # in a study, the training loss is a curve and no score
                rows = rows.assign(is_logged=rows["benchmark"] == "")
                is_loss = rows["metric"].map(TRAINING_CURVES["loss"].fullmatch).notna()
                rows = thinned(rows[~(rows["is_logged"] & is_loss)], ())
            result[name] = pd.concat([tables.get(name), rows], ignore_index=True)
    return result


def imports_of(
    runs: Sequence[Gathered],
    scores: pd.DataFrame,
    config: ComparisonConfig,
    unpaired: Collection[str],
) -> Imports:
    """`scores` is the joined table. A direction in the study's settings wins over a file's."""
    names = [run.record.run.condition for run in runs]
    rows = scores.assign(metric=list(map(score_name, scores["benchmark"], scores["metric"])))
    rows = rows.assign(value=rows["value"].where(np.isfinite(rows["value"])))
    own = rows.loc[rows["condition"].isin(names) & rows["value"].notna(), "metric"].unique()
    stated = [rule for rule in (*config.primary, *config.exploratory) if rule.direction]
    metrics = [metric for metric in own if not any(rule.covers(metric) for rule in stated)]
    return Imports(
        tuple(unpaired),
        tuple(MetricRule(metric, way) for metric, way in directions(runs, metrics)),
        tuple(one for one in divergences(rows[COLUMNS]) if one.condition in names),
        item_table(runs, names),
    )


def require_shared(verdicts: pd.DataFrame, contrasts: Sequence[tuple[str, str]]) -> None:
    compared = set(zip(verdicts["condition"], verdicts["control"], strict=True))
    for condition, control in (pair for pair in contrasts if pair not in compared):
        raise InputError(
            f"{condition} and {control} have no metric at a common step after 0, so they cannot be "
            "compared. Check `metrics` and each run's `step`, add its `checkpoints`, or set "
            "compare_to to null."
        )


def _records(
    sides: Sequence[str], runs: Sequence[Gathered], trained: Sequence[ImportedRecord]
) -> list[ImportedRecord]:
    """Of both sides. A run that was measured past a trained one's end is longer than it."""
    ours = [one for one in trained if one.run.condition in sides]
    end = max((one.planned_steps or 0 for one in ours), default=None)
    theirs = []
    for run in (run for run in runs if run.record.run.condition in sides):
        last = max((int(t["step"].max()) for t in run.tables.values() if len(t)), default=0)
        is_longer = end is not None and last > end and not run.record.planned_steps
        theirs.append(replace(run.record, planned_steps=last) if is_longer else run.record)
    # Only where a result file has a benchmark of the study can the two have been scored apart.
    tasks = {task for record in theirs for _, task, _ in record.scoring}
    return [*theirs, *(replace(r, scoring=[s for s in r.scoring if s[1] in tasks]) for r in ours)]


def _as_stored(table: pd.DataFrame) -> pd.DataFrame:
    """With the types and the empty cells of the tables that the study's stages wrote."""
    with TemporaryDirectory() as folder:
        write_frame(table, path := Path(folder) / "table.csv")
        return read_csv(path)
