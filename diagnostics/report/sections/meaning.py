"""Do the diagnostics mean anything in this study?"""

from collections.abc import Iterator

import pandas as pd

from diagnostics.effects.relations import Relation, Separation, chance_correlation, final_values
from diagnostics.effects.result import records
from diagnostics.report import charts
from diagnostics.report.charts import Axis
from diagnostics.report.numbers import ABSENT, estimate
from diagnostics.report.page import Block, Cell, Figure, Row, Selector, Table, Text, chosen
from diagnostics.report.sections.scores import with_headings
from diagnostics.report.view import View
from diagnostics.report.wording import listed, metric_heading, metric_title
from diagnostics.runs.metrics import CATEGORY_MEAN, HILL_ALPHA

_MOST_OUTCOMES = 6
_MOVED_BY = {
    "data": "the data moves it",
    "rate": "the rate moves it",
    "neither": "no move shown",
}


def meaning(view: View) -> Iterator[Block]:
    own = view.of_baseline(view.whole.relations)
    # A category's mean would repeat its benchmarks.
    outcomes = [name for name in own["outcome"].unique() if not name.endswith(CATEGORY_MEAN)]
    outcomes = (outcomes or list(own["outcome"].unique()))[:_MOST_OUTCOMES]
    separations = records(view.own(view.whole.separation), Separation)
    if separations:
        yield _summary(separations)
        yield _separation_table(view, separations)
    if outcomes:
        yield _relation_table(view, records(own, Relation), outcomes)
        yield _scatter(view, own[own["outcome"].isin(outcomes)])


def _summary(separations: list[Separation]) -> Text:
    def titles(rows: list[Separation]) -> list[str]:
        return list(dict.fromkeys(metric_title(row.diagnostic) for row in rows))

    apart = [row for row in separations if row.separated]
    by_data = [row for row in apart if row.moved_by in ("data", "both, opposite ways")]
    text = (
        f"Of {len(titles(separations))} diagnostics, {len(titles(apart))} tell some data condition "
        "from the learning-rate control. "
    )
    if by_data:
        text += f"These respond to data in a way that the rate does not: {listed(titles(by_data))}."
    else:
        text += "None is shown to respond to data in a way that the rate does not."
    one_seed = any(row.seeds == 1 for row in separations)
    return Text(f"{text} With one seed this is descriptive." if one_seed else text)


def _separation_table(view: View, separations: list[Separation]) -> Table:
    pairs = list(dict.fromkeys((row.condition, row.rate_control) for row in separations))
    cells: dict[str, dict[tuple[str, str], Cell]] = {}
    for row in separations:
        moved = _MOVED_BY.get(row.moved_by, row.moved_by.replace("both,", "both move it,"))
        difference, interval = estimate(row.difference, row.low, row.high)
        detail = "\n".join(filter(None, [interval, moved]))
        cells.setdefault(row.diagnostic, {})[row.condition, row.rate_control] = Cell(
            difference,
            "neutral" if row.separated else "",
            detail,
            badge="apart" if row.separated else "",
        )
    rows: list[Row] = [
        [metric_heading(name), *(own.get(pair, Cell(ABSENT)) for pair in pairs)]
        for name, own in cells.items()
    ]
    header = [f"{view.labels[data]} − {view.labels[rate]}" for data, rate in pairs]
    caption = (
        "Each data condition minus the learning-rate control at the last checkpoint, with the 95% "
        "interval. Apart means beyond τ and significant, corrected within the row. The last line "
        "says which of the two differs from their common control: a diagnostic that only the rate "
        "moves says nothing about data. All of this is exploratory."
    )
    title = view.title("Which diagnostics tell data from the learning rate")
    return Table(view.name("separation"), title, caption, ["Diagnostic", *header], rows)


def _relation_table(view: View, relations: list[Relation], outcomes: list[str]) -> Table:
    cells: dict[str, dict[str, Cell]] = {}
    for row in relations:
        data, within = (_signed(r) for r in (row.spearman_data, row.spearman_within))
        cell = Cell(_signed(row.spearman), detail=f"data only {data}, within {within}")
        cells.setdefault(row.diagnostic, {})[row.outcome] = cell
    rows: list[Row] = [
        [metric_heading(name), *(own.get(outcome, Cell(ABSENT)) for outcome in outcomes)]
        for name, own in cells.items()
    ]
    runs = max(row.runs for row in relations)
    caption = (
        f"Spearman's correlation over up to {runs} runs at the last checkpoint; then over the "
        "runs with the baseline's training settings; then within conditions, between seeds. "
        "One outlying condition can make the first. Runs share seeds and conditions, so "
        "these describe, and have no p-value. Even among independent runs, chance alone would "
        f"pass ±{chance_correlation(runs):.2f} in one cell of twenty. A diagnostic that never "
        "varies is left out."
    )
    header = ["Diagnostic", *map(metric_heading, outcomes)]
    title = view.title("How each diagnostic goes with the scores")
    return Table(view.name("relations"), title, caption, header, rows)


def _signed(correlation: float) -> str:
    return ABSENT if pd.isna(correlation) else f"{correlation:+.2f}".replace("-", "−")


def _scatter(view: View, relations: pd.DataFrame) -> Figure:
    finals = final_values(view.measurements, view.conditions).reset_index()
    x = finals.melt(["condition", "seed"], var_name="diagnostic", value_name="reading")
    y = finals.melt(["condition", "seed"], var_name="outcome", value_name="score")
    data = relations[["diagnostic", "outcome"]].merge(x).merge(y).dropna()
    data = with_headings(view, with_headings(view, view.labelled(data), "outcome"), "diagnostic")
    diagnostics = list(data["diagnostic"].unique())
    steady = metric_heading(HILL_ALPHA)
    return Figure(
        view.name("diagnostic_against_score"),
        view.title("A diagnostic against a score, at the last checkpoint"),
        "Each point is a run at the last checkpoint. A diagnostic that tracks the score puts the "
        "points on one curve, within conditions as well as between them.",
        charts.scatter(
            Axis("reading", chosen("diagnostic")),
            Axis("score", chosen("outcome")),
            view.colours,
            details=("seed",),
        ),
        data,
        [
            Selector(
                "diagnostic", "Diagnostic", steady if steady in diagnostics else diagnostics[0]
            ),
            Selector("outcome", "Score", data["outcome"].iloc[0]),
        ],
    )
