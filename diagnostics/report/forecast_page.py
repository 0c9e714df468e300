"""The report of a forecast."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from diagnostics.forecast.forecast import Forecast
from diagnostics.report.charts import Axis, Colours, intervals, lines, scatter
from diagnostics.report.marks import code, joined
from diagnostics.report.numbers import ABSENT, counted, number
from diagnostics.report.page import (
    Block,
    Cell,
    Figure,
    Page,
    Row,
    Section,
    Selector,
    Table,
    Text,
    Tone,
    chosen,
    more,
    opening,
    warning,
)
from diagnostics.report.wording import metric_heading, metric_title
from diagnostics.runs.metrics import default_metric, primary_by_default
from shadows_core.errors import first_few

#: Longer tables are cut to this many rows; the CSV files have them all.
_ROWS = 40
_TONES: dict[str, Tone] = {"better": "good", "higher": "neutral", "informative": "good"}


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
    menu = [Selector("metric", "Metric", metric_heading(leading))]
    sizes = f"{counted(len(colours.labels), 'condition')} · {counted(len(ranked), 'metric')}"
    rivals = _rivals(result, list(ranked["metric"]))
    return Page(
        f"Forecast for {short(params)} parameters and {short(tokens)} tokens",
        sizes,
        [
            _findings(result, leading, colours, menu),
            Section("pairs", "Rivals", [rivals, more(["decisions", "crossings", "next_runs"])]),
            Section(
                "values", "Curves", [_curves(result, colours, menu), more(["curves", "ladder"])]
            ),
            Section("backtests", "Backtests", list(_backtests(result, colours, menu))),
        ],
    )


def short(count: float) -> str:
    """Such as 1.18B."""
    for suffix, unit in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= unit * 0.9995:
            return f"{number(count / unit)}{suffix}"
    return f"{count:.0f}"


def _in_words(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(metric=[str(metric_heading(name)) for name in table["metric"]])


def _findings(result: Forecast, leading: str, colours: Colours, menu: list[Selector]) -> Section:
    chart = intervals(Axis("value", f"Forecast of {chosen('metric')}"), colours)
    caption = (
        "Intervals of 95% for one run. Most of their width is shared by all conditions, so two "
        "that overlap may still be decided."
    )
    return opening(
        [_answer(result, leading)],
        _next_step(result, leading),
        Figure("forecasts", "At the target", caption, chart, _in_words(result.forecasts), menu),
        map(warning, result.warnings["message"]),
        [_metrics(result), more(["forecasts", "metrics"])],
    )


@dataclass(frozen=True, eq=False)
class _Leader:
    """The condition that is expected to be best on one metric, or highest if none can be."""

    name: str
    value: str
    interval: str
    is_directed: bool
    #: Its rows of decisions.csv, the closest first, with the `other` and its chance to be `ahead`.
    pairs: pd.DataFrame

    @classmethod
    def of(cls, result: Forecast, metric: str) -> "_Leader":
        direction = result.metrics.set_index("metric")["direction"][metric]
        is_directed = direction in ("higher", "lower")
        own = result.forecasts[result.forecasts["metric"] == metric]
        best = own.sort_values("value", ascending=is_directed and direction == "lower").iloc[0]
        name, pairs = best["condition"], result.decisions[result.decisions["metric"] == metric]
        pairs = pairs[(pairs["condition"] == name) | (pairs["rival"] == name)]
        is_first, chance = pairs["condition"] == name, pairs["probability"]
        pairs = pairs.assign(
            other=pairs["rival"].where(is_first, pairs["condition"]),
            ahead=chance.where(is_first, 1 - chance),
        ).sort_values("ahead", kind="stable")
        interval = f"[{number(best['low'], 4)}, {number(best['high'], 4)}]"
        return cls(name, number(best["value"], 4), interval, is_directed, pairs)

    @property
    def word(self) -> str:
        return "better" if self.is_directed else "higher"

    @property
    def beaten(self) -> list[str]:
        return list(self.pairs.loc[self.pairs["call"] != "undecided", "other"])

    @property
    def rivals(self) -> list[str]:
        return list(self.pairs.loc[self.pairs["call"] == "undecided", "other"])


def _answer(result: Forecast, metric: str) -> Text:
    leader, title = _Leader.of(result, metric), metric_title(metric)
    value = f"{leader.value}, with the 95% interval {leader.interval}"
    word = "best" if leader.is_directed else "highest"
    if leader.pairs.empty:
        return Text(f"In {title}, {leader.name} is forecast to reach {value}.", "neutral")
    if not leader.rivals:
        text = f"{leader.name} is forecast to be the {word} on {title}, at {value}."
        return Text(text, "good" if leader.is_directed else "neutral")
    beaten = f" It is ahead of {first_few(leader.beaten, 3)}." * bool(leader.beaten)
    return Text(
        f"The ladder cannot tell which condition is the {word} on {title}. {leader.name} leads, "
        f"at {value}, but is not told apart from {first_few(leader.rivals, 3)}.{beaten}",
        "neutral",
    )


def _next_step(result: Forecast, metric: str) -> str:
    leader = _Leader.of(result, metric)
    if not leader.is_directed:
        flag = code(f"--direction {metric}=higher")
        return joined(["Say which way is better, with ", flag, " or ", code("=lower"), "."])
    if not leader.rivals:
        return f"Train {leader.name} at a size nearer the target, to test the forecast."
    pair, runs = [leader.name, leader.rivals[0]], result.next_runs
    runs = runs[(runs["metric"] == metric) & runs[["condition", "rival"]].isin(pair).all(axis=1)]
    if runs.empty:
        title = metric_title(metric)
        return f"Add larger rungs until {title} rises above chance, or forecast a loss instead."
    run = runs.iloc[0]
    how = f"at {_size(run)}, with {counted(run['seeds'], 'seed')} each"
    price = (
        f"That has a {run['chance']:.0%} chance to decide between them, and costs "
        f"{number(run['target_runs'], 2)} times a run at the target."
    )
    if run["target_runs"] < 1:
        return f"Train {' and '.join(pair)} {how}. {price}"
    values = result.forecasts.set_index(["metric", "condition"])["value"][metric]
    return (
        f"Take {pair[0]}, since a better answer costs more than the run itself. Its closest rival, "
        f"{pair[1]}, is forecast {number(abs(values[pair[0]] - values[pair[1]]), 2)} behind. If "
        f"that matters, train both {how}. {price}"
    )


def _metrics(result: Forecast) -> Table:
    rows: list[Row] = []
    for metric in result.metrics.to_dict("records"):
        best = _Leader.of(result, metric["metric"])
        pairs = result.decisions[result.decisions["metric"] == metric["metric"]]
        calls = pairs[pairs["call"] != "undecided"]
        tally = f"{len(best.beaten)} of {len(best.beaten) + len(best.rivals)}"
        leader = Cell(best.name, detail=f"{'beats' if best.is_directed else 'higher than'} {tally}")
        status = Cell(metric["status"], _TONES.get(metric["status"], "muted"))
        value = Cell(best.value, detail=best.interval)
        decided = f"{len(calls)} of {len(pairs)}"
        rows.append([metric_heading(metric["metric"]), status, leader, value, decided])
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
    return Figure("curves", "From the ladder to the target", caption, chart, _in_words(data), menu)


def _fit(x: Axis, y: Axis, colours: Colours) -> Any:
    fitted = lines(x, y, colours, band=True, points=False, details=("params", "tokens"))
    runs = lines(x, Axis("observed", y.title), colours, details=("params", "tokens")).layer[-1]
    runs = runs.transform_filter("isValid(datum.observed)")
    fitted.layer = [*(one.transform_filter("isValid(datum.value)") for one in fitted.layer), runs]
    return fitted


def _rivals(result: Forecast, metrics: Sequence[str]) -> Table:
    """Each metric's leader against the others, the closest first."""
    keys = ["metric", "condition", "rival"]
    crossings, runs = (
        {(row.metric, row.condition, row.rival): row for row in table.itertuples()}
        for table in (result.crossings, result.next_runs)
    )
    rows: list[Row] = []
    for metric in metrics:
        leader = _Leader.of(result, metric)
        for pair in leader.pairs.to_dict("records"):
            key = tuple(pair[name] for name in keys)
            call = pair["call"] if pair["call"] == "undecided" else leader.word
            rows.append(
                [
                    pair["other"],
                    *[Cell(metric_heading(metric), detail=f"{leader.name} leads")]
                    * (len(metrics) > 1),
                    Cell(_percent(pair["ahead"]), _TONES.get(call, "muted"), badge=call),
                    _crossing(crossings.get(key)),
                    _further_runs(runs.get(key)),
                ]
            )
    caption = (
        "The probability is that the leader is better at the target, in the mean over seeds; for a "
        "metric with no better direction, that it is higher. Curves cross where a pair last "
        "changes places, if each side leads somewhere with a probability of 80%. The further "
        "runs, of both conditions, are the cheapest with an 80% chance of deciding the pair, or "
        "else with nearly the best chance."
    )
    if len(rows) > _ROWS:
        caption += f" These are the first {_ROWS} rows of {len(rows):,}."
    header = ["Rival", *["Metric"] * (len(metrics) > 1), "The leader is", "Curves cross at"]
    header += ["Runs that would decide"]
    title = "The leader against each rival"
    return Table("decisions", title, caption, header, rows[:_ROWS], range(len(header)))


