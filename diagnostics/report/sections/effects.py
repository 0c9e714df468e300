"""The forest plot: each condition's effect on the primary metrics, beside the tolerance."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from diagnostics.effects.verdicts import Verdict
from diagnostics.report import charts, wording
from diagnostics.report.charts import DIFFERENCE
from diagnostics.report.numbers import counted
from diagnostics.report.page import Cell, Figure, Row, Selector, Table
from diagnostics.report.view import View
from diagnostics.runs.metrics import Metric

_MOST_PANELS = 4
#: The characters of a plot in a terminal.
_WIDTH = 32


def forest(view: View, conditions: Sequence[str]) -> Iterator[Figure]:
    contrasts = _contrasts(view, conditions)
    rows: list[dict[str, Any]] = [
        {
            "metric": _heading(metric),
            "contrast": name,
            "condition": view.labels[verdict.condition],
            "control": view.labels[str(verdict.control)],
            **{
                "difference": verdict.difference,
                "low": verdict.verdict_low,
                "high": verdict.verdict_high,
            },
            "tolerance": verdict.tolerance,
            "verdict": _label(verdict, metric),
        }
        for metric in wording.scores_first(view.primary)
        for name, verdicts in contrasts.items()
        if (verdict := verdicts.get(metric.name)) and math.isfinite(verdict.difference)
    ]
    if not rows:
        return
    data = pd.DataFrame(rows)
    panels = charts.Panels("metric", shared_scale=False)
    has_menu = data["metric"].nunique() > _MOST_PANELS
    yield Figure(
        view.name("effects"),
        view.title("Effects at the last checkpoint"),
        f"A point is the condition minus its control. {wording.INTERVAL}. The "
        "grey band is the tolerance τ: a difference inside it is too small to matter.",
        charts.forest(DIFFERENCE, view.colours_of(conditions), list(contrasts), panels),
        data,
        [Selector("metric", "Metric", rows[0]["metric"])] if has_menu else [],
    )


def forest_in_text(view: View, conditions: Sequence[str]) -> Table:
    """For a terminal. It draws the first metric, and gives the numbers of the next."""
    metrics = wording.scores_first(view.primary)[: wording.MOST_SPELT_OUT - 1]
    contrasts = _contrasts(view, conditions) if metrics else {}
    firsts = {name: own.get(metrics[0].name) for name, own in contrasts.items()}
    drawn = {name: v for name, v in firsts.items() if v and math.isfinite(v.difference)}
    ends = [end for v in drawn.values() for end in (v.difference, v.verdict_low, v.verdict_high)]
    ends += [sign * v.tolerance for v in drawn.values() for sign in (-1, 1)]
    least, *_, most = sorted([0, 0, *filter(math.isfinite, ends)])
    rows: list[Row] = []
    for name, own in contrasts.items():
        cells = [_one_line(own.get(metric.name), metric) for metric in metrics]
        plot = _plot(drawn[name], least, most) if name in drawn and least < most else ""
        rows.append([name, cells[0], plot, *cells[1:]])
    headings = [wording.metric_heading(metric.name) for metric in metrics]
    header = ["Condition", *headings[:1], "| is 0, and : is τ", *headings[1:]]
    title = view.title("Condition minus control at the last checkpoint [95% interval]")
    if more := len(view.primary) - len(metrics):
        title += f"; the report has {counted(more, 'more primary metric')}"
    return Table(view.name("effects"), title, "", header, rows, words=range(len(header)))


def _contrasts(view: View, conditions: Sequence[str]) -> dict[str, dict[str, Verdict]]:
    """By the name of its row, and by metric. A rival is named unless it is the baseline."""
    return {
        view.labels[condition] + f" − {view.labels[rival]}" * (rival != view.baseline): verdicts
        for condition in conditions
        for rival, verdicts in view.pairs[condition].items()
    }


def _heading(metric: Metric) -> str:
    return f"{wording.metric_heading(metric.name)}: {wording.rule_of(metric)}"


def _label(verdict: Verdict, metric: Metric) -> str:
    cell = wording.verdict_cell(verdict, metric)
    if verdict.saturated:
        return f"{cell.badge}: saturated"
    if verdict.stopped:
        return f"{cell.badge} {cell.text} at step {verdict.step:,}"
    return f"{cell.badge} {cell.text}{' (one seed)' * verdict.descriptive}"


def _one_line(verdict: Verdict | None, metric: Metric) -> Cell:
    cell, effect = wording.verdict_cell(verdict, metric), wording.effect_cell(verdict)
    return Cell(str(effect), cell.tone, badge=cell.badge) if verdict else cell


def _plot(verdict: Verdict, least: float, most: float) -> str:
    def place(value: float) -> int:
        return round((_WIDTH - 1) * (value - least) / (most - least))

    line = [" "] * _WIDTH
    if math.isfinite(verdict.verdict_low) and math.isfinite(verdict.verdict_high):
        for index in range(place(verdict.verdict_low), place(verdict.verdict_high) + 1):
            line[index] = "-"
    for value, mark in ((-verdict.tolerance, ":"), (verdict.tolerance, ":"), (0, "|")):
        line[place(value)] = mark
    line[place(verdict.difference)] = "o"
    return "".join(line)
