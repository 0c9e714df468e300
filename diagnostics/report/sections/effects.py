"""Each condition's effect on the primary metrics: as a forest plot, a table and a plot in text."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from diagnostics.effects.contrasts import Contrast
from diagnostics.effects.result import records
from diagnostics.effects.verdicts import Verdict
from diagnostics.report import charts, statements, wording
from diagnostics.report.marks import joined, stating
from diagnostics.report.numbers import counted
from diagnostics.report.page import Cell, Figure, Row, Selector, Table
from diagnostics.report.view import View
from diagnostics.runs.metrics import Metric

_MOST_PANELS, _MOST_COLUMNS = 4, 6
_DIFFERENCE = replace(charts.DIFFERENCE, title="Condition minus control, in the metric's unit")
#: The characters of a plot in a terminal.
_WIDTH = 32


def forest(view: View, conditions: Sequence[str]) -> Iterator[Figure]:
    contrasts = _contrasts(view, conditions, view.labels)
    rows: list[dict[str, Any]] = [
        {
            "metric": _heading(metric),
            "contrast": name,
            "condition": view.labels[verdict.condition],
            "control": view.labels[str(verdict.control)],
            **statements.drawn(verdict),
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
        f"A point is the condition minus its control. {statements.BARS} The "
        "grey band is the tolerance τ: a difference inside it is too small to matter.",
        charts.forest(_DIFFERENCE, view.colours_of(conditions), list(contrasts), panels),
        data,
        [Selector("metric", "Metric", rows[0]["metric"])] if has_menu else [],
    )


def effects_table(
    name: str,
    title: str,
    views: Sequence[View],
    without: Collection[str] = (),
    descriptions: Mapping[str, str] | None = None,
) -> Table:
    """Every primary verdict, but for those of the conditions `without` against their controls."""
    pairs = [
        (view, condition, rival, verdicts)
        for view in views
        for condition, rivals in view.pairs.items()
        for rival, verdicts in rivals.items()
        if condition not in without or rival != view.controls[condition]
    ]
    metrics = {m.name: m for view in views for m in wording.scores_first(view.primary)}

    def cell(view: View, verdict: Verdict | None, metric: str) -> Cell:
        if metric not in view.metrics:
            return Cell("")
        return statements.verdict_cell(verdict, view.metrics[metric], in_full=True)

    names = [view.name_cell(c, (descriptions or {}).get(c, ""), r) for view, c, r, _ in pairs]
    cells = [[cell(view, own.get(one), one) for one in metrics] for view, _, _, own in pairs]
    shown = [own[one] for *_, own in pairs for one in metrics if one in own]
    headings = list(map(wording.metric_heading, metrics))
    rules = [f"{h}: {wording.rule_of(m)}." for h, m in zip(headings, metrics.values(), strict=True)]
    caption = (
        f"The trend, and the condition minus its control at the last checkpoint, "
        f"{views[0].pairing}. {statements.INTERVAL} A difference counts if it is significant and "
        "larger than the tolerance τ."
    )
    caption = joined([caption, *_method(views[0], shown), *rules[:_MOST_COLUMNS]], " ")
    caption = joined([caption, "metrics.csv has the rest." * (len(rules) > _MOST_COLUMNS)], " ")
    rows: list[Row]
    if len(metrics) > max(_MOST_COLUMNS, len(pairs)):
        rows = [[heading, *own] for heading, *own in zip(headings, *cells, strict=True)]
        return Table(name, title, caption, ["Metric", *map(str, names)], rows if pairs else [])
    rows = [[first, *own] for first, own in zip(names, cells, strict=True) if own]
    return Table(name, title, caption, ["Condition", *headings], rows)


def _method(view: View, verdicts: Sequence[Verdict]) -> Iterator[str]:
    """How these very contrasts were tested."""
    if any(verdict.fixed_seeds for verdict in verdicts):
        yield "The number of seeds was fixed beforehand, so these tests do not allow for more."
    else:
        yield "The tests stay valid if seeds are added."
    keys, table = {(v.condition, v.control, v.metric) for v in verdicts}, view.whole.contrasts
    rows = table[table["last"].astype(bool) & table["metric"].isin([key[2] for key in keys])]
    own = [c for c in records(rows, Contrast) if (c.condition, c.control, c.metric) in keys]
    for words, tested in (
        ("share the noise of the noisiest that is like them", [c for c in own if c.pool]),
        ("are of independent runs, and have Welch's test", [c for c in own if c.test == "welch"]),
        (
            "set one run against several, whose noise was declared equal",
            [c for c in own if c.test == "prediction"],
        ),
    ):
        if tested:
            text = f"{len(tested)} of these {len(own)} contrasts {words}."
            yield stating(text, *map(statements.row, tested))


def forest_in_text(view: View, conditions: Sequence[str]) -> Table:
    """For a terminal. It draws the first metric, and gives the numbers of the next.

    Its rows have the exact names, which commands take.
    """
    metrics = wording.scores_first(view.primary)[: statements.MOST_SPELT_OUT - 1]
    contrasts = _contrasts(view, conditions, {}) if metrics else {}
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


def _contrasts(
    view: View, conditions: Sequence[str], labels: Mapping[str, str]
) -> dict[str, dict[str, Verdict]]:
    """By the name of its row, and by metric. A rival is named unless it is the baseline."""
    return {
        labels.get(name, name)
        + f" − {labels.get(rival, rival)}" * (rival != view.baseline): verdicts
        for name in conditions
        for rival, verdicts in view.pairs[name].items()
    }


def _heading(metric: Metric) -> str:
    return f"{wording.metric_heading(metric.name)}: {wording.rule_of(metric)}"


def _label(verdict: Verdict, metric: Metric) -> str:
    cell = statements.verdict_cell(verdict, metric)
    if verdict.saturated:
        return f"{cell.badge}: saturated"
    if verdict.stopped:
        return f"{cell.badge} {cell.text} at step {verdict.step:,}"
    return f"{cell.badge} {cell.text}{' (one seed)' * verdict.descriptive}"


def _one_line(verdict: Verdict | None, metric: Metric) -> Cell:
    cell, effect = statements.verdict_cell(verdict, metric), statements.effect_cell(verdict)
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
