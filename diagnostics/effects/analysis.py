"""The analysis: one function of a design and tables, whichever reader gave them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from diagnostics.effects.compare import compare
from diagnostics.effects.config import ComparisonConfig, MetricRule, Stopping
from diagnostics.effects.forgetting import forgetting_tables, read_item_scores
from diagnostics.effects.instrument import InstrumentCheck, baseline_checks, instrument_checks
from diagnostics.effects.noise_floors import read_items
from diagnostics.effects.plan import AnalysisPlan, Divergence, GridCell
from diagnostics.effects.result import Comparison, frame, records
from diagnostics.effects.shadow import parts_table, shadow_table, with_shadows
from diagnostics.effects.verdicts import Verdict
from diagnostics.runs.audit import Audit, Note, audit
from diagnostics.runs.design import Declaration, controls_of, matched_placebos
from diagnostics.runs.measurements import CHECKPOINT, diverged_in, measurements_of
from diagnostics.runs.metrics import Metric, is_held_out, score_name
from diagnostics.runs.record import RunRecord
from diagnostics.statistics.outliers import Outlier

OF_A_STUDY = ("shadows", "shadow", "instrument_checks", "placebos", "forgetting", "retention")


@dataclass(frozen=True, eq=False)
class Experiment:
    """What a reader gives: of a study, of another trainer's files, or of a long table."""

    design: tuple[Declaration, ...]
    #: The runs' own tables, such as `scores` and `spectra`. A long table is `measurements` alone.
    tables: Mapping[str, pd.DataFrame]
    #: The contrasts beyond each condition's with its own control.
    pairs: tuple[Declaration, ...] = ()
    #: A long table has none, and so no audit.
    runs: tuple[RunRecord, ...] = ()
    #: What the reader assumed or left out.
    notes: tuple[Note, ...] = ()
    #: The runs of a long table whose values end in NaN.
    diverged: tuple[Divergence, ...] = ()
    #: The better direction of the metrics whose files state it.
    directions: tuple[MetricRule, ...] = ()
    #: The metrics that are primary only if the user names them.
    exploratory: tuple[str, ...] = ()
    #: Scores item by item, in `ITEM_COLUMNS`.
    items: pd.DataFrame | None = None
    #: By condition and seed, the folders of a run and of the scores that a study took.
    folders: Mapping[tuple[str, int], tuple[Path, Path]] = field(default_factory=dict)

    def audit(self) -> Audit | None:
        return audit(self.design, self.runs, self.pairs, self.notes) if self.runs else None

    def __add__(self, other: "Experiment") -> "Experiment":
        """With the other's conditions and runs, none of which it has."""
        items = [one.items for one in (self, other) if one.items is not None]
        return Experiment(
            (*self.design, *other.design),
            stacked([*self.tables.items(), *other.tables.items()]),
            (*self.pairs, *other.pairs),
            (*self.runs, *other.runs),
            (*self.notes, *other.notes),
            (*self.diverged, *other.diverged),
            (*self.directions, *other.directions),
            (*self.exploratory, *other.exploratory),
            pd.concat(items, ignore_index=True) if items else None,
            {**self.folders, **other.folders},
        )


