"""The page of `shadows explain`."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from diagnostics.explain.attribution import focus_of, marks_of
from diagnostics.explain.result import Explanation, percent, shown
from diagnostics.explain.slices import FIELD
from diagnostics.report.charts import Axis, Colours, intervals
from diagnostics.report.numbers import ABSENT, count, counted, estimate, number, p_value
from diagnostics.report.page import (
    Block,
    Cell,
    Figure,
    Page,
    Passage,
    Row,
    Section,
    Table,
    Text,
    opening,
)

Record = Mapping[Hashable, Any]

_FIRST, _OF_A_KIND, _PASSAGES, _PIECES, _LEADS, _LEADS_EACH = 10, 12, 5, 220, 24, 3
#: The change of a token, in bits, that has the strongest colour.
_FULL_COLOUR = 3.0
_STANDS_OUT = (
    "Intervals are 95% over seeds. A slice stands out if it moved further than the text as a "
    "whole, after the correction for every slice and item."
)


def explain_page(result: Explanation) -> Page:
    effect, slices = result.effect, result.slices
    kinds = [
        _slice_table(
            f"by_field{place}" if kind.startswith(FIELD) else f"by_{kind}",
            kind,
            slices[slices["kind"] == kind][:_OF_A_KIND],
            folded=True,
        )
        for place, kind in enumerate(result.kinds)
    ]
    return Page(
        f"Where the effect of {effect.condition} lies",
        f"Against {effect.control} at step {effect.step:,} · {counted(effect.seeds, 'seed')} · "
        f"{counted(len(result.changes), 'held-out token')} in {counted(len(slices), 'slice')}",
        [
            _findings(result),
            Section("passages", "Passages", list(_passages(result))),
            Section("leads", "Leads", list(_leads(result.leads))),
            Section("items", "Benchmarks", list(_items(result.items))),
            Section("kinds", "Each kind of slice", kinds),
        ],
    )


def _findings(result: Explanation) -> Section:
    # A word of one token is that token again.
    first = result.slices.drop_duplicates(["slice", "tokens", "contribution"])[:_FIRST]
    marks = {True: "stands out", False: "within the noise of the search"}
    data = first[["difference", "low", "high", "share"]].assign(
        slice=[f"{shown(k, s)} ({k})" for k, s in first[["kind", "slice"]].to_numpy()],
        finding=first["stands_out"].map(marks),
    )
    colours = Colours("finding", tuple(marks.values()), ("#D55E00", "#999999"), ("circle",) * 2)
    x = Axis("difference", "Change in bits per byte", guides=(0, result.effect.difference))
    chart = intervals(x, colours, rows=("slice", len(data)), details=["slice", "share"])
    caption = (
        "Right of 0 is worse. The dashed lines are at 0 and at the change of the whole text. Red "
        f"slices stand out, and grey ones may be noise. {_STANDS_OUT}"
    )
    return opening(
        [Text(result.sentence, "neutral")],
        _next_step(result),
        Figure("slices", "The first slices", caption, chart, data),
        rest=[
            *(Text(note, "fair", "Note:") for note in result.notes),
            _slice_table("slices", "The first slices, in numbers", first),
        ],
    )


def _next_step(result: Explanation) -> str:
    effect, leads = result.effect, result.leads
    suspects = leads["hash"][leads["suspected"].astype(bool)].nunique()
    if leads.empty:
        return "No text that the two read differently is near what moved. Look to their settings."
    if result.is_open:
        return "Add seeds, or score more held-out text, to tell whether the first slice is noise."
    if result.is_concentrated or (leads["kind"] == "item").any():
        return (
            f"To test the {counted(suspects, 'suspected document')} against a placebo, run this "
            "command again with --confirm. Until then they are leads, and not causes."
        )
    return (
        f"Nothing points to a small set of documents. Vary the dose or the window of "
        f"{effect.condition}, look at an earlier --step, or score more held-out text."
    )


def _slice_table(name: str, title: str, slices: pd.DataFrame, folded: bool = False) -> Table:
    def read(row: Record, side: str) -> Cell:
        exposures, different = row[f"{side}exposures"], row[f"{side}count"]
        repeats = exposures > 1.05 * different
        return Cell(
            count(exposures), detail=f"{count(different)} without repeats" if repeats else ""
        )

    rows: list[Row] = [
        [
            Cell(shown(row["kind"], row["slice"]), detail=row["kind"]),
            _change(row),
            *(percent(row["share"]), number(row["contribution"], 2, signed=True)),
            *(p_value(row["p_adjusted"]), read(row, ""), read(row, "control_")),
        ]
        for row in slices.to_dict("records")
    ]
    header = ["Slice", "Bits per byte", "Of the text", "Contribution", "Adjusted p"]
    caption = (
        "The last two columns are how often a run read those tokens. Within a kind, the "
        "contributions add up to the effect. Shaded slices stand out."
    )
    return Table(name, title, caption, [*header, "Condition", "Control"], rows, folded=folded)


def _change(row: Record) -> Cell:
    size, interval = estimate(row["difference"], row["low"], row["high"])
    return Cell(size, "fair" if row["stands_out"] else "", interval)


def _passages(result: Explanation) -> Iterator[Block]:
    """Those in which the first slices moved most; if none stands out, the whole text."""
    text, focus, changes = result.text, focus_of(result.slices), result.changes
    weights = changes * np.sign(result.effect.difference)
    if len(focus):
        weights = changes * np.sign(focus["difference"].iloc[0]) * marks_of(focus, result.kinds)
    yield Text(
        "Each token is coloured by its change in loss, as a mean over seeds: red got worse and "
        f"blue better, most strongly from {_FULL_COLOUR:g} bits. These passages were chosen for "
        "how much they moved, and one token's colour may be noise."
    )
    pieces, owners = text.spelt(text.opens_piece), np.cumsum(text.opens_piece) - 1
    bits, totals = np.bincount(owners, changes), np.bincount(text.passages, weights)
    for passage in np.argsort(-totals)[: min(_PASSAGES, int((totals > 0).sum()))].tolist():
        places = np.flatnonzero(text.passages == passage)
        first, end = owners[places[0]], owners[places[-1]] + 1
        start = max(
            min(owners[places[weights[places].argmax()]] - _PIECES // 2, end - _PIECES), first
        )
        stop = min(start + _PIECES, end)
        name, domain = (result.kinds[kind][places[0]] for kind in ("document", "domain"))
        change = number(changes[places].sum() / text.sizes[places].sum(), 2, signed=True)
        shades = np.clip(bits[start:stop] / _FULL_COLOUR, -1, 1).tolist()
        own = list(zip(pieces[start:stop], bits[start:stop].tolist(), shades, strict=True))
        yield Passage(name, f"{domain} · {change} bits per byte", own)


def _leads(leads: pd.DataFrame) -> Iterator[Block]:
    def document(row: Record) -> Cell:
        marks = [name for name in ("rewritten", "suspected") if row[name]]
        detail = " · ".join(filter(None, [row["id"], row["domain"], *marks]))
        return Cell(" ".join(row["text"].split()), detail=detail)

    rows: list[Row] = [
        [
            Cell(shown(row["kind"], row["slice"]), detail=row["kind"]),
            document(row),
            *(
                f"{row[side]:.2g}" if row[side] else ABSENT
                for side in ("exposures", "control_exposures")
            ),
        ]
        for row in leads.drop_duplicates("hash")
        .groupby(["kind", "slice"], sort=False)
        .head(_LEADS_EACH)[:_LEADS]
        .to_dict("records")
    ]
    caption = (
        "Of the training documents that one side read more often, the nearest by BM25 to the words "
        "that moved. The last two columns are how often a run read it, as a mean over seeds. These "
        "are leads, not causes."
    )
    header = ["What moved", "Training document", "Condition", "Control"]
    yield Table("leads", "The nearest training text that differs", caption, header, rows, (0, 1))


def _items(items: pd.DataFrame) -> Iterator[Block]:
    for place, (name, own) in enumerate(items.groupby("benchmark", sort=False)):
        total = number(own["contribution"].sum(), signed=True)
        caption = (
            f"The whole changes by {total}, and {own['stands_out'].sum():,} of its "
            f"{counted(len(own), 'item')} stand out."
        )
        rows: list[Row] = [
            [
                row["item"],
                _change(row),
                number(row["contribution"], 2, signed=True),
                p_value(row["p_adjusted"]),
            ]
            for row in own[:_FIRST].to_dict("records")
        ]
        header = ["Item", own["metric"].iloc[0], "Contribution", "Adjusted p"]
        yield Table(
            f"items{place}", str(name), caption, header, rows, folded=not own["stands_out"].any()
        )
