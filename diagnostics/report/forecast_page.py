"""The report of a forecast."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from diagnostics.forecast.forecast import Forecast
from diagnostics.report.charts import Axis, Colours, intervals, lines, scatter
from diagnostics.report.numbers import counted, number
from diagnostics.report.page import (
    Block,
    Cell,
    Figure,
    Page,
    Section,
    Selector,
    Table,
    Text,
    Tone,
    chosen,
    opening,
    warning,
)
from diagnostics.runs.metrics import default_metric, primary_by_default
from shadows_core.errors import first_few

#: Longer tables are cut to this many rows; the CSV files have them all.
_ROWS = 300
_TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "informative": "good"}


def forecast_page(result: Forecast) -> Page:
    params, tokens = result.forecasts[["params", "tokens"]].iloc[0]
    colours = Colours.assign("condition", result.forecasts["condition"])
    known = [
        replace(default_metric(name, 1.0, 1.0), direction=None if pd.isna(way) else way)
        for name, way in result.metrics[["metric", "direction"]].to_numpy()
    ]
    ranked = result.metrics.assign(leads=result.metrics["metric"].isin(primary_by_default(known)))
    ranked = ranked.sort_values(["leads", "informative", "signal_to_noise"], ascending=False)
    leading = ranked["metric"].iloc[0]
    menu = [Selector("metric", "Metric", leading)]
    sizes = f"{counted(len(colours.labels), 'condition')} · {counted(len(ranked), 'metric')}"
    return Page(
        f"Forecast for {short(params)} parameters and {short(tokens)} tokens",
        sizes,
        [
            _findings(result, leading, colours, menu),
            Section("values", "Curves", [_curves(result, colours, menu)]),
            Section("pairs", "Pairs", list(_pairs(result))),
            Section("backtests", "Backtests", list(_backtests(result, colours, menu))),
        ],
    )


def short(count: float) -> str:
    """Such as 1.18B."""
    for suffix, unit in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= unit * 0.9995:
            return f"{number(count / unit)}{suffix}"
    return f"{count:.0f}"


def _findings(result: Forecast, leading: str, colours: Colours, menu: list[Selector]) -> Section:
    chart = intervals(Axis("value", f"Forecast of {chosen('metric')}"), colours)
    caption = (
        "Intervals of 95% for one run. Most of their width is shared by all conditions, so two "
        "that overlap may still be decided."
    )
    return opening(
        [_answer(result, leading)],
        _next_step(result, leading),
        Figure("forecasts", "At the target", caption, chart, result.forecasts, menu),
        map(warning, result.warnings["message"]),
        [_metrics(result)],
    )


@dataclass(frozen=True, eq=False)
class _Leader:
    """The condition that is expected to be best on one metric, or highest if none can be."""

    name: str
    value: str
    interval: str
    is_directed: bool
    #: The conditions that it is called ahead of, and the others.
    beaten: list[str]
    rivals: list[str]

    @classmethod
    def of(cls, result: Forecast, metric: str) -> "_Leader":
        direction = result.metrics.set_index("metric")["direction"][metric]
        is_directed = direction in ("higher", "lower")
        own = result.forecasts[result.forecasts["metric"] == metric]
        own = own.sort_values("value", ascending=is_directed and direction == "lower")
        best, calls = own.iloc[0], result.decisions[result.decisions["metric"] == metric]
        name, *others = own["condition"]
        first = calls[(calls["condition"] == name) & calls["call"].isin(["better", "higher"])]
        second = calls[(calls["rival"] == name) & calls["call"].isin(["worse", "lower"])]
        beaten = [*first["rival"], *second["condition"]]
        interval = f"[{number(best['low'], 4)}, {number(best['high'], 4)}]"
        rivals = [other for other in others if other not in beaten]
        return cls(name, number(best["value"], 4), interval, is_directed, beaten, rivals)


def _answer(result: Forecast, metric: str) -> Text:
    leader = _Leader.of(result, metric)
    value = f"{leader.value}, with the 95% interval {leader.interval}"
    word = "best" if leader.is_directed else "highest"
    if not (leader.beaten or leader.rivals):
        return Text(f"{leader.name} is forecast to reach a {metric} of {value}.", "neutral")
    if not leader.rivals:
        text = f"{leader.name} is forecast to be the {word} on {metric}, at {value}."
        return Text(text, "good" if leader.is_directed else "neutral")
    beaten = f" It is called ahead of {first_few(leader.beaten, 3)}." * bool(leader.beaten)
    return Text(
        f"The ladder cannot tell which condition is the {word} on {metric}. {leader.name} leads, "
        f"at {value}, but is not told apart from {first_few(leader.rivals, 3)}.{beaten}",
        "neutral",
    )


def _next_step(result: Forecast, metric: str) -> str:
    leader = _Leader.of(result, metric)
    if not leader.is_directed:
        return f"Say which way is better, with --direction {metric}=higher or =lower."
    if not leader.rivals:
        return f"Train {leader.name} at a size nearer the target, to test the forecast."
    pair, runs = [leader.name, leader.rivals[0]], result.next_runs
    runs = runs[(runs["metric"] == metric) & runs[["condition", "rival"]].isin(pair).all(axis=1)]
    if runs.empty:
        return f"Add larger rungs until {metric} rises above chance, or forecast a loss instead."
    run = runs.iloc[0]
    return (
        f"Train {' and '.join(pair)} at {short(run['params'])} parameters and "
        f"{short(run['tokens'])} tokens, with {counted(run['seeds'], 'seed')} each. That has a "
        f"{run['chance']:.0%} chance to decide between them, and costs "
        f"{number(run['target_runs'], 2)} times a run at the target."
    )


def _metrics(result: Forecast) -> Table:
    rows = []
    for metric in result.metrics.to_dict("records"):
        best = _Leader.of(result, metric["metric"])
        pairs = result.decisions[result.decisions["metric"] == metric["metric"]]
        calls = pairs[pairs["call"] != "undecided"]
        tally = f"{len(best.beaten)} of {len(best.beaten) + len(best.rivals)}"
        leader = Cell(best.name, detail=f"{'beats' if best.is_directed else 'higher than'} {tally}")
        status = Cell(metric["status"], _TONES.get(metric["status"], "muted"))
        value = Cell(best.value, detail=best.interval)
        rows.append([metric["metric"], status, leader, value, f"{len(calls)} of {len(pairs)}"])
    caption = (
        "A metric is informative if it tells some conditions apart on the upper rungs. An "
        "accuracy that has not begun to rise is at chance, and decides nothing."
    )
    header = ["Metric", "On this ladder", "Leader", "Its value (95%)", "Pairs decided"]
    return Table("summary", "Each metric at the target", caption, header, rows, (0, 1, 2))


def _curves(result: Forecast, colours: Colours, menu: list[Selector]) -> Figure:
    x, y = Axis("flops", "Training FLOPs", log=True), Axis("value", chosen("metric"))
    runs = result.ladder.groupby(["condition", "metric", "params", "tokens"], as_index=False)
    observed = runs.agg(observed=("value", "mean"))
    data = pd.concat([result.curves, observed], ignore_index=True)
    data["flops"] = 6.0 * data["params"] * data["tokens"]
    caption = (
        "Points are the runs' means, lines the fit up the ladder and on to the target, and bands "
        "hold 95% of runs. A click on the legend picks out a condition."
    )
    chart = _fit(x, y, colours)
    return Figure("curves", "From the ladder to the target", caption, chart, data, menu)


def _fit(x: Axis, y: Axis, colours: Colours) -> Any:
    fitted = lines(x, y, colours, band=True, points=False, details=("params", "tokens"))
    runs = lines(x, Axis("observed", y.title), colours, details=("params", "tokens")).layer[-1]
    runs = runs.transform_filter("isValid(datum.observed)")
    fitted.layer = [*(one.transform_filter("isValid(datum.value)") for one in fitted.layer), runs]
    return fitted


def _pairs(result: Forecast) -> Iterator[Block]:
    yield _listing(
        "decisions",
        "Which is better at the target",
        "The probability is that the condition is better than the rival in the mean over seeds or, "
        "for a metric with no better direction, higher.",
        ["Probability", "Call"],
        result.decisions,
        lambda row: [f"{row.probability:.3f}", Cell(row.call, _TONES.get(row.call, "muted"))],
    )
    yield _listing(
        "crossings",
        "Where curves cross",
        "The last change of places, where each side leads somewhere with a probability of 0.8.",
        ["Parameters", "Tokens", "Leads after", "Where"],
        result.crossings,
        lambda row: [
            *(short(row.params), short(row.tokens), row.leader_after),
            "beyond the ladder" if row.beyond_ladder else "on the ladder",
        ],
    )
    yield _listing(
        "next_runs",
        "Runs that would settle the undecided",
        "Train both conditions at this size, with this many seeds. These are the cheapest runs "
        "with a chance of 80% to decide the pair or, where none has, nearly the best chance.",
        ["Parameters", "Tokens", "Seeds", "Chance", "FLOPs", "Runs at the target"],
        result.next_runs,
        lambda row: [
            *(short(row.params), short(row.tokens), str(row.seeds), f"{row.chance:.0%}"),
            *(f"{row.flops:.1e}", number(row.target_runs, 2)),
        ],
    )


def _listing(
    name: str,
    title: str,
    caption: str,
    header: list[str],
    table: pd.DataFrame,
    cells: Callable[[Any], list[Cell | str]],
) -> Table:
    shown = table.head(_ROWS).itertuples()
    rows = [[str(row.metric), str(row.condition), str(row.rival), *cells(row)] for row in shown]
    if len(table) > _ROWS:
        caption += f" These are {_ROWS} of the {len(table):,} rows of {name}.csv."
    header = ["Metric", "Condition", "Rival", *header]
    return Table(name, title, caption, header, rows, (0, 1, 2), folded=len(rows) > 20)


def _backtests(result: Forecast, colours: Colours, menu: list[Selector]) -> Iterator[Block]:
    tests = result.backtests.assign(error=result.backtests["value"] - result.backtests["observed"])
    x = Axis("params", "Parameters of the rung predicted", log=True)
    y = Axis("error", f"Predicted less observed {chosen('metric')}", guides=(0,))
    chart = scatter(x, y, colours, details=("rungs_fitted", "tokens"))
    caption = "Each rung, as predicted from the two or more smallest rungs under it."
    yield Figure("backtests", "Errors of extrapolating on the ladder", caption, chart, tests, menu)
    inside = tests.groupby("metric")["inside"].agg(["sum", "size"])
    rows = [
        [
            *(str(row["metric"]), str(row["rungs"]), number(row["reach"], 2)),
            "{} of {}".format(*inside.reindex([row["metric"]], fill_value=0).iloc[0]),
            *(number(row[key], 2) for key in ("level_widening", "gap_widening", "signal_to_noise")),
        ]
        for row in result.metrics.to_dict("records")
    ]
    caption = (
        "Reach is the distance to the target in lengths of the ladder. Where backtests missed by "
        "more than the model expected, its intervals are widened by the factors shown."
    )
    header = ["Metric", "Rungs", "Reach", "Inside", "Values ×", "Gaps ×", "Signal to noise"]
    yield Table("widening", "How the backtests went", caption, header, rows)