def stacked(parts: Iterable[tuple[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """One table of each name."""
    by_name: dict[str, list[pd.DataFrame]] = {}
    for name, part in parts:
        by_name.setdefault(name, []).append(part)
    # A table with no rows, as of a run that diverged at once, would turn numbers into objects.
    return {
        name: pd.concat([part for part in own if len(part)] or own, ignore_index=True)
        for name, own in by_name.items()
    }


def analyse(
    experiment: Experiment,
    config: ComparisonConfig,
    audit: Audit | None = None,
    outcomes: Sequence[MetricRule] = (),
    choose_by: str | None = None,
) -> Comparison:
    """All tables of an experiment that has passed its audit, or has none."""
    design, tables = experiment.design, dict(experiment.tables)
    if (rows := tables.pop("measurements", None)) is None:
        tables["scores"] = with_shadows(tables["scores"], controls_of(design))
        rows = measurements_of(_without(tables, audit.left_out if audit else ()))
    plan = replace(
        _plan(experiment, config, list(rows["metric"].unique())),
        diverged=_diverged(experiment, audit),
        outcomes=tuple(outcomes),
        choose_by=choose_by,
    )
    comparison = compare(rows, plan, _items(experiment, config))
    if audit and audit.runs:
        tables |= _of_a_study(experiment, comparison, config.stopping)
        comparison = replace(comparison, missing=_of_planned_runs(comparison.missing, audit))
    return replace(comparison, others=tables)


def _of_planned_runs(missing: pd.DataFrame, audit: Audit) -> pd.DataFrame:
    """A study may give a condition fewer seeds than its control, and `shadows decide` does."""
    planned = {(run.condition, run.seed) for run in audit.runs}
    trained = {condition for condition, _ in planned}
    unstarted = {(one.condition, one.seed) for one in audit.notes if one.check == "not_started"}
    runs = zip(missing["lacking"], missing["seed"], strict=True)
    return missing.loc[[r[0] not in trained or r in planned or r in unstarted for r in runs]]


def _plan(experiment: Experiment, config: ComparisonConfig, metrics: Sequence[str]) -> AnalysisPlan:
    design = experiment.design
    # A direction that the user gives wins over a file's.
    given = [rule for rule in (*config.primary, *config.exploratory) if rule.direction]
    open_ = {name for name in metrics if not any(rule.covers(name) for rule in given)}
    return AnalysisPlan(
        controls_of(design),
        config.primary,
        (*(rule for rule in experiment.directions if rule.metric in open_), *config.exploratory),
        exploratory=experiment.exploratory,
        rate_controls=tuple(one.name for one in design if one.is_rate_control),
        mixed=tuple(one.name for one in design if one.is_mixed),
        power=config.power,
        pairs=tuple((one.name, str(one.control)) for one in experiment.pairs),
        noise=config.noise,
        stopping=config.stopping,
        cells={one.name: GridCell(one.crossed, one.factors) for one in design if one.crossed},
        fine_tuning=tuple(one.name for one in design if one.kind == "fine_tuning"),
        fine_tuning_primary=config.fine_tuning_primary,
        imported=tuple(one.name for one in design if one.imported),
        unpaired=tuple(one.name for one in design if one.unpaired),
        parts_at={
            one.name: one.window_steps[0]
            for one in design
            if one.control and one.operations and not (one.declared or one.unpaired)
        },
        doses={one.name: one.dose_levels for one in design},
        checks=tuple(one.name for one in design if one.check or one.placebo_of),
    )


def _diverged(experiment: Experiment, audit: Audit | None) -> tuple[Divergence, ...]:
    """Our trainer stops a run and says so. Any other run is known by values that end in NaN."""
    trained = audit.runs if audit else ()
    found = [Divergence(r.condition, r.seed, r.diverged_at) for r in trained if r.diverged_at]
    if imported := {run.key: run for run in experiment.runs if not run.provenance}:
        in_scores = diverged_in(experiment.tables["scores"])
        found += [one for one in in_scores if (one.condition, one.seed) in imported]
        found += [
            Divergence(*r.key, r.diverged_at, "loss") for r in imported.values() if r.diverged_at
        ]
    return tuple(dict.fromkeys([*experiment.diverged, *found]))


def _without(
    tables: Mapping[str, pd.DataFrame], checkpoints: Sequence[tuple[str, int, int]]
) -> Mapping[str, pd.DataFrame]:
    """Without what was measured of these checkpoints, or from them. What was logged stays."""
    if not checkpoints:
        return tables
    kept = {}
    for name, rows in tables.items():
        if set(CHECKPOINT) <= set(rows):
            is_out = pd.MultiIndex.from_frame(rows[CHECKPOINT]).isin(checkpoints)
            if "reference" in rows:
                starts = pd.MultiIndex.from_frame(rows[CHECKPOINT].assign(step=0))
                is_out |= starts.isin(checkpoints) & (rows["reference"] == "initial").to_numpy()
            kept[name] = rows[~is_out | (rows["benchmark"] == "" if "benchmark" in rows else False)]
    return kept


def _items(experiment: Experiment, config: ComparisonConfig) -> pd.DataFrame | None:
    """From a study's folders, only those of held-out text and of what is primary."""
    if not experiment.folders:
        return experiment.items
    rules = (*config.primary, *config.fine_tuning_primary)
    scores = experiment.tables["scores"][["benchmark", "metric"]].drop_duplicates()
    wanted = [
        (benchmark, metric)
        for benchmark, metric in scores.to_numpy()
        if is_held_out(benchmark) or any(r.covers(score_name(benchmark, metric)) for r in rules)
    ]
    folders = {key: scores for key, (_, scores) in experiment.folders.items()}
    return pd.concat([read_items(folders, wanted), experiment.items], ignore_index=True)


def _of_a_study(
    experiment: Experiment, comparison: Comparison, stopping: Stopping
) -> dict[str, pd.DataFrame]:
    design = experiment.design
    metrics = records(comparison.metrics.rename(columns={"metric": "name"}), Metric)
    checks = instrument_checks(design, records(comparison.verdicts, Verdict), metrics)
    unsteady = baseline_checks(design, records(comparison.outliers, Outlier))
    tables = {
        "shadows": shadow_table(comparison.contrasts, design),
        "shadow": parts_table(comparison.contrasts, design, experiment.tables, experiment.folders),
        "instrument_checks": frame(InstrumentCheck, [*checks, *unsteady]),
    }
    if matched := matched_placebos(design, experiment.pairs):
        tables["placebos"] = pd.DataFrame(list(matched.items()), columns=["condition", "control"])
    if any(one.insertions for one in design):
        tolerances = dict(comparison.metrics[["metric", "tolerance"]].to_numpy())
        scores = read_item_scores(design, experiment.folders)
        inserted = experiment.tables["insertions"]
        tables |= forgetting_tables(design, scores, inserted, tolerances, stopping)
    return tables


def uncompared(experiment: Experiment, comparison: Comparison) -> list[tuple[str, str]]:
    """The contrasts whose two sides have nothing to set against each other."""
    made = set(zip(comparison.verdicts["condition"], comparison.verdicts["control"], strict=True))
    wanted = [(d.name, d.control) for d in (*experiment.design, *experiment.pairs) if d.control]
    return [pair for pair in wanted if pair not in made]