def _percent(probability: float) -> str:
    """No forecast is certain."""
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def _size(row: Any) -> str:
    return f"{short(row.params)} parameters and {short(row.tokens)} tokens"


def _crossing(row: Any) -> Cell:
    if row is None:
        return Cell(ABSENT)
    where = "beyond the ladder" if row.beyond_ladder else "on the ladder"
    return Cell(_size(row), detail=f"{where}; {row.leader_after} leads after")


def _further_runs(row: Any) -> Cell:
    if row is None:
        return Cell(ABSENT)
    price = f"{row.chance:.0%} chance; costs {number(row.target_runs, 2)} runs at the target"
    return Cell(f"{counted(row.seeds, 'seed')} at {_size(row)}", detail=price)


def _backtests(result: Forecast, colours: Colours, menu: list[Selector]) -> Iterator[Block]:
    tests = result.backtests.assign(error=result.backtests["value"] - result.backtests["observed"])
    inside = tests.groupby("metric")["inside"].agg(["sum", "size"])
    x = Axis("params", "Parameters of the rung predicted", log=True)
    y = Axis("error", f"Predicted less observed {chosen('metric')}", guides=(0,))
    chart = scatter(x, y, colours, details=("rungs_fitted", "tokens"))
    caption = "Each rung, as predicted from the two or more smallest rungs under it."
    title = "Errors of extrapolating on the ladder"
    yield Figure("backtests", title, caption, chart, _in_words(tests), menu)
    rows = [
        [
            *(metric_heading(row["metric"]), str(row["rungs"]), number(row["reach"], 2)),
            "{} of {}".format(*inside.reindex([row["metric"]], fill_value=0).iloc[0]),
            *(number(row[key], 2) for key in ("level_widening", "gap_widening")),
        ]
        for row in result.metrics.to_dict("records")
    ]
    caption = (
        "Reach is the distance from the top rung to the target over the ladder's span, in log "
        "compute: 2 means 100× beyond a ladder that spans 10×. If the backtests missed by more "
        "than expected, the intervals are widened by the factors shown."
    )
    header = ["Metric", "Rungs", "Reach", "Inside their intervals", "Widening of values"]
    header += ["Widening of differences"]
    yield Table("widening", "How the backtests went", caption, header, rows)
    yield more(["backtests"])
