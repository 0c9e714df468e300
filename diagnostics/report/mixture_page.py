"""The report of a proposed mixture."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import altair as alt

from diagnostics.mixture.mixture import Mixture
from diagnostics.mixture.models import CONSTANT
from diagnostics.mixture.proposal import STEP
from diagnostics.report.charts import Axis, Colours, arranged, intervals, scatter
from diagnostics.report.numbers import ABSENT, counted, estimate, number
from diagnostics.report.page import Block, Cell, Figure, Page, Section, Table, Text


def mixture_page(result: Mixture, objective: Sequence[str], maximize: bool) -> Page:
    what = objective[0] if len(objective) == 1 else f"the mean of {len(objective)} scores"
    return Page(
        f"A mixture to {'raise' if maximize else 'lower'} {what}",
        f"{counted(len(result.held_out), 'run')} · {counted(len(result.mixture), 'domain')}",
        [
            Section("answer", "Findings", list(_findings(result, what, maximize))),
            Section(
                "effects",
                "Domains and scores",
                [_effects(result, maximize)] if _is_founded(result) else [],
            ),
            Section("validation", "Cross-validation", list(_validation(result, objective))),
        ],
    )


def _is_founded(result: Mixture) -> bool:
    return bool(result.validation["model"].iloc[0] != CONSTANT)


def _answer(result: Mixture, what: str, maximize: bool) -> Iterator[Text]:
    """What the proposal gains, how far that can be trusted, and what to do."""
    if not _is_founded(result):
        text = f"These runs do not show that the mixture affects {what}. Keep the natural mix."
        yield Text(text, "neutral")
        return
    mixes, fit = result.candidates.set_index("mixture"), result.validation.iloc[0]
    value, half = mixes["value"], (mixes["high"] - mixes["low"]) / 2
    change = value["proposal"] - value["natural"]
    reach = math.hypot(half["proposal"], half["natural"])
    size, interval = estimate(change, change - reach, change + reach)
    is_clear = (change if maximize else -change) > reach
    observed = result.held_out["observed"]
    is_record = (
        value["proposal"] > observed.max() if maximize else value["proposal"] < observed.min()
    )
    yield Text(
        f"Against the natural mix, the proposal is predicted to change {what} by {size}. For one "
        f"run of each, the 95% interval is {interval}"
        + ("." if is_clear else ", so the gain is not yet shown."),
        "good" if is_clear else "neutral",
    )
    record = (
        f" The prediction is better than all {counted(len(observed), 'run')}, so no run bears "
        "it out."
    )
    yield Text(
        f"The model ({fit['model']}) misses held-out runs by {number(fit['rmse'], 2)} (root mean "
        f"square), and the change is {number(abs(change) / fit['rmse'], 2)} times that. Its "
        f"Spearman correlation with them is {fit['spearman']:.3f}.{record if is_record else ''}"
    )
    yield Text(
        "Train the proposal and the natural mix on fresh seeds, and compare them. In a study, "
        "`shadows mixture --confirm` adds those runs.",
        lead="Next:",
    )


def _findings(result: Mixture, what: str, maximize: bool) -> Iterator[Block]:
    yield from _answer(result, what, maximize)
    yield from (Text(message, "fair", "Warning:") for message in result.warnings["message"])
    chart = intervals(Axis("value", what), Colours.assign("mixture", result.candidates["mixture"]))
    caption = "At the size of the runs, with intervals of 95% for one run."
    yield Figure("candidates", "The predicted objective", caption, chart, result.candidates)
    rows = [
        [
            *(row["domain"], f"{row['weight']:.1%}", f"{row['natural']:.1%}"),
            f"{row['sampled_low']:.1%} to {row['sampled_high']:.1%}",
            Cell(number(row["repeats"], 2), badge="capped" if _at_cap(row) else ""),
        ]
        for row in result.mixture.sort_values("weight", ascending=False).to_dict("records")
    ]
    caption = "Where the domains' sizes are not given, the natural mix is the mean of the runs'."
    header = ["Domain", "Proposed", "Natural", "Sampled", "Repeats"]
    yield Table("mixture", "The proposal", caption, header, rows)
    rows = [
        [row["mixture"], *(number(row[key], 4) for key in ("value", "low", "high"))]
        for row in result.candidates.to_dict("records")
    ]
    caption = (
        "At the size of the runs, with intervals of 95% for one run. The proposal was chosen for "
        "its prediction, which therefore flatters it: confirm it with fresh seeds."
    )
    header = ["Mixture", "Predicted", "Low", "High"]
    yield Table("candidates", "The predictions", caption, header, rows)


def _at_cap(row: Mapping[Hashable, Any]) -> bool:
    return bool(0 < row["cap"] < 1 and row["weight"] > row["cap"] - 1e-5)


def _effects(result: Mixture, maximize: bool) -> Figure:
    change = result.effects["change"]
    largest = change.abs().groupby(result.effects["score"]).transform("max")
    data = result.effects.assign(help=(change if maximize else -change) / largest)
    data["domain"] += data["outside"].map({True: " *", False: ""})
    axis = {"title": None, "labelLimit": 260}
    base = alt.Chart().encode(
        x=alt.X("score:N", sort=None, axis=alt.Axis(labelAngle=-35, orient="top", **axis)),
        y=alt.Y("domain:N", sort=None, axis=alt.Axis(**axis)),
    )
    shades = alt.Scale(scheme="redblue", domain=[-1.5, 1.5])
    cells = base.mark_rect().encode(
        color=alt.Color("help:Q", scale=shades, legend=None),
        tooltip=["domain:N", "score:N", "change:N"],
    )
    labels = base.mark_text(fontSize=10).encode(text=alt.Text("change:Q", format="+.2~r"))
    layers = [cells, labels] if data["score"].nunique() <= 16 else [cells]
    caption = (
        f"The change in each score when a domain takes {STEP:.0%} of the mixture from all, as a "
        "mean over the sampled mixtures. Blue helps and red harms, shaded within each score."
    )
    if data["outside"].any():
        caption += " *: no run has that much of this domain, so the change is an extrapolation."
    chart = arranged(layers, None, height=22 * len(result.mixture))
    return Figure("effects", "Which domain helps which score", caption, chart, data)


def _validation(result: Mixture, objective: Sequence[str]) -> Iterator[Block]:
    yield Text(f"{', '.join(objective)}.", lead="The objective is the mean of:")
    rows: list[list[Cell | str]] = [
        [
            Cell(row["model"], badge="chosen" if row["chosen"] else ""),
            ABSENT if math.isnan(row["spearman"]) else f"{row['spearman']:.3f}",
            *(number(row["rmse"]), f"{row['r2']:.3f}"),
        ]
        for row in result.validation.to_dict("records")
    ]
    caption = (
        "The model with the least error on held-out mixtures is chosen, if it beats the constant "
        "by more than chance would."
    )
    yield Table("validation", "Models", caption, ["Model", "Spearman", "RMSE", "R²"], rows)
    name = result.validation["model"].iloc[0]
    x, y = Axis("predicted", "Predicted without the run"), Axis("observed", "Observed")
    chart = scatter(x, y, Colours.assign("model", [name]))
    data = result.held_out.assign(model=name)
    yield Figure("held_out", "The objective of held-out runs", "A point a run.", chart, data)
