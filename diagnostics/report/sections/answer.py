"""The first screen: what each condition did."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from diagnostics.effects.verdicts import APART, Verdict
from diagnostics.report import wording
from diagnostics.report.next_step import Progress, Reach, next_step, robustness
from diagnostics.report.numbers import counted, number
from diagnostics.report.page import Block, Bullets, Cell, Entries, Entry, Row, Table, Text
from diagnostics.report.sections.audit import audit_banner
from diagnostics.report.sections.certainty import floor_table, verdict_table
from diagnostics.report.sections.effects import forest
from diagnostics.report.sections.instrument import checks_of, instrument
from diagnostics.report.sections.ranking import best_conditions, ranking_and_doses
from diagnostics.report.sections.warnings import baseline_warnings, confounds, run_warnings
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
    if not view.compared:
        yield Text(f"No condition has {view.labels[view.baseline]} as its control.")
        yield pairs_table(view)
        return
    conditions = context.findings(view)
    is_short = len(conditions) <= MOST_ENTRIES
    if what := context.descriptions.get(view.baseline):
        yield Text(what, lead=f"The baseline is {view.labels[view.baseline]}:")
    yield from forest(view, conditions)
    yield from best_conditions(view)
    if is_short:
        yield entries(view, context)
    yield replace(_findings_table(view, context), folded=is_short)
    yield replace(pairs_table(view), folded=is_short and view.baseline not in view.pairs)
    yield from ranking_and_doses(view)
    yield from cautions(view)
    if len(view.primary) > wording.MOST_SPELT_OUT:
        yield verdict_table(view, primary=True)


def caveats(
    views: Sequence[View],
    tables: Mapping[str, pd.DataFrame],
    audit: Audit,
    tuned: Mapping[str, Any] | None,
    pretrained: bool | None,
) -> Iterator[Block]:
    """What bears on all findings. `pretrained` is None where the runs are not of one study."""
    yield from instrument(views, checks_of(tables))
    yield from audit_banner(audit) if audit.runs or audit.imported else [_UNAUDITED]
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
        return [Text("Fit the mixtures, with shadows mixture. That costs no runs.", lead="Next:")]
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
    )
    return [Text(text, "neutral", "Next:")] if (text := next_step(progress)) else []


def entries(view: View, context: Context) -> Entries:
    found = []
    for condition in context.findings(view):
        judged, label = _judged(view, condition), view.labels[condition]
        badges = [wording.verdict_cell(verdict, metric) for metric, verdict in judged]
        what = context.descriptions.get(condition, "")
        name = Cell(label, detail=what, swatch=view.colours.of(label))
        holds = _holds(view, condition, context)
        _, *rivals = view.pairs[condition]
        rivals = [] if any(verdict.stopped == "diverged" for _, verdict in judged) else rivals
        further = [wording.sentence(view.labels[r], _leading(view, condition, r)) for r in rivals]
        badges += [
            wording.verdict_cell(v, m) for r in rivals for m, v in _judged(view, condition, r)
        ]
        lines = [
            Text(" ".join([*_finding(view, condition, context, holds), *further])),
            *(Text(text, "fair", "Confound:") for text in context.confounds.get(condition, ())),
        ]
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


def _finding(view: View, condition: str, context: Context, holds: str = "") -> list[str]:
    """What it did to its leading metrics, whether that `holds`, and then what else it did."""
    judged, leading = _judged(view, condition), _leading(view, condition)
    is_spelt_out = len(leading) <= wording.MOST_SPELT_OUT
    is_spelt_out &= not any(verdict.stopped == "diverged" for _, verdict in judged)

    def reversal(metric: Metric, verdict: Verdict) -> str:
        return wording.reversal(metric, verdict, view.contrasts(condition, metric.name))

    lines = [wording.sentence(view.labels[str(view.controls[condition])], leading), holds]
    lines += [reversal(*one) for one in leading if is_spelt_out]
    lines += _within_item_error(view, (verdict for _, verdict in judged))
    for metric, verdict in judged[len(leading) :][: wording.MOST_SPELT_OUT * is_spelt_out]:
        lines += [wording.aside(metric, verdict)]
        lines += [reversal(metric, verdict)] if verdict.trend == "Recover" else []
    return [line for line in (*lines, context.remarks.get(condition, "").strip()) if line]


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


def _findings_table(view: View, context: Context) -> Table:
    columns = view.primary if len(view.primary) <= wording.MOST_SPELT_OUT else []
    rows: list[Row] = []
    for condition in context.findings(view):
        own = [view.verdicts.get((condition, metric.name)) for metric in columns]
        sentence, *lines = _finding(view, condition, context)
        shifts = [f"Confound: {text}" for text in context.confounds.get(condition, ())]
        words = Cell(sentence, "fair" if shifts else "", "\n".join(lines + shifts))
        effects = list(map(wording.verdict_cell, own, columns))
        if len(view.whole.design) and all(v.robust == "untested" for v in own if v):
            effects = [replace(c, detail=f"{c.detail}\nuntested at other levels") for c in effects]
        what = [context.descriptions.get(condition, "")] if context.descriptions else []
        rows.append([view.name_cell(condition), words, *effects, *what])
    headings = [wording.metric_heading(metric.name) for metric in columns]
    rules = "".join(f" {h}: {wording.rule_of(m)}." for h, m in zip(headings, columns, strict=True))
    caption = (
        f"The trend, and the condition minus its control at the last checkpoint, {view.pairing}. "
        f"{wording.INTERVAL}. A difference counts if it is significant and larger than the "
        f"tolerance τ.{_method(view)}{rules}"
    )
    title = view.title("What each condition did, in numbers")
    header = ["Condition", "Finding", *headings, *["What it is"] * bool(context.descriptions)]
    in_words = (0, 1, *range(len(columns) + 2, len(header)))
    return Table(view.name("findings"), title, caption, header, rows, in_words)


def pairs_table(view: View) -> Table:
    rows: list[Row] = [
        [
            view.labels[verdict.condition],
            view.labels[str(verdict.control)],
            wording.metric_heading(verdict.metric),
            wording.verdict_cell(verdict, view.metrics[verdict.metric]),
        ]
        for verdict in view.further
        if verdict.primary and verdict.metric in view.metrics
    ]
    caption = (
        "The first condition minus the second. These are audited, and corrected together with "
        "each condition against its control."
    )
    header = ["Condition", "Against", "Metric", "Difference"]
    return Table(view.name("pairs"), view.title("Further pairs"), caption, header, rows, (0, 1, 2))


def _method(view: View) -> str:
    contrasts = view.last_contrasts.values()
    tests = {contrast.test for contrast in contrasts}
    return "".join(
        [
            " The number of seeds was fixed beforehand, so these tests do not allow for more."
            if any(verdict.fixed_seeds for verdict in view.verdicts.values())
            else " The tests stay valid if seeds are added.",
            " Some contrasts are tested against the noise of the noisiest that is like them."
            * any(contrast.pool for contrast in contrasts),
            " Independent runs are compared by Welch's test." * ("welch" in tests),
            " One run against several has a prediction interval, since their noise was declared "
            "equal." * ("prediction" in tests),
        ]
    )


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
        yield floor_table(view, lone, "lower_bounds", "Lower bounds on the noise")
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
                parts.append(f"{column}{'s' * (len(absent) > 1)} {_some(list(map(str, absent)))}")
            rows = rows[~wholly]
        parts += _cells(rows)
        lines.append(f"{view.labels[str(name)]} lacks {'; '.join(parts)}.")
    return lines


def _cells(rows: pd.DataFrame) -> list[str]:
    cells = rows.groupby(["seed", "step"])["metric"].agg(list).reset_index().to_numpy().tolist()
    parts = [
        f"{names[0] if len(names) == 1 else counted(len(names), 'metric')} "
        f"of seed {seed} at step {step}"
        for seed, step, names in cells
    ]
    return [_some(parts)] if parts else []


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return wording.listed([*items[:_MOST_LISTED], f"{more} more"] if more > 0 else items)
