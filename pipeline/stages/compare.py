"""The `compare` stage: gather the runs' tables, audit the runs, and compare the conditions."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from diagnostics.comparison.audit import audit
from diagnostics.comparison.checks import Expected, budget_breach, twin_breach
from diagnostics.comparison.config import MetricRule
from diagnostics.comparison.design import Declaration, controls_of
from diagnostics.comparison.failed_audit import require_passed, withdraw_report
from diagnostics.comparison.metric_names import check_study_rules
from diagnostics.comparison.run_record import RunRecord, read_run
from pipeline import specs
from pipeline.adapters.design import design_of
from pipeline.adapters.view_fingerprint import view_fingerprint
from pipeline.layout import Layout, Run
from shadows_core.atomic import atomic_folder
from shadows_core.formats import Format

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.config.study import Study
    from pipeline.job import Job

METRICS = Format("benchmark-shadows-metrics", 1)


@dataclass(frozen=True)
class Spec:
    design: tuple[Declaration, ...]
    runs: tuple[Expected, ...]
    primary: tuple[MetricRule, ...]
    exploratory: tuple[MetricRule, ...]
    power: float


def specify(study: "Study") -> Spec:
    settings = study.comparison
    check_study_rules(settings, list(study.benchmarks))
    _warn_of_breaches(study)
    runs = tuple(_expected(study, run) for run in study.runs)
    return Spec(design_of(study), runs, settings.primary, settings.exploratory, settings.power)


def execute(spec: Spec, job: "Job") -> None:
    from diagnostics.comparison.compare import Plan, compare
    from diagnostics.comparison.csv_files import write_tables
    from diagnostics.comparison.headline import headline
    from diagnostics.comparison.measurements import measurements_of
    from diagnostics.comparison.shadow import shadow_table, with_shadows

    layout, results = job.layout, job.layout.results
    runs = [Run(run.condition, run.seed) for run in spec.runs]
    records = {(run.condition, run.seed): _record(layout, run) for run in runs}
    tables = _gather(layout, runs)
    measured = {name: _steps_by_run(tables.get(name)) for name in ("spectra", "scores")}
    outcome = audit(spec.design, spec.runs, records, measured)
    outcome.write(results / "audit.json")

    numbers = {}
    if outcome.passed:
        controls = controls_of(spec.design)
        tables["scores"] = with_shadows(tables["scores"], controls)
        plan = Plan(
            controls,
            spec.primary,
            spec.exploratory,
            rate_controls=tuple(one.name for one in spec.design if one.is_rate_control),
            mixed=tuple(one.name for one in spec.design if one.is_mixed),
            power=spec.power,
        )
        comparison = compare(measurements_of(tables), plan)
        tables |= comparison.tables() | {"shadows": shadow_table(comparison.contrasts, spec.design)}
        numbers = headline(comparison)
    else:
        withdraw_report(outcome, results)
    with atomic_folder(layout.tables) as folder:
        write_tables(tables, folder)
    METRICS.write(results / "metrics.json", {"audit_passed": outcome.passed, "final": numbers})
    require_passed(outcome, results)


def _expected(study: "Study", run: Run) -> Expected:
    train, corpus = (specs.expected(study, stage, run) for stage in ("train", "corpus"))
    return Expected(run.condition, run.seed, train.fingerprint, train.code, corpus.fingerprint)


def _record(layout: Layout, run: Run) -> RunRecord:
    return read_run(layout.run(run), layout.proof(run), view_fingerprint(layout.view(run)))


def _warn_of_breaches(study: "Study") -> None:
    """Say before anything is trained what the audit would say afterwards."""
    for condition in study.conditions.values():
        if condition.compare_to:
            ours, theirs = condition.training, study.conditions[condition.compare_to].training
            breach = budget_breach(ours.steps, ours.tokens, theirs.steps, theirs.tokens)
            if ours == theirs and not condition.data:
                breach = twin_breach(condition.compare_to)
            if breach:
                print(f"Warning: {condition.name} will fail the audit: {breach}", file=sys.stderr)


def _gather(layout: Layout, runs: list[Run]) -> dict[str, "pd.DataFrame"]:
    import pandas as pd

    from diagnostics.comparison.csv_files import read_csv

    parts: dict[str, list[pd.DataFrame]] = {}
    for run in runs:
        for name, path in _tables_of(layout, run):
            parts.setdefault(name, []).append(read_csv(path))
    return {name: pd.concat(own, ignore_index=True) for name, own in parts.items()}


def _tables_of(layout: Layout, run: Run) -> Iterator[tuple[str, Path]]:
    yield "training", layout.run(run) / "log.csv"
    for folder in (layout.proof(run), layout.spectra(run), layout.scores(run)):
        yield from ((path.stem, path) for path in sorted(folder.glob("*.csv")))


def _steps_by_run(table: "pd.DataFrame | None") -> dict[tuple[str, int], set[int]]:
    steps: dict[tuple[str, int], set[int]] = {}
    if table is not None:
        for condition, seed, step in table[["condition", "seed", "step"]].drop_duplicates().values:
            steps.setdefault((condition, seed), set()).add(step)
    return steps
