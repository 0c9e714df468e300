"""Scores over training, and by benchmark and category."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from diagnostics.comparison.categories import Member
from diagnostics.report import charts
from diagnostics.report.charts import Axis, Panels
from diagnostics.report.numbers import estimate, number
from diagnostics.report.page import Block, Cell, Figure, Selector, Table, Text, chosen
from diagnostics.report.sections.table_one import HELD_OUT_SCORES, final_levels
from diagnostics.report.sections.training import STEP
from diagnostics.report.view import View, records
from diagnostics.report.wording import metric_heading

_HOW_TO_READ = (
    "Means over seeds at the last checkpoint, then the difference from the control, paired "
    "by seed, with the 95% interval. A coloured cell is decidedly better (green) or worse (red)."
)


def curves(view: View) -> Iterator[Block]:
    """Every metric over training, as it is and against the control."""
    for figure in _figures(view):
        over_training = all(selector.column != "step" for selector in figure.selectors)
        if not over_training or figure.data["step"].nunique() > 1:
            yield figure


def _figures(view: View) -> Iterator[Figure]:
    levels = view.levels[view.levels["step"] > 0] if view.levels["step"].max() else view.levels
    levels = with_headings(view, view.labelled(levels))
    names = [metric.name for metric in view.primary if not metric.spectral] or list(view.metrics)
    selector = Selector("metric", "Metric", metric_heading(names[0]))
    panels = Panels("metric", across=3, shared_scale=False)
    yield Figure(
        view.name("heldout"),
        view.title("Held-out text over training"),
        "Lower is better. Lines are means over seeds, and bands their range.",
        charts.lines(STEP, Axis("value", "Bits per byte"), view.colours, band=True, panels=panels),
        levels,
        where={"metric": [metric_heading(name) for name in HELD_OUT_SCORES]},
    )
    yield Figure(
        view.name("metric_over_training"),
        view.title("Any metric over training"),
        "Lines are means over seeds, and bands their range.",
        charts.lines(STEP, Axis("value", chosen("metric")), view.colours, band=True),
        levels,
        [Selector("metric", "Metric", metric_heading(next(iter(view.metrics))))],
    )
    contrasts = with_headings(view, view.labelled(view.whole.contrasts))
    contrasts = contrasts[
        ["condition", "metric", "step", "difference", "low", "high", "p_adjusted"]
    ]
    colours, details = view.colours_of(view.compared), ("p_adjusted",)
    difference = Axis("difference", "Condition minus control", guides=(0,))
    yield Figure(
        view.name("contrast_over_training"),
        view.title("The difference from the control over training"),
        "Paired by seed, which takes out what the seeds share. Bands are 95% intervals, before "
        "any correction for the number of tests; with one seed there are none.",
        charts.lines(STEP, difference, colours, band=True, details=details),
        contrasts,
        [selector],
    )
    yield Figure(
        view.name("contrast_at_checkpoint"),
        view.title("The difference from the control at one checkpoint"),
        "Points are mean differences, and lines their 95% intervals. A line that crosses 0 "
        "leaves the sign open. Hover for the p-value after Holm's correction.",
        charts.intervals(difference, colours, details=details),
        contrasts,
        [selector, Selector("step", "Checkpoint")],
    )


def with_headings(view: View, table: pd.DataFrame, column: str = "metric") -> pd.DataFrame:
    """Metrics in words, in the order of the view's metrics and then of the steps."""
    rank = table[column].map({name: index for index, name in enumerate(view.metrics)})
    table = table.assign(rank=rank).sort_values(["rank", *({"step"} & set(table))], kind="stable")
    headings = {name: metric_heading(name) for name in view.metrics}
    return table.assign(**{column: table[column].map(headings)}).drop(columns="rank")


def score_tables(view: View, chances: Mapping[str, float] | None = None) -> Iterator[Block]:
    """The paper's Table 2 and Tables 3 to 8. `chances` has the chance level of some metrics."""
    own = view.whole.categories[view.whole.categories["control"] == view.baseline]
    categories: dict[str, list[Member]] = {}
    for member in records(own, Member):
        categories.setdefault(member.category, []).append(member)
    means = {name: mean for name, members in categories.items() if (mean := members[0].mean)}
    values = final_levels(view)

    def table(name: str, title: str, kind: str, rows: Sequence[tuple[Cell, str]]) -> Table:
        header = [kind, *(view.labels[condition] for condition in view.conditions)]
        cells = [[head, *_scores(view, values, metric)] for head, metric in rows]
        folded = name.startswith("category_")
        return Table(view.name(name), view.title(title), _HOW_TO_READ, header, cells, folded=folded)

    def row(member: Member) -> tuple[Cell, str]:
        chance = (chances or {}).get(member.metric)
        detail = member.metric.removeprefix(f"{member.benchmark}/")
        detail += f", chance {number(chance)}" if chance else ""
        return Cell(member.benchmark, detail=detail), member.metric

    everything = [row(member) for members in categories.values() for member in members]
    yield table("benchmarks", "Scores by benchmark", "Benchmark", everything)
    rows = [(Cell(name), mean) for name, mean in means.items()]
    yield table(
        "categories", "Scores by category: the plain mean of its benchmarks", "Category", rows
    )
    for index, (name, members) in enumerate(categories.items(), 1):
        rows = [*map(row, members), *([(Cell("Mean"), means[name])] if name in means else [])]
        yield table(f"category_{index}", f"The category {name}", "Benchmark", rows)
        if name not in means:
            yield Text(f"{name} has no mean: higher is better for some of its benchmarks only.")


def _scores(view: View, values: Mapping[tuple[str, str], float], metric: str) -> Iterator[Cell]:
    for condition in view.conditions:
        value = number(values.get((condition, metric)), 4)
        verdict = view.verdicts.get((condition, metric))
        if not (verdict and verdict.control):
            yield Cell(value)
            continue
        decided = verdict.ending in ("below", "above") and not verdict.descriptive
        lines = estimate(verdict.difference, verdict.low, verdict.high)
        detail = "\n".join(filter(None, lines))
        yield Cell(
            value, ("good" if verdict.ending == "above" else "bad") if decided else "", detail
        )
