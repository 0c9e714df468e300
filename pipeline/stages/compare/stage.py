"""The `compare` stage: gather the runs' tables, audit the runs, and compare the conditions."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from diagnostics.effects.config import ComparisonConfig
from diagnostics.effects.looks import (
    DesignAtLook,
    Look,
    LookRow,
    changes_in_words,
    designs_in_turn,
    look_rows,
)
from diagnostics.runs.audit import CheckResult, Note, require_passed, withdraw_report
from diagnostics.runs.checks.control import budget_breach, twin_breach
from diagnostics.runs.design import Declaration, matched_placebos, with_runs
from diagnostics.runs.metrics import check_study_rules
from diagnostics.runs.record import Expected
from pipeline.config.ledger import Ledger
from pipeline.config.runs.design import design_of, pairs_of, question_of
from pipeline.layout import Layout, Run
from pipeline.stages import specs
from pipeline.stages.compare.imported import (
    ImportSpec,
    imported_inputs,
    read_imports,
    specify_imports,
)
from pipeline.stages.run_files import why_unstarted
from shadows_core.atomic import atomic_folder
from shadows_core.errors import InputError, note
from shadows_core.formats import Format
from shadows_core.inputs import Input
from shadows_core.schema import parse

if TYPE_CHECKING:
    from diagnostics.effects.analysis import Experiment
    from diagnostics.effects.result import Comparison
    from pipeline.config.runs.table import RunTable
    from pipeline.config.study import Study
    from pipeline.stages.job import Job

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
    question: DesignAtLook | None = None
    #: So that going back to an earlier design does not restore tables that lack the later looks.
    designs: int = 1


def specify(study: "Study") -> Spec:
    if not study.comparison.primary:
        raise InputError(
            "comparison.primary is empty. Name a metric: "
            "[{metric:heldout_in_domain/bits_per_byte}]."
        )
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
    imported, question = specify_imports(study), question_of(study)
    designs = designs_in_turn(study.ledger.every(Look), question)
    return Spec(design, pairs_of(study.table), runs, settings, keys, imported, question, designs)


def inputs(spec: Spec, layout: Layout) -> Iterator[Input]:
    return imported_inputs(spec.imported, layout)


def execute(spec: Spec, job: "Job") -> None:
    from diagnostics.effects.analysis import analyse, uncompared
    from diagnostics.effects.result import frame, headline
    from diagnostics.runs.csv_files import write_tables

    layout, results = job.layout, job.layout.results
    experiment = read_study(spec, layout, "the study", job.workers, job.stays_on_cpu)
    audit, tables = experiment.audit(), dict(experiment.tables)
    assert audit is not None, "a study has runs"
    audit.write(results / "audit.json")
    imported = {one.name for one in experiment.design if one.imported}
    numbers: dict[str, Any] = {}
    if audit.passed:
        comparison = analyse(experiment, spec.comparison, audit)
        for condition, control in uncompared(experiment, comparison):
            if imported & {condition, control}:
                raise InputError(
                    f"{condition} and {control} have no metric at a common step after 0, so they "
                    "cannot be compared. Check `metrics` and each run's `step`, add its "
                    "`checkpoints`, or set compare_to to null."
                )
        tables, numbers = comparison.tables(), headline(comparison)
        tables |= _with_this_look(spec.question, comparison, layout) if spec.question else {}
    else:
        withdraw_report(audit, results)
    if imported:
        names = imported | {pair.name for pair in experiment.pairs if pair.control in imported}
        own = (one for one in audit.results if one.condition in names)
        tables["imported_audit"] = frame(CheckResult, own)
    with atomic_folder(layout.tables) as folder:
        write_tables(tables, folder)
    METRICS.write(results / "metrics.json", {"audit_passed": audit.outcome, "final": numbers})
    require_passed(audit, results)


def _with_this_look(
    question: DesignAtLook, comparison: "Comparison", layout: Layout
) -> dict[str, Any]:
    """Put it in the ledger. Give the table of looks, and the warnings with those of the looks."""
    import pandas as pd

    from diagnostics.effects.result import frame, records
    from diagnostics.effects.verdicts import Verdict
    from diagnostics.effects.warnings import WarningRow

    verdicts = (one for one in records(comparison.verdicts, Verdict) if one.primary and one.control)
    trends = ((v.condition, str(v.control), v.metric, v.seeds or 0, v.trend) for v in verdicts)
    look, ledger = Look(question, tuple(trends)), Ledger.read(layout)
    if ledger.every(Look)[-1:] != [look]:
        (ledger := ledger.then(look)).write(layout)
    rows = list(look_rows(ledger.every(Look)))
    changes = [
        WarningRow("design", next(iter(question.arms)), None, t) for t in changes_in_words(rows)
    ]
    warnings = pd.concat([comparison.warnings, frame(WarningRow, changes)], ignore_index=True)
    return {"looks": frame(LookRow, rows), "warnings": warnings}


def read_study(
    spec: Spec, layout: Layout, name: str, workers: int | None = None, on_cpu: bool = False
) -> "Experiment":
    """Without the runs whose trunk diverged. `name` is what messages call the study."""
    from diagnostics.effects.warnings import knowing_placebos
    from pipeline.stages.compare.study_runs import StudyReader

    causes = {run: why_unstarted(layout, Run(run.condition, run.seed)) for run in spec.runs}
    runs = [run for run, cause in causes.items() if not cause]
    design = with_runs(spec.design, {run.condition for run in runs})
    names = {one.name for one in design}
    pairs = tuple(pair for pair in spec.pairs if names >= {pair.name, pair.control})
    imported = {one.name for one in design if one.imported}
    sides = [{one.name, str(one.control)} for one in (*design, *pairs)]
    reader = StudyReader(layout, name)
    experiment = reader.read(
        runs,
        fine_tuning={one.name for one in design if one.kind == "fine_tuning"},
        by_content={name for pair in sides if pair & imported for name in pair},
    )
    if spec.imported:
        experiment += read_imports(spec.imported, reader, workers, on_cpu)
    if (confounds := experiment.tables.get("confounds")) is not None:
        placebos = {one.name for one in design if one.placebo_of}
        matched = matched_placebos(design, pairs)
        confounds["message"] = [
            knowing_placebos(str(message), matched.get(condition), condition in placebos).replace(
                f"conditions.{condition}.", f"{spec.keys[condition]}."
            )
            for condition, message in zip(
                confounds["condition"], confounds["message"].fillna(""), strict=True
            )
        ]
    unstarted = (
        Note("not_started", run.condition, run.seed, f"It was not trained, since {cause}.")
        for run, cause in causes.items()
        if cause
    )
    return replace(experiment, design=design, pairs=pairs, notes=(*unstarted, *experiment.notes))


def stored_spec(layout: Layout) -> Spec:
    """The spec that a study was last resolved to, by this release or an earlier one."""
    settings = specs.read_spec(layout, "compare").settings
    if "arms" in settings:  # release 0.1.0
        runs = (Run(run["condition"], run["seed"]) for run in settings["runs"])
        tuned = {run.condition for run in runs if (layout.proof(run) / "refills.csv").exists()}
        settings = {
            "design": [
                one | {"kind": "fine_tuning" if one["name"] in tuned else "pretraining"}
                for one in settings["arms"]
            ],
            **{"pairs": [], "runs": settings["runs"], "keys": {}},
            "comparison": {key: settings[key] for key in ("primary", "exploratory", "power")},
        }
    elif "imported_contrasts" in settings:  # release 0.2.0
        design = {one["name"]: one for one in settings["design"]}
        for one in settings["imported"]:
            own = {"unpaired": one.pop("unpaired"), "waived": one.pop("waive")}
            design[one["run"]["condition"]] |= own
        for one in design.values():
            matched = (origin := one["crossed"] or one["name"]).removesuffix("_placebo")
            if matched != origin and "placebo" in one["operations"]:
                one["placebo_of"] = matched
        settings["pairs"] += [
            {"name": name, "control": control}
            for name, control in settings.pop("imported_contrasts")
            if design[name]["control"] != control
        ]
    return parse(Spec, settings, str(layout.spec("compare")))


def _expected(study: "Study", run: Run) -> Expected:
    train, corpus = (specs.expected(study, stage, run) for stage in ("train", "corpus"))
    return Expected(run.condition, run.seed, train.fingerprint, train.code, corpus.fingerprint)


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
