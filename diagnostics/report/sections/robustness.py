"""Whether the effects hold across a grid: by level, in interactions, and best against best."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from diagnostics.effects.best_levels import BestLevel
from diagnostics.effects.interactions import Interaction
from diagnostics.effects.result import records
from diagnostics.report import charts, statements
from diagnostics.report.charts import Colours, Panels
from diagnostics.report.marks import Mark, row_of
from diagnostics.report.numbers import ABSENT, estimate
from diagnostics.report.page import Block, Cell, Figure, Row, Selector, Table, Text
from diagnostics.report.sections.effects import effects_table
from diagnostics.report.sections.scores import CHANGE
from diagnostics.report.view import View
from diagnostics.report.wording import metric_heading, metric_title
from diagnostics.statistics.student import LEVEL


def robustness(views: Sequence[View], cells: Sequence[View]) -> Iterator[Block]:
    """`cells` are the views that repeat a question at another level."""
    if views[0].whole.design.empty:
        return
    yield from _effect_by_level(views)
    if cells:
        yield effects_table("levels", "The findings at the other levels", cells)
    yield interaction_table(views[0])
    yield from best_level_table(views)


def _effect_by_level(views: Sequence[View]) -> Iterator[Figure]:
    rows, marks = [], dict[str, Any]()
    for view in views:
        for (condition, metric), verdict in view.verdicts.items():
            if verdict.control and verdict.robust != "untested" and not verdict.stopped:
                name = _name(view, view.base(condition), view.base(verdict.control))
                marks.setdefault(name, view.colours.only([view.labels[condition]]))
                level = view.setting(condition) or "outside the grid"
                words = {"metric": metric_heading(metric), "condition": name, "level": level}
                rows.append(words | statements.drawn(verdict) | {"robust": verdict.robust})
    if not rows:
        return
    data = pd.DataFrame(rows)
    hues, shapes = zip(*((own.colours[0], own.shapes[0]) for own in marks.values()), strict=True)
    scores = [metric.name for metric in views[0].primary if not metric.spectral]
    yield Figure(
        "effect_by_level",
        "The effect at each level, at the last checkpoint",
        f"Each condition minus its control at the same level. {statements.BARS} Whether two levels "
        "differ is for the interactions below to say: intervals that overlap do not settle it.",
        charts.intervals(
            CHANGE,
            Colours("condition", tuple(marks), hues, shapes),
            rows=("level", data["level"].nunique()),
            panels=Panels("condition", across=3, shared_scale=False),
            details=["robust"],
        ),
        data,
        [Selector("metric", "Metric", metric_heading(scores[0]) if scores else data["metric"][0])],
    )


def interaction_table(view: View) -> Table:
    table = view.whole.interactions
    rows: list[Row] = [
        [
            _name(view, one.condition, one.control),
            metric_heading(one.metric),
            f"{one.factor}: {one.level} minus {one.reference}",
            _difference(one, "interactions", factor=one.factor, level=one.level, last=True),
        ]
        for one in records(_primary(view, table[table["last"].astype(bool)]), Interaction)
    ]
    caption = (
        "The effect at one level minus the effect at the first, at the last checkpoint and on "
        f"average over any other factors. {statements.INTERVAL}"
    )
    header = ["Effect of", "Metric", "Levels", "Difference of effects"]
    return Table("interactions", "Does the effect change?", caption, header, rows, (0, 1, 2))


def best_level_table(views: Sequence[View]) -> Iterator[Block]:
    view = views[0]
    # Two best levels that are a contrast of their own have its verdict, and no second one.
    own = {
        (each.base(c), each.base(r), m, each.setting(c), each.setting(r)): (one, each.metrics[m])
        for each in views
        for c, rivals in each.pairs.items()
        for r, verdicts in rivals.items()
        for m, one in verdicts.items()
        if m in each.metrics
    }

    def cell(one: BestLevel) -> Cell:
        same = own.get((one.condition, one.control, one.metric, one.level, one.control_level))
        return statements.verdict_cell(*same) if same else _difference(one, "best_levels")

    rows: list[Row] = [
        [
            _name(view, one.condition, one.control),
            Cell(metric_heading(one.metric), detail=f"chosen by {metric_title(one.chosen_by)}"),
            one.level or ABSENT,
            one.control_level or ABSENT,
            cell(one),
        ]
        for one in records(_primary(view, view.whole.best_levels), BestLevel)
    ]
    caption = (
        "Each condition at its own best level minus its control at its own. The levels are chosen "
        f"on other text than is reported, but on the same seeds. {statements.INTERVAL}"
    )
    header = ["Effect of", "Metric", "Its best", "The control's best", "Difference"]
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
    spectral = view.whole.metrics.set_index("metric")["spectral"]
    rows = table.loc[[key in wanted for key in keys]]
    return rows.sort_values("metric", key=lambda names: names.map(spectral), kind="stable")


def _name(view: View, condition: str, control: str) -> str:
    """Of names that a grid crossed. The control is named where it is not the first baseline."""
    first = view.base(next(iter(view.labels)))
    ours, theirs = (view.labels.get(name, name) for name in (condition, control))
    return ours if control == first else f"{ours} against {theirs}"


def _difference(one: Interaction | BestLevel, table: str, **key: object) -> Cell:
    text, interval = estimate(one.difference, one.verdict_low, one.verdict_high)
    row = row_of(table, condition=one.condition, control=one.control, metric=one.metric, **key)
    badge = "Differs" if one.found else "Under τ" if one.p_adjusted < LEVEL else "Not significant"
    return Cell(text, "neutral" if one.found else "muted", interval, badge=badge, mark=Mark([row]))
