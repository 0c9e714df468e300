"""The report of a proposed mixture."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from diagnostics.mixture.mixture import Mixture, beyond
from diagnostics.mixture.models import CONSTANT
from diagnostics.mixture.proposal import STEP
from diagnostics.report.charts import Axis, Colours, heat_map, intervals, scatter
from diagnostics.report.marks import code, joined
from diagnostics.report.numbers import ABSENT, counted, estimate, number
from diagnostics.report.page import (
    Block,
    Cell,
    Figure,
    Page,
    Section,
    Table,
    Text,
    more,
    opening,
    warning,
)
from diagnostics.report.wording import metric_title
from diagnostics.runs.metrics import domain_of


def mixture_page(result: Mixture, objective: Sequence[str], maximize: bool) -> Page:
    what = (
        metric_title(objective[0])
        if len(objective) == 1
        else f"the mean of {len(objective)} scores"
    )
    return Page(
        f"A mixture to {'raise' if maximize else 'lower'} {what}",
        f"{counted(len(result.held_out), 'run')} · {counted(len(result.mixture), 'domain')}",
        [
            _findings(result, what, maximize),
            Section(
                "effects",
                "Domains and scores",
                [_effects(result, maximize), more(["effects"])] if _is_founded(result) else [],
            ),
            Section("validation", "Cross-validation", list(_validation(result, objective, what))),
        ],
    )


def _is_founded(result: Mixture) -> bool:
    return bool(result.validation["model"].iloc[0] != CONSTANT)


def _answer(result: Mixture, what: str, maximize: bool) -> tuple[list[Text], str]:
    """What the proposal gains and how far that can be trusted; and what to do."""
    if not _is_founded(result):
        text = f"These runs do not show that the mixture affects {what}."
        return [Text(text, "neutral")], "Keep the natural mix."
    mixes, error = result.candidates.set_index("mixture"), result.validation["rmse"].iloc[0]
    value, half = mixes["value"], (mixes["high"] - mixes["low"]) / 2
    sign = 1 if maximize else -1
    gain = sign * (value["proposal"] - value["natural"])
    reach = math.hypot(half["proposal"], half["natural"])
    size, interval = number(abs(gain), 2), estimate(gain, gain - reach, gain + reach)[1]
    is_clear = gain > max(reach, error)
    claim = (
        f"The proposal is predicted to {'raise' if maximize == (gain >= 0) else 'lower'} {what} by "
        f"{size} against the natural mix. The gain's 95% interval, for one run of each, is "
        f"{interval}{'' if is_clear else ', so it is not yet shown'}."
    )
    is_larger = gain > error and size != number(error, 2)
    compared = f"{number(gain / max(error, 1e-12), 2)} times" if is_larger else "no larger than"
    trust = [
        f"The gain is {compared} the fit's error "
        f"on held-out runs, which is {number(error, 2)} (root mean square)."
    ]
    observed = result.held_out["observed"]
    if sign * value["proposal"] > (best := (sign * observed).max()):
        trust.append(
            f"The prediction, {number(value['proposal'], 4)}, lies "
            f"{'above' if maximize else 'below'} all {counted(len(observed), 'run')}, whose best "
            f"is {number(sign * best, 4)}, so no run bears it out."
        )
    step = (
        "Before you use the proposal, train it and the natural mix on fresh seeds"
        if is_clear
        else "Keep the natural mix until the proposal has beaten it on fresh seeds"
    )
    texts = [Text(claim, "good" if is_clear else "neutral"), Text(" ".join(trust))]
    command = code("shadows mixture --confirm")
    return texts, joined([f"{step}. In a study, ", command, " adds those runs."])


def _findings(result: Mixture, what: str, maximize: bool) -> Section:
    colours = Colours.assign("mixture", result.candidates["mixture"])
    chart = intervals(Axis("value", f"Predicted {what.removeprefix('the ')}"), colours)
    caption = "At the size of the runs, with intervals of 95% for one run."
    return opening(
        *_answer(result, what, maximize),
        Figure("candidates", "The predicted objective", caption, chart, result.candidates),
        map(warning, result.warnings["message"]),
        [*_tables(result), more(["mixture", "candidates"])],
    )


def _tables(result: Mixture) -> Iterator[Table]:
    ranges = result.mixture[["sampled_low", "sampled_high"]].to_numpy().T
    domains = result.mixture.assign(outside=beyond(ranges, result.mixture["weight"].to_numpy()))
    rows: list[list[Cell | str]] = [
        [
            row["domain"],
            Cell(f"{row['weight']:.1%}", *(("fair", "outside") if row["outside"] else ())),
            f"{row['natural']:.1%}",
            f"{row['sampled_low']:.1%} to {row['sampled_high']:.1%}",
            Cell(number(row["repeats"], 2), badge="capped" if _at_cap(row) else ""),
        ]
        for row in domains.sort_values("weight", ascending=False).to_dict("records")
    ]
    caption = "Where the domains' sizes are not given, the natural mix is the mean of the runs'."
    if domains["outside"].any():
        caption += " Outside: the weight is beyond the range that the runs sampled."
    header = ["Domain", "Proposed", "Natural", "Sampled", "Repeats"]
    shown = len(header) - domains["repeats"].isna().all()  # repeats need a budget
    yield Table("mixture", "The proposal", caption, header[:shown], [row[:shown] for row in rows])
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
    change, outside = result.effects["change"], result.effects["outside"]
    # An extrapolation has no colour, and does not pale the others'.
    helps = (change if maximize else -change).mask(outside)
    largest = helps.abs().groupby(result.effects["score"]).transform("max")
    data = result.effects.assign(
        domain=result.effects["domain"] + outside.map({True: " (outside)", False: ""}),
        score=[domain_of(name) or metric_title(name) for name in result.effects["score"]],
        shade=helps / largest.where(largest > 0, 1),
        label=[number(one, 2, signed=True) for one in change],
    )
    caption = (
        f"The change in each score when a domain takes {STEP:.0%} of the mixture from all, as a "
        "mean over the sampled mixtures. Blue helps and red harms, shaded within each score. "
        "Point at a cell, or tap it, for its value."
    )
    if outside.any():
        caption += (
            " Grey rows are outside the sampled range: no run has that much of the domain, so "
            "their numbers are extrapolations."
        )
    chart = heat_map("score", "domain", data, ["change"])
    return Figure("effects", "Which domain helps which score", caption, chart, data)


def _validation(result: Mixture, objective: Sequence[str], what: str) -> Iterator[Block]:
    if len(objective) > 1:
        yield Text(
            f"{', '.join(map(metric_title, objective))}.", lead="The objective is the mean of:"
        )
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
    x = Axis("predicted", f"Predicted {what.removeprefix('the ')}")
    y = Axis("observed", f"Observed {what.removeprefix('the ')}")
    chart = scatter(x, y, Colours.assign("model", [name]))
    data = result.held_out.assign(model=name)
    caption = "A point for each run, as predicted by a fit without it."
    yield Figure("held_out", "The objective of held-out runs", caption, chart, data)
    yield more(["validation", "held_out"])
