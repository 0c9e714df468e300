"""The `compare` stage: gather the runs' tables, audit the runs, and compare the conditions."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagnostics.benchmarks.item_scores import SCORES
from diagnostics.comparison.audit import Audit, Finding, audit
from diagnostics.comparison.checks import Expected, Weights, budget_breach, twin_breach
from diagnostics.comparison.config import ComparisonConfig
from diagnostics.comparison.design import Declaration, with_runs
from diagnostics.comparison.failed_audit import require_passed, withdraw_report
from diagnostics.comparison.metrics import check_study_rules
from diagnostics.comparison.run_record import RunRecord, read_run
from pipeline import specs
from pipeline.adapters.checkpoints import checkpoint_files, read_measured
from pipeline.adapters.design import design_of, pairs_of
from pipeline.adapters.imported import (
    ImportSpec,
    gather_import,
    scores_folder,
    specify_imports,
    trained_record,
)
from pipeline.adapters.unstarted import why_unstarted
from pipeline.adapters.view_fingerprint import view_fingerprint
from pipeline.layout import Layout, Run
from shadows_core.atomic import atomic_folder
from shadows_core.errors import note
from shadows_core.formats import Format

if TYPE_CHECKING:
    import pandas as pd

    from diagnostics.comparison.study import Imports
    from pipeline.config.run_table import RunTable
    from pipeline.config.study import Study
    from pipeline.job import Job

METRICS = Format("benchmark-shadows-metrics", 1)


@dataclass(frozen=True)
class Spec:
    design: tuple[Declaration, ...]
    #: The contrasts beyond each condition's with its own control.
    pairs: tuple[Declaration, ...]
    runs: tuple[Expected, ...]
    comparison: ComparisonConfig
    #: Each condition's place in the configuration, for the overrides that messages suggest.
    keys: dict[str, str]
    imported: tuple[ImportSpec, ...] = ()
    #: Each contrast that has an imported side, as a condition and its control.
    imported_contrasts: tuple[tuple[str, str], ...] = ()


def specify(study: "Study") -> Spec:
    if not any(
        run.results or run.logs for one in study.table.imported.values() for run in one.runs
    ):
        check_study_rules(study.comparison, list(study.benchmarks))  # those files have other names
    _warn_of_breaches(study.table)
    runs = tuple(_expected(study, run) for one in study.table.reported for run in one.runs)
    settings = replace(study.comparison, figure_formats=())
    keys = {one.name: one.key for one in study.table.reported}
    design = design_of(study.table)
    for name in sorted({insertion.benchmark for one in design for insertion in one.insertions}):
        if not study.benchmarks[name].every:
            note(
                f"{name} is inserted, and scored at the checkpoints only. For a finer curve of "
                f"forgetting, set '++benchmarks.{name}.every=N' before training."
            )
    imports = (specify_imports(study), study.table.imported_contrasts)
    return Spec(design, pairs_of(study.table), runs, settings, keys, *imports)


def execute(spec: Spec, job: "Job") -> None:
    from diagnostics.comparison.csv_files import write_tables
    from diagnostics.comparison.study import compare_study
    from diagnostics.imported.in_study import require_shared

    layout, results = job.layout, job.layout.results
    spec, unstarted = _of_started_runs(spec, layout)
    runs = {(run.condition, run.seed): Run(run.condition, run.seed) for run in spec.runs}
    records = {key: _record(layout, run) for key, run in runs.items()}
    weights = {key: _weights(layout, run) for key, run in runs.items()}
    tables = _gather(layout, list(runs.values()))
    if (confounds := tables.get("confounds")) is not None:
        confounds["message"] = [
            str(message).replace(f"conditions.{name}.", f"{spec.keys[name]}.")
            for name, message in zip(
                confounds["condition"], confounds["message"].fillna(""), strict=True
            )
        ]
    measured = {name: _steps_by_run(tables.get(name)) for name in ("spectra", "scores")}
    outcome = audit(spec.design, spec.runs, records, measured, weights, spec.pairs)
    outcome = replace(outcome, notes=(*outcome.notes, *unstarted))
    items, imports = {key: layout.scores(run) for key, run in runs.items()}, None
    if spec.imported:
        outcome, imports = _import(spec, job, outcome, list(records.values()), tables, items)
    outcome.write(results / "audit.json")

    numbers: dict[str, Any] = {}
    if outcome.passed:
        pairs = [*((pair.name, str(pair.control)) for pair in spec.pairs), *spec.imported_contrasts]
        tables, numbers = compare_study(
            tables, spec.design, spec.comparison, pairs, outcome, items, imports
        )
        require_shared(tables["verdicts"], spec.imported_contrasts)
        tables |= _forgetting(spec.design, tables, layout, runs)
    else:
        withdraw_report(outcome, results)
    with atomic_folder(layout.tables) as folder:
        write_tables(tables, folder)
    METRICS.write(results / "metrics.json", {"audit_passed": outcome.outcome, "final": numbers})
    require_passed(outcome, results)


def _forgetting(
    design: tuple[Declaration, ...],
    tables: dict[str, "pd.DataFrame"],
    layout: Layout,
    runs: dict[tuple[str, int], Run],
) -> dict[str, "pd.DataFrame"]:
    from diagnostics.comparison.forgetting import forgetting_tables, read_item_scores

    if not any(one.insertions for one in design):
        return {}
    folders = {key: (layout.run(run), layout.scores(run)) for key, run in runs.items()}
    tolerances = dict(tables["metrics"][["metric", "tolerance"]].to_numpy())
    scores = read_item_scores(design, folders)
    return forgetting_tables(design, scores, tables["insertions"], tolerances)


def _of_started_runs(spec: Spec, layout: Layout) -> tuple[Spec, list[Finding]]:
    """Without the runs whose trunk diverged, and with a note of each."""
    causes = {run: why_unstarted(layout, Run(run.condition, run.seed)) for run in spec.runs}
    runs = tuple(run for run, cause in causes.items() if not cause)
    design = with_runs(spec.design, {run.condition for run in runs})
    names = {one.name for one in design}
    pairs = tuple(pair for pair in spec.pairs if names >= {pair.name, pair.control})
    imported = tuple(pair for pair in spec.imported_contrasts if names.issuperset(pair))
    notes = [
        Finding("not_started", run.condition, run.seed, f"it was not trained, since {cause}.")
        for run, cause in causes.items()
        if cause
    ]
    return replace(spec, design=design, runs=runs, pairs=pairs, imported_contrasts=imported), notes


def _import(
    spec: Spec,
    job: "Job",
    outcome: Audit,
    records: Sequence[RunRecord],
    tables: dict[str, "pd.DataFrame"],
    items: dict[tuple[str, int], Path],
) -> tuple[Audit, "Imports"]:
    """Audit the imported runs too, and add them to `tables` and `items`."""
    import pandas as pd

    from diagnostics.comparison.csv_files import read_tables
    from diagnostics.imported import in_study

    runs = [gather_import(one, job) for one in spec.imported]
    sides = {name for pair in spec.imported_contrasts for name in pair}
    trained = [trained_record(r, tables, job.layout) for r in records if r.condition in sides]
    unpaired = sorted({one.run.condition for one in spec.imported if one.unpaired})
    own = in_study.audit_in_study(runs, trained, spec.imported_contrasts, unpaired)
    waived = {one.run.condition: one.waive for one in spec.imported}

    for run in (one.record.run for one in runs if one.record.scored_by_study is not None):
        folder = items[run.condition, run.seed] = scores_folder(job.layout, run)
        for name, rows in read_tables(folder).items():
            if len(rows):
                tables[name] = pd.concat([tables.get(name), rows], ignore_index=True)
    tables |= in_study.joined(tables, runs)
    tables["imported_audit"] = pd.DataFrame(map(vars, own.findings))
    imports = in_study.imports_of(runs, tables["scores"], spec.comparison, unpaired)
    return in_study.with_imports(outcome, own, runs, waived), imports


def _expected(study: "Study", run: Run) -> Expected:
    train, corpus = (specs.expected(study, stage, run) for stage in ("train", "corpus"))
    return Expected(run.condition, run.seed, train.fingerprint, train.code, corpus.fingerprint)


def _record(layout: Layout, run: Run) -> RunRecord:
    return read_run(layout.run(run), layout.proof(run), view_fingerprint(layout.view(run)))


def _weights(layout: Layout, run: Run) -> Weights:
    folders = {"spectra": layout.spectra(run), "scores": layout.scores(run)}
    measured = {table: read_measured(folder) for table, folder in folders.items()}
    return Weights(checkpoint_files(layout, run), measured)


def _warn_of_breaches(table: "RunTable") -> None:
    """Say before anything is trained what the audit would say afterwards."""
    for contrast in table.contrasts:
        ours, theirs = (
            table.conditions[n].training for n in (contrast.condition, contrast.control)
        )
        breach = budget_breach(ours.steps, ours.tokens, theirs.steps, theirs.tokens)
        if ours == theirs and not contrast.interventions:
            breach = twin_breach(contrast.control)
        if breach:
            print(f"Warning: {contrast.condition} will fail the audit: {breach}", file=sys.stderr)


def _gather(layout: Layout, runs: list[Run]) -> dict[str, "pd.DataFrame"]:
    import pandas as pd

    from diagnostics.comparison.csv_files import read_csv

    parts: dict[str, list[pd.DataFrame]] = {}
    for run in runs:
        for name, path in _tables_of(layout, run):
            parts.setdefault(name, []).append(read_csv(path))
    # A table with no rows, as of a run that diverged at once, would turn numbers into objects.
    return {
        name: pd.concat([part for part in own if len(part)] or own, ignore_index=True)
        for name, own in parts.items()
    }


def _tables_of(layout: Layout, run: Run) -> Iterator[tuple[str, Path]]:
    yield "training", layout.run(run) / "log.csv"
    yield from ((SCORES, path) for path in layout.run(run).glob(f"{SCORES}.csv"))
    for folder in (layout.proof(run), layout.spectra(run), layout.scores(run)):
        yield from ((path.stem, path) for path in sorted(folder.glob("*.csv")))


def _steps_by_run(table: "pd.DataFrame | None") -> dict[tuple[str, int], set[int]]:
    steps: dict[tuple[str, int], set[int]] = {}
    if table is not None:
        for condition, seed, step in table[["condition", "seed", "step"]].drop_duplicates().values:
            steps.setdefault((condition, seed), set()).add(step)
    return steps
