"""What each insertion taught, and how quickly that was lost."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from diagnostics.benchmarks.item_scores import SCORES
from diagnostics.effects.forgetting import Retention
from diagnostics.effects.result import records
from diagnostics.report import charts
from diagnostics.report.charts import BANDS, STEP, Axis, Panels
from diagnostics.report.evidence import Evidence, evidence
from diagnostics.report.marks import Mark, joined, row_of, stating
from diagnostics.report.numbers import ABSENT, count, counted, estimate
from diagnostics.report.page import Block, Cell, Figure, Row, Selector, Table, Text, Tone, chosen
from diagnostics.report.statements import inline
from diagnostics.report.view import View, over_seeds
from diagnostics.report.wording import metric_heading
from diagnostics.runs.metrics import score_name

Tables = Mapping[str, pd.DataFrame]

_ITEMS = {
    "inserted": "Inserted items",
    "withheld": "Withheld items",
    "memorised": "Inserted less withheld",
}
_TONES: dict[str, Tone] = {"Retained": "fair", "Fading": "fair", "Inconclusive": "muted"}
_GAIN = (
    "A gain is the condition minus its control, in nats of log-probability of the right answer, "
    "or of a plain text."
)
_FEW_STEPS = 8


def retentions(view: View, tables: Tables) -> dict[tuple[str, str], dict[str, Retention]]:
    """By condition and benchmark, and then by the group of items, the inserted ones first."""
    found: dict[tuple[str, str], dict[str, Retention]] = {}
    for row in records(view.own(tables["retention"]), Retention) if "retention" in tables else ():
        found.setdefault((row.condition, row.benchmark), {})[row.items] = row
    return found


def insertion_findings(view: View, tables: Tables) -> Table:
    """For the first screen: the verdict on each insertion."""
    rows: list[Row] = []
    for (condition, benchmark), groups in retentions(view, tables).items():
        main = next(iter(groups.values()))
        name = view.name_cell(condition, f"{benchmark}, {counted(main.times, 'time')}")
        said = stating(_sentence(groups), *(_mark(one).rows[0] for one in groups.values()))
        rows.append([name, said, _verdict(main), _peak(main), _half_life(main)])
    caption = (
        f"{_GAIN} The numbers are of the inserted items, or of the test items where a training "
        "split was inserted. The trends of the primary metrics say what the insertion cost "
        f"otherwise. {_intervals(view, tables)}"
    )
    header = ["Condition", "Finding", "Gain at the end", "Peak gain", "Half-life (steps)"]
    title = view.title("What each insertion left")
    return Table(view.name("insertions"), title, caption, header, rows, words=(0, 1))


def gains_from(view: View, row: Retention) -> Evidence:
    """For the claim that there is a gain as the window ends."""
    gain = _cell(row, row.first, row.first_low, row.first_high, f"τ = {row.tolerance:g}")
    items = f"{row.benchmark}, {_ITEMS[row.items].lower()}* at step {row.first_step:,}"
    text = joined([f"{view.labels[row.condition]}, {items}: ", inline(gain)])
    # A gain may have come and gone before a late first score.
    is_ruled_out = row.trend == "No gain" and row.first_step == row.closes
    if row.over == "items" or not (row.is_learnt or is_ruled_out):
        return evidence("Undecided", text)
    return evidence("Supported" if row.is_learnt else "Contradicted", text)


def forgetting(view: View, tables: Tables) -> Iterator[Block]:
    if not (found := retentions(view, tables)):
        return
    gains = view.own(tables["forgetting"])
    for benchmark, after in gains[gains["steps_since"] >= 0].groupby("benchmark")["steps_since"]:
        if after.nunique() < _FEW_STEPS < after.max():
            text = (
                f"{benchmark} was scored at only {counted(after.nunique(), 'step')} after the "
                "insertion, so the peak may be missed and the half-life is rough. To score it "
                f"every N steps of training, set '++benchmarks.{benchmark}.every=N'."
            )
            yield Text(text, "fair", "Coarse.")
    yield _figure(view, gains, found, _intervals(view, tables))
    rows: list[Row] = [
        [
            view.name_cell(row.condition, row.benchmark) if not index else "",
            _ITEMS[row.items],
            _cell(row, row.first, row.first_low, row.first_high, f"step {row.first_step:,}"),
            _peak(row),
            _half_life(row),
            _verdict(row),
        ]
        for groups in found.values()
        for index, row in enumerate(groups.values())
    ]
    yield Table(
        view.name("retention"),
        view.title("Memorising and generalising"),
        "The gain on withheld items is what carried over; the rest of the gain on inserted items "
        "was memorised. A gain is tested at the first step scored after the window, with Holm's "
        "correction over the conditions. It is Forgotten if the interval at the end rules out more "
        "than τ, Fading if it has fallen significantly, Retained if over half is shown to have "
        "stayed throughout, and otherwise Learnt.",
        ["Condition", "Items", "After the window", "Peak", "Half-life (steps)", "At the end"],
        rows,
        words=(0, 1),
    )


def curves_during_training(view: View, tables: Tables) -> Iterator[Figure]:
    if SCORES not in tables:
        return
    rows = view.labelled(tables[SCORES]).dropna(subset="value")
    rows = rows.assign(
        metric=list(map(metric_heading, map(score_name, rows["benchmark"], rows["metric"])))
    )
    yield Figure(
        view.name("scores_during_training"),
        view.title("Scores during training"),
        f"{BANDS} These steps have no checkpoints, and enter no test of a trend.",
        charts.lines(STEP, Axis("value", chosen("metric")), view.colours, band=True, points=False),
        over_seeds(rows, ["metric", "condition", "step"]),
        [Selector("metric", "Score", next(iter(rows["metric"]), None))],
    )


def _figure(
    view: View,
    gains: pd.DataFrame,
    found: Mapping[tuple[str, str], Mapping[str, Retention]],
    intervals: str,
) -> Figure:
    keys = ["condition", "benchmark", "items"]
    rows = [row for groups in found.values() for row in groups.values()]
    marks = pd.DataFrame(map(_marks, rows))
    opens = pd.DataFrame(map(vars, rows))[[*keys, "opens"]]
    data = gains.merge(opens, on=keys).merge(marks, on=[*keys, "step"], how="left")
    # Of the steps before the window, where the gain is 0, only the last is drawn.
    before = data["step"].where(data["step"] <= data["opens"])
    data = data[~(data["step"] < before.groupby([data[key] for key in keys]).transform("max"))]
    data = view.labelled(data.assign(items=data["items"].map(_ITEMS)))
    x = Axis("steps_since", "Steps since the insertion ended", whole=True, guides=(0,))
    y = Axis("difference", "Gain (nats)", guides=(0,))
    colours = view.colours_of([condition for condition, _ in found])
    panels = Panels("items", across=gains["items"].nunique())
    return Figure(
        view.name("forgetting"),
        view.title("Gain against steps since insertion"),
        f"{_GAIN} A filled mark is a peak. A hollow one is where half of it is lost, and the "
        f"bars are their intervals; one that reaches the right edge goes beyond it. {intervals}",
        charts.decays(x, y, colours, panels),
        data[[*keys, "steps_since", "difference", "low", "high", *charts.DECAY_MARKS]],
        [Selector("benchmark", "Benchmark", rows[0].benchmark)],
    )


def _marks(row: Retention) -> dict[str, object]:
    start, room = row.peak_step - row.closes, row.last_step - row.peak_step
    halved = row.half_life < math.inf
    ends = (row.half_life, row.half_life_low, row.half_life_high)
    half = [start + min(end, room) if halved else math.nan for end in ends]
    marks = zip(charts.DECAY_MARKS, (row.peak, row.peak / 2, *half), strict=True)
    names = {"condition": row.condition, "benchmark": row.benchmark, "items": row.items}
    return {**names, "step": row.peak_step, **dict(marks)}


def _intervals(view: View, tables: Tables) -> str:
    rows = (row for groups in retentions(view, tables).values() for row in groups.values())
    if all(row.over == "seeds" for row in rows):
        return "Intervals are 95%, over seeds. Those in the tables allow for the stopping rule."
    return (
        "Intervals are 95%. With one seed they are over items, and so describe that run: they "
        "leave out the noise between seeds."
    )


def _sentence(groups: Mapping[str, Retention]) -> str:
    main, memorised = next(iter(groups.values())), groups.get("memorised")
    items = "the inserted items" if main.items == "inserted" else "the test items"
    if not main.is_learnt:
        if main.trend == "No gain":
            return f"At step {main.first_step:,}, it had gained nothing beyond τ on {items}."
        return f"At step {main.first_step:,}, a gain on {items} is neither shown nor ruled out."
    text = f"It gained up to {_peak(main).text.lstrip('+')} nats on {items}"
    if memorised:
        others = _peak(groups["withheld"]).text.lstrip("+")
        open_ = "but these seeds do not make that difference significant"
        shown = "so it memorised them" if memorised.is_learnt else open_
        shown = f"{shown} in this seed" if memorised.is_learnt and main.over == "items" else shown
        text += f" against {others} on the withheld ones, {shown}"
    if main.last_step == main.first_step:
        return f"{text}. It was not scored again after step {main.last_step:,}."
    left = f"{max(main.last, 0) / main.peak:.0%} of the peak"
    later = counted(main.last_step - main.closes, "step")
    return f"{text}. {later} after the insertion, {left} is left."


def _mark(row: Retention) -> Mark:
    key = {"condition": row.condition, "benchmark": row.benchmark, "items": row.items}
    return Mark([row_of("retention", **key)])


def _cell(row: Retention, value: float, low: float, high: float, *more: str) -> Cell:
    text, interval = estimate(value, low, high)
    return Cell(text, detail="\n".join(filter(None, [interval, *more])), mark=_mark(row))


def _peak(row: Retention) -> Cell:
    return _cell(row, row.peak, row.peak_low, row.peak_high, f"step {row.peak_step:,}")


def _verdict(row: Retention) -> Cell:
    cell = _cell(row, row.last, row.last_low, row.last_high, "descriptive" * (row.over == "items"))
    return replace(cell, tone=_TONES.get(row.trend, "neutral"), badge=row.trend)


def _half_life(row: Retention) -> Cell:
    if math.isnan(row.half_life):
        return Cell(ABSENT)
    middle, low, high = (
        f"over {count(row.last_step - row.peak_step)}" if value == math.inf else count(value)
        for value in (row.half_life, row.half_life_low, row.half_life_high)
    )
    return Cell(middle, detail="" if row.half_life_low == math.inf else f"[{low}, {high}]")
