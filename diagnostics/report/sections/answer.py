"""The first screen: what each condition did."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from diagnostics.effects.verdicts import APART, Verdict
from diagnostics.report import statements, wording
from diagnostics.report.marks import code, joined
from diagnostics.report.next_step import Progress, Reach, next_step, robustness
from diagnostics.report.numbers import counted, number
from diagnostics.report.page import Block, Bullets, Cell, Entries, Entry, Text
from diagnostics.report.sections.audit import audit_banner
from diagnostics.report.sections.certainty import lower_bounds
from diagnostics.report.sections.effects import effects_table, forest
from diagnostics.report.sections.instrument import checks_of, instrument
from diagnostics.report.sections.ranking import best_conditions, dose_figures
from diagnostics.report.sections.shadow import shadow_remarks
from diagnostics.report.sections.warnings import baseline_warnings, confounds, run_warnings
from diagnostics.report.sections.where import where_remarks
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View
from diagnostics.runs.audit import Audit
from diagnostics.runs.metrics import Metric, is_loss

#: More conditions than this are rows of a table, without a paragraph each.
MOST_ENTRIES = 12
_MOST_LISTED = 6
_UNAUDITED = Text(
    "A table cannot show that its runs have the same budget, or that paired ones share their "
    "initial weights and data order. The comparison takes that on trust.",
    "muted",
    "No audit.",
)


def once(blocks: Iterable[Block]) -> list[Block]:
    """Without the paragraphs that each further baseline would say again."""
    kept: list[Block] = []
    for block in blocks:
        if not (isinstance(block, Text) and block.tone and block in kept):
            kept.append(block)
    return kept


@dataclass(frozen=True)
class Context:
    """What a study knows of its conditions, and a bare table does not. All is by condition."""

    descriptions: Mapping[str, str] = field(default_factory=dict)
    parameters: Mapping[str, int] = field(default_factory=dict)
    #: Further words on what it did.
    remarks: Mapping[str, str] = field(default_factory=dict)
    #: The shifts in its data that it did not declare.
    confounds: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The checks of the instrument, which are no findings.
    checks: Collection[str] = ()
    #: Each condition that has a matched placebo, with that placebo.
    placebos: Collection[tuple[str, str]] = ()
    #: Of one run.
    tokens: Mapping[str, int] = field(default_factory=dict)
    #: The sampled mixtures, which serve a fit, and get no seeds of their own.
    sampled: Collection[str] = ()

    def findings(self, view: View) -> list[str]:
        return [name for name in view.compared if name not in self.checks]

    def confounds_of(self, view: View, conditions: Iterable[str]) -> list[Text]:
        return [
            Text(view.in_words(text, name, str(view.controls[name])), "fair", "Confound:")
            for name in conditions
            for text in self.confounds.get(name, ())
        ]


def context_of(
    tables: Mapping[str, pd.DataFrame],
    audit: Audit,
    descriptions: Mapping[str, str],
    remarks: Mapping[str, str] | None = None,
) -> Context:
    parameters = {run.condition: run.parameters for run in audit.runs}
    checks = {check.condition for check in checks_of(tables)}
    placebos = set(map(tuple, tables.get("placebos", pd.DataFrame()).to_numpy()))
    tokens = {run.condition: run.tokens for run in audit.runs if not run.diverged_at}
    shifts = confounds(tables)
    steps = tables.get("operations", pd.DataFrame(columns=["condition", "operation"]))
    sampled = set(steps["condition"][steps["operation"] == "sample_mixture"])
    return Context(
        descriptions, parameters, remarks or {}, shifts, checks, placebos, tokens, sampled
    )


def remarks_of(views: Sequence[View], study: StudyResults) -> dict[str, str]:
    """By condition: where its effect lies, and its shadow."""
    remarks: dict[str, str] = {}
    scores = study.tables.get("scores", pd.DataFrame())
    for view in views:
        shadows = shadow_remarks(view, study) if view.has(scores) else {}
        for name, text in (*where_remarks(view, study).items(), *shadows.items()):
            remarks[name] = joined([remarks.get(name, ""), text], " ")
    return remarks


def leading_views(views: Sequence[View]) -> tuple[list[View], list[View]]:
    """Those that pose a question of their own, and those that repeat one in a cell of a grid."""
    asked: set[str] = set()
    own: list[View] = []
    cells: list[View] = []
    for view in [view for view in views if view.compared or view.further] or views[:1]:
        bases = set(map(view.base, view.conditions))
        (cells if bases <= asked else own).append(view)
        asked |= bases
    return own, cells


def alarms_first(blocks: Iterable[Block]) -> list[Block]:
    """What puts the findings in doubt, such as a failed check, comes before them."""
    return sorted(blocks, key=lambda block: not (isinstance(block, Text) and block.tone == "bad"))


def answer(view: View, context: Context | None = None) -> Iterator[Block]:
    context = context or Context()
    baseline, what = view.labels[view.baseline], context.descriptions.get(view.baseline, "")
    conditions = context.findings(view)
    is_short = len(conditions) <= MOST_ENTRIES
    if not view.compared:
        yield Text(f"No condition has {baseline} as its control.")
    else:
        yield Text(
            f"{what or 'each difference is from it, unless another control is named'}.",
            lead=joined(["The baseline is ", view.introduced(view.baseline), ":"]),
        )
    yield from forest(view, conditions)
    yield from best_conditions(view)
    yield from [entries(view, context)] if is_short else context.confounds_of(view, conditions)
    table = effects_table(
        view.name("findings"),
        view.title("What each condition did, in numbers"),
        [view],
        without=context.checks,
        descriptions={} if is_short else context.descriptions,
    )
    yield replace(table, folded=is_short and view.baseline not in view.pairs)
    yield from dose_figures(view)
    yield from cautions(view)


def caveats(
    views: Sequence[View],
    tables: Mapping[str, pd.DataFrame],
    audit: Audit,
    tuned: Mapping[str, Any] | None,
    pretrained: bool | None,
    descriptions: Mapping[str, str],
) -> Iterator[Block]:
    """What bears on all findings. `pretrained` is None where the runs are not of one study."""
    yield from instrument(views, checks_of(tables), descriptions)
    yield from audit_banner(audit, views[0]) if audit.runs or audit.imported else [_UNAUDITED]
    yield from run_warnings(views[0])
    if pretrained is not None:
        yield from baseline_warnings(views, audit, tuned, pretrained=pretrained)


def next_step_of(
    views: Sequence[View], context: Context, seconds: Mapping[str, float] | None = None
) -> list[Text]:
    """One for the whole study. A check or a placebo is no question, and gets no runs of its own."""
    whole = views[0].whole
    matched = dict(context.placebos)
    controls = {*context.checks, *matched.values(), *context.sampled}
    verdicts = [
        verdict
        for view in views
        for condition, rivals in view.pairs.items()
        if condition not in controls and (context.tokens or "placebo" not in condition.lower())
        for own in rivals.values()
        for verdict in own.values()
        if verdict.primary
    ]
    if context.sampled and not verdicts:
        text = joined(["Fit the mixtures, with ", code("shadows mixture"), ". That costs no runs."])
        return [Text(text, lead="Next:")]
    baselines = {view.baseline for view in views}
    unsteady = whole.outliers[whole.outliers["metric"].map(is_loss).astype(bool)]["condition"]
    progress = Progress(
        verdicts,
        {str(c): n for c, n in whole.measurements.groupby("condition")["seed"].nunique().items()},
        views[0].labels,
        context.tokens,
        [name for name in unsteady.unique() if name in baselines],
        [name for name in context.confounds if name not in matched],
        len(set(context.parameters.values())),
        seconds or {},
        set(whole.separation["rate_control"]),
    )
    return [Text(text, "neutral", "Next:")] if (text := next_step(progress)) else []


def entries(view: View, context: Context) -> Entries:
    found = []
    for condition in context.findings(view):
        label, what = view.labels[condition], context.descriptions.get(condition, "")
        name = Cell(view.introduced(condition), detail=what, swatch=view.colours.of(label))
        judged = [one for rival in view.pairs[condition] for one in _judged(view, condition, rival)]
        badges = [replace(statements.verdict_cell(one, m), detail="") for m, one in judged]
        lines = [Text(_finding(view, condition, context)), *context.confounds_of(view, [condition])]
        found.append(Entry(name, badges, lines))
    return Entries(view.name("findings"), found)


def _judged(view: View, condition: str, rival: str | None = None) -> list[tuple[Metric, Verdict]]:
    """On the primary metrics; by default against its control."""
    verdicts = view.pairs[condition][rival or str(view.controls[condition])]
    return [(m, verdicts[m.name]) for m in wording.scores_first(view.primary) if m.name in verdicts]


def _leading(view: View, condition: str, rival: str | None = None) -> list[tuple[Metric, Verdict]]:
    """Its losses and scores, or if it has none its measures of spectra."""
    judged = _judged(view, condition, rival)
    return [(metric, verdict) for metric, verdict in judged if not metric.spectral] or judged


def _finding(view: View, condition: str, context: Context) -> str:
    """What it did to its leading metrics, whether that holds, and then what else it did."""
    judged, leading = _judged(view, condition), _leading(view, condition)
    control, *rivals = view.pairs[condition]
    has_diverged = any(verdict.stopped == "diverged" for _, verdict in judged)
    is_spelt_out = len(leading) <= statements.MOST_SPELT_OUT and not has_diverged

    def reversal(metric: Metric, verdict: Verdict) -> str:
        return statements.reversal(metric, verdict, view.contrasts(condition, metric.name))

    lines = [statements.sentence(view.labels[control], leading), _holds(view, condition, context)]
    lines += _within_item_error(view, (verdict for _, verdict in judged))
    lines += [context.remarks.get(condition, "")]
    lines += [reversal(*one) for one in leading if is_spelt_out]
    lines += _in_other_cells(view, leading) if is_spelt_out else []
    for metric, verdict in judged[len(leading) :][: statements.MOST_SPELT_OUT * is_spelt_out]:
        lines += [statements.aside(metric, verdict)]
        lines += [reversal(metric, verdict)] if verdict.trend == "Recover" else []
    for rival in [] if has_diverged else rivals:
        lines += [statements.sentence(view.labels[rival], _leading(view, condition, rival))]
    return joined(lines, " ")


def _holds(view: View, condition: str, context: Context) -> str:
    """Whether the finding holds across the settings and sizes that were tried."""
    verdicts = [verdict for _, verdict in _leading(view, condition)]
    if not verdicts:
        return ""
    design = view.whole.design
    cells = design[design["base"] == view.base(condition)]
    levels = cells.groupby("factor", sort=False)["level"].nunique()
    sizes = {context.parameters.get(name) for name in (condition, *cells["condition"])} - {None}
    reach = Reach(list(levels.index[levels > 1]), len(sizes))
    return robustness(verdicts, reach)


def _in_other_cells(view: View, judged: statements.Judged) -> list[str]:
    """Where a finding is not shown to hold everywhere, what the other cells show, if few."""
    others = [
        statements.elsewhere(view.setting_in_words(other.condition), metric, other)
        for metric, verdict in judged
        if verdict.robust in ("depends", "undecided") and not verdict.descriptive
        for other in view.in_other_cells(verdict)
    ]
    return others if len(others) <= statements.MOST_SPELT_OUT else []


def _within_item_error(view: View, verdicts: Iterable[Verdict]) -> Iterator[str]:
    for verdict in verdicts:
        floor = view.noise_floors.get((verdict.condition, verdict.metric))
        is_found = verdict.ending in APART
        if (
            is_found
            and floor
            and floor.paired_by_item
            and abs(floor.difference) < 2 * floor.item_error
        ):
            yield (
                f"Its difference in {wording.metric_title(verdict.metric)} is under twice the "
                f"error over items ({number(floor.item_error, 2)}), so other items may not show it."
            )


def cautions(view: View) -> Iterator[Block]:
    lone = [v for v in view.verdicts.values() if v.descriptive and v.primary and not v.stopped]
    if lone:
        text = "A result from one seed describes those runs, and cannot tell an effect from noise."
        yield Text(text, "fair", "Descriptive.")
        yield lower_bounds(view, lone)
    if lines := _missing_lines(view):
        yield Text("Each contrast uses what is paired.", "fair", "Measurements are missing.")
        yield Bullets(lines)


def _missing_lines(view: View) -> list[str]:
    """What each condition lacks, in as few words as the pattern allows."""
    lines = []
    missing = view.own(view.whole.missing).drop_duplicates(["lacking", "metric", "seed", "step"])
    warnings = view.whole.warnings
    diverged = warnings.loc[warnings["kind"] == "diverged", "condition"]
    missing = missing[~missing["lacking"].isin(diverged)]
    for name, rows in missing.groupby("lacking", sort=False):
        has = view.measurements[view.measurements["condition"] == name]
        parts = []
        for column in ("seed", "step", "metric"):
            wholly = ~rows[column].isin(has[column])
            if absent := sorted(rows.loc[wholly, column].unique()):
                words = [wording.metric_title(str(one)) for one in absent]
                parts.append(f"{column}{'s' * (len(absent) > 1)} {_some(words)}")
            rows = rows[~wholly]
        parts += _cells(rows)
        lines.append(f"{view.labels[str(name)]} lacks {'; '.join(parts)}.")
    return lines


def _cells(rows: pd.DataFrame) -> list[str]:
    cells = rows.groupby(["seed", "step"])["metric"].agg(list).reset_index().to_numpy().tolist()
    parts = [
        f"{wording.metric_title(names[0]) if len(names) == 1 else counted(len(names), 'metric')} "
        f"of seed {seed} at step {step}"
        for seed, step, names in cells
    ]
    return [_some(parts)] if parts else []


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return wording.listed([*items[:_MOST_LISTED], f"{more} more"] if more > 0 else items)
