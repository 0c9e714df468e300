"""Whether the effects hold across a grid: by level, in interactions, and best against best."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from diagnostics.effects.best_levels import BestLevel
from diagnostics.effects.interactions import Interaction
from diagnostics.effects.result import records
from diagnostics.report import charts
from diagnostics.report.charts import DIFFERENCE, Colours, Panels
from diagnostics.report.numbers import ABSENT, estimate, p_value
from diagnostics.report.page import Block, Cell, Figure, Row, Selector, Table, Text
from diagnostics.report.view import View
from diagnostics.report.wording import metric_heading, metric_title


def robustness(views: Sequence[View]) -> Iterator[Block]:
    if views[0].whole.design.empty:
        return
    yield from _effect_by_level(views)
    yield interaction_table(views[0])
    yield from best_level_table(views[0])


def _effect_by_level(views: Sequence[View]) -> Iterator[Figure]:
    rows, marks = [], dict[str, Any]()
    for view in views:
        for (condition, metric), verdict in view.verdicts.items():
            if verdict.control and verdict.robust != "untested" and not verdict.stopped:
                name = _name(view, view.base(condition), view.base(verdict.control))
                marks.setdefault(name, view.colours.only([view.labels[condition]]))
                level = view.setting(condition) or "outside the grid"
                ends = (verdict.difference, verdict.verdict_low, verdict.verdict_high)
                rows.append((metric_heading(metric), name, level, *ends, verdict.robust))
    if not rows:
        return
    columns = ["metric", "condition", "level", "difference", "low", "high", "robust"]
    data = pd.DataFrame(rows, columns=columns)
    hues, shapes = zip(*((own.colours[0], own.shapes[0]) for own in marks.values()), strict=True)
    scores = [metric.name for metric in views[0].primary if not metric.spectral]
    yield Figure(
        "effect_by_level",
        "The effect at each level, at the last checkpoint",
        "Each condition minus its control at the same level, at the last checkpoint, with the 95% "
        "interval. Whether two levels differ is for the interactions below to say: intervals that "
        "overlap do not settle it.",
        charts.intervals(
            DIFFERENCE,
            Colours("condition", tuple(marks), hues, shapes),
            rows=("level", data["level"].nunique()),
            panels=Panels("condition", across=3, shared_scale=False),
            details=["robust"],
        ),
        data,
        [Selector("metric", "Metric", metric_heading(scores[0]) if scores else rows[0][0])],
    )


def interaction_table(view: View) -> Table:
    table = view.whole.interactions
    rows: list[Row] = [
        [
            _name(view, one.condition, one.control),
            metric_heading(one.metric),
            f"{one.factor}: {one.level} less {one.reference}",
            _difference(one),
            p_value(one.p_adjusted),
        ]
        for one in records(_primary(view, table[table["last"].astype(bool)]), Interaction)
    ]
    caption = (
        "The effect at one level less the effect at the first, at the last checkpoint and on "
        "average over any other factors, with the 95% interval. It differs if that is beyond τ and "
        "significant after correction. interactions.csv has every metric and checkpoint."
    )
    header = ["Effect of", "Metric", "Levels", "Difference of effects", "Corrected p"]
    return Table("interactions", "Does the effect change?", caption, header, rows, (0, 1, 2))


def best_level_table(view: View) -> Iterator[Block]:
    rows: list[Row] = [
        [
            _name(view, one.condition, one.control),
            Cell(metric_heading(one.metric), detail=f"chosen by {metric_title(one.chosen_by)}"),
            one.level or ABSENT,
            one.control_level or ABSENT,
            _difference(one),
            p_value(one.p_adjusted),
        ]
        for one in records(_primary(view, view.whole.best_levels), BestLevel)
    ]
    caption = (
        "Each condition at its own best level less its control at its own, with the 95% interval. "
        "The levels are chosen on other text than is reported, but on the same seeds."
    )
    header = ["Effect of", "Metric", "Its best", "The control's best", "Difference", "Corrected p"]
    yield Table("best_levels", "Best level against best level", caption, header, rows, range(4))
    if not rows and len(view.whole.interactions):
        yield Text(
            "Choosing each condition's best level takes a second held-out score, so that the "
            "choice does not flatter the score that is reported, and runs that reached the end. "
            "One of those is lacking here.",
            lead="No best levels.",
        )


def _primary(view: View, table: pd.DataFrame) -> pd.DataFrame:
    verdicts = view.whole.verdicts[view.whole.verdicts["primary"].astype(bool)]
    wanted = set(zip(map(view.base, verdicts["condition"]), verdicts["metric"], strict=True))
    keys = zip(table["condition"], table["metric"], strict=True)
    return table.loc[[key in wanted for key in keys]]


def _name(view: View, condition: str, control: str) -> str:
    """Of names that a grid crossed. The control is named where it is not the first baseline."""
    first = view.base(next(iter(view.labels)))
    ours, theirs = (view.labels.get(name, name) for name in (condition, control))
    return ours if control == first else f"{ours} against {theirs}"


def _difference(row: Interaction | BestLevel) -> Cell:
    text, interval = estimate(row.difference, row.verdict_low, row.verdict_high)
    return Cell(text, "neutral" if row.found else "", interval, badge="differs" * row.found)
