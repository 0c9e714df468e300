"""A study's results in a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from diagnostics.effects.result import Comparison
from diagnostics.report.page import Block, Entries, Figure, Table, Text
from diagnostics.report.sections import answer, table_one
from diagnostics.report.sections.effects import forest_in_text
from diagnostics.report.sections.forgetting import insertion_findings
from diagnostics.report.sections.robustness import best_level_table
from diagnostics.report.study import StudyResults
from diagnostics.report.terminal import show
from diagnostics.report.view import View, views_of
from diagnostics.report.wording import definitions
from diagnostics.runs.audit import Audit
from diagnostics.runs.design import Declaration

_LEGEND = (
    "\nUnder a value: its difference from the control [95% interval]. "
    "*: an exploratory metric. Descriptive: from one seed."
)


@dataclass(frozen=True)
class Settings:
    """What the study's settings add to its results, where they are those of the results."""

    #: The keys that were tuned on the baseline; None if that is not known.
    tuned: Mapping[str, Any] | None = None
    #: Such a baseline has seen more tokens than its runs record.
    pretrained: bool = False
    descriptions: Mapping[str, str] = field(default_factory=dict)
    #: Of one more run of each condition.
    seconds: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    design: Sequence[Declaration] = ()
    #: As in `StudyResults`.
    explained: Sequence[Mapping[str, Any]] = ()


def print_summary(
    tables: Mapping[str, pd.DataFrame],
    audit: Audit,
    report: Path,
    settings: Settings,
    full: bool = False,
) -> None:
    """The report's first screen. `full` adds the tables by checkpoint, for every baseline."""
    views = _views(tables, audit, settings.labels)
    study = StudyResults(tables, audit, settings.design, {}, explained=settings.explained)
    remarks = answer.remarks_of(views, study) if settings.design else {}
    context = answer.context_of(tables, audit, settings.descriptions, remarks)
    leading, _ = answer.leading_views(views)
    findings = [
        block
        for view in leading
        for block in _findings(view, tables, context, in_words=full or view is leading[0])
    ]
    caveats = answer.caveats(
        views, tables, audit, settings.tuned, settings.pretrained, settings.descriptions
    )
    blocks = [
        *findings,
        Text("\n" + definitions(*findings), "muted"),
        *answer.next_step_of(views, context, settings.seconds),
        *(one for one in caveats if full or not _is_folded(one)),
    ]
    show(*answer.once(answer.alarms_first(blocks)))
    if full:
        for view in views:
            show(table_one.table_one(view), *table_one.companions(view))
        show(*best_level_table(views), Text(_LEGEND))
    where = str(report) if report.is_file() else "not made yet. Run `dvc repro`."
    show(Text(where, lead="Report:"))


def _findings(
    view: View, tables: Mapping[str, pd.DataFrame], context: answer.Context, in_words: bool
) -> Iterator[Block]:
    """The page's, with a plot in text in place of the figure and the table of the effects."""
    conditions = context.findings(view)
    yield insertion_findings(view, tables)
    left_out = Figure if in_words else (Figure, Entries)
    baseline, *blocks = [
        one
        for one in answer.answer(view, context)
        if not (isinstance(one, left_out) or _is_folded(one))
        if not (isinstance(one, Table) and one.name == view.name("findings"))
    ]
    yield Text(" " * bool(view.suffix))  # a blank line
    yield from (baseline, forest_in_text(view, conditions), *blocks)
    if not in_words:
        yield from context.confounds_of(view, conditions)


def _is_folded(block: Block) -> bool:
    return isinstance(block, Table) and block.folded


def _views(
    tables: Mapping[str, pd.DataFrame], audit: Audit, labels: Mapping[str, str]
) -> Sequence[View]:
    comparison = Comparison.from_tables(tables)
    # The results may be older than the settings, so the conditions are those of the results.
    verdicts = comparison.verdicts
    verdicts = verdicts[~verdicts["further"]] if "further" in verdicts else verdicts
    control_of = dict(zip(verdicts["condition"], verdicts["control"], strict=True))
    # The metric that most conditions have lists them as the page does, the first baseline first.
    fullest = verdicts[verdicts["metric"] == verdicts["metric"].value_counts(sort=False).idxmax()]
    names = [*fullest["condition"], *(run.condition for run in audit.runs)]
    names += [name for name, _ in audit.imported]
    controls = {name: control_of.get(name) or None for name in names}
    return views_of(comparison, controls, labels)
