"""Scores over training, and by domain, benchmark and category."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from diagnostics.effects.categories import Member
from diagnostics.report import charts, statements
from diagnostics.report.charts import BANDS, CHECKPOINT, DIFFERENCE, STEP, Axis, Panels
from diagnostics.report.marks import naming
from diagnostics.report.numbers import number
from diagnostics.report.page import Cell, Figure, Selector, Table, chosen
from diagnostics.report.statements import BARS, INTERVAL
from diagnostics.report.view import View
from diagnostics.report.wording import category_title, listed, metric_heading, scores_first
from diagnostics.runs.metrics import HELD_OUT, domain_of

EXPLORATORY = (
    "Only primary metrics are corrected together, so among many others one may stand out by chance."
)
_MOST_COLUMNS = 5
#: The axis of a difference in the metric that a menu has chosen.
CHANGE = replace(DIFFERENCE, title=f"Δ {chosen('metric')}")


def curves(view: View) -> list[Figure]:
    """Every metric over training, as it is and against the control."""
    # Step 0 would dwarf the rest, and is shown only where there is no other.
    levels = view.levels[view.levels["step"] > 0] if view.levels["step"].max() else view.levels
    if levels["step"].nunique() < 2:
        return []
    level = Figure(
        view.name("metric_over_training"),
        view.title("Any metric over training"),
        BANDS,
        charts.lines(STEP, Axis("value", chosen("metric")), view.colours, band=True),
        _with_headings(view, view.labelled(levels)),
        [_menu(view)],
    )
    colours = view.colours_of(view.compared)
    difference = Figure(
        view.name("contrast_over_training"),
        view.title("The difference from the control over training"),
        f"The runs are {view.pairing}. {BARS} With one seed there is none.{_controls(view)}",
        charts.lines(STEP, CHANGE, colours, band=True, details=["p_adjusted"]),
        _contrasts(view),
        [_menu(view)],
    )
    return [difference, level]


def contrast_at_checkpoint(view: View) -> Figure:
    return Figure(
        view.name("contrast_at_checkpoint"),
        view.title("The difference from the control at one checkpoint"),
        f"Points are mean differences. {BARS}{_controls(view)}",
        charts.intervals(CHANGE, view.colours_of(view.compared), details=["p_adjusted"]),
        _contrasts(view),
        [_menu(view), CHECKPOINT],
    )


def effect_by_domain(view: View) -> Iterator[Figure]:
    domains = {name: domain for name in view.metrics if (domain := domain_of(name))}
    rows = [
        {"condition": view.labels[condition], "domain": domain, "p_adjusted": one.p_adjusted}
        | statements.drawn(one)
        for condition in view.compared
        for name, domain in {HELD_OUT: "(all)", **dict(sorted(domains.items()))}.items()
        if (one := view.verdicts.get((condition, name))) and not one.stopped
    ]
    if not (domains and rows):
        return
    yield Figure(
        view.name("effect_by_domain"),
        view.title("The effect on each domain of held-out text, at the last checkpoint"),
        f"Left of 0 is better. Each panel has its own scale. {BARS}{_controls(view)}",
        charts.intervals(
            replace(DIFFERENCE, title="Condition minus control (bits per byte)"),
            view.colours_of(view.compared),
            rows=("domain", len(domains) + 1),
            panels=Panels("condition", across=3, shared_scale=False),
            details=["domain", "p_adjusted"],
        ),
        pd.DataFrame(rows),
    )


def _contrasts(view: View) -> pd.DataFrame:
    """With the columns of `statements.drawn`."""
    rows = view.own(view.whole.contrasts)
    names = {f"exact_{key}": rows[key] for key in ("condition", "control", "metric")}
    rows = rows.assign(low=rows["verdict_low"], high=rows["verdict_high"], **names)
    columns = ["condition", "metric", "step", "difference", "low", "high", "p_adjusted", *names]
    return _with_headings(view, view.labelled(rows))[columns]


def _menu(view: View) -> Selector:
    first = next(iter([*scores_first(view.primary), *view.metrics.values()]))
    return Selector("metric", "Metric", metric_heading(first.name))


def _controls(view: View) -> str:
    chained = [view.heading(condition) for condition in view.compared if view.against(condition)]
    return f" The control is not the baseline for {listed(chained)}." if chained else ""


def _with_headings(view: View, table: pd.DataFrame) -> pd.DataFrame:
    """Metrics in words, in the order of the view's metrics and then of the steps."""
    rank = table["metric"].map({name: index for index, name in enumerate(view.metrics)})
    table = table.assign(rank=rank).sort_values(["rank", "step"], kind="stable")
    headings = {name: str(metric_heading(name)) for name in view.metrics}
    return table.assign(metric=table["metric"].map(headings)).drop(columns="rank")


def benchmark_table(view: View, chances: Mapping[str, float]) -> Table:
    """`chances` has the chance level of some metrics."""

    def head(member: Member) -> Cell:
        lower = "; lower is better" * (view.metrics[member.metric].direction == "lower")
        chance = f"; chance {number(level)}" if (level := chances.get(member.metric)) else ""
        detail = category_title(member.category) + lower + chance
        return Cell(metric_heading(member.metric), detail=detail)

    rows = [(head(one), one.metric) for members in view.categories.values() for one in members]
    return score_table(view, "benchmarks", "Scores by benchmark", "Benchmark", rows)


def category_table(view: View) -> Table:
    """The paper's Tables 2 and 3."""
    means = {name: members[0].mean for name, members in view.categories.items()}
    rows = [(Cell(naming(category_title(name), m)), m) for name, m in means.items() if m]
    title = "Scores by category: the plain mean of its benchmarks"
    table = score_table(view, "categories", title, "Category", rows)
    lacking = [
        f"{name} has no mean: higher is better for some of its benchmarks only."
        for name, mean in means.items()
        if not mean
    ]
    return replace(table, caption=" ".join([table.caption, *lacking]))


def score_table(
    view: View, name: str, title: str, kind: str, rows: Sequence[tuple[Cell, str]]
) -> Table:
    cells = [
        [head, *(score_cell(view, c, metric) for c in view.conditions)] for head, metric in rows
    ]
    caption = (
        "The baseline's mean over seeds at the last checkpoint. For the others, the difference "
        f"from the control, {view.pairing}, and then their own mean. {INTERVAL} {EXPLORATORY}"
    )
    header = [kind, *map(view.heading, view.conditions)]
    if len(view.conditions) > max(_MOST_COLUMNS, len(rows)) and rows:  # the longer side goes down
        header = ["Condition", *(naming(str(head), metric) for head, metric in rows)]
        cells = [
            [view.name_cell(c), *own]
            for c, own in zip(view.conditions, list(zip(*cells, strict=True))[1:], strict=True)
        ]
    return Table(view.name(name), view.title(title), caption, header, cells)


def score_cell(view: View, condition: str, metric: str) -> Cell:
    key = (condition, metric)
    return statements.level_cell(
        view.final_levels.get(key), view.verdicts.get(key), view.metrics[metric]
    )
