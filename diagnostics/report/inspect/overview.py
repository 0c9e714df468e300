"""The first screen: the answer, each model and each comparison in a row, and what to beware of."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from diagnostics.benchmarks.stored_scores import Scores
from diagnostics.report.inspect.scores import differences_table
from diagnostics.report.inspect.spectra import alpha_histograms
from diagnostics.report.inspect.view import InspectionView
from diagnostics.report.marks import code, joined
from diagnostics.report.numbers import ABSENT, count, number
from diagnostics.report.page import Cell, Row, Section, Table, Text, opening
from diagnostics.report.paper import GREEN_FROM, YELLOW_FROM, share_tone
from diagnostics.report.wording import listed
from diagnostics.weights.summary import SHORT_TAIL

_MOST_NAMED = 3


def overview_section(view: InspectionView, scores: Scores) -> Section:
    notes = list(_notes(view))
    warnings = [note for note in notes if note.tone]
    others = [note for note in notes if not note.tone]
    tables = [_spectra(view), _changes(view), differences_table(view, scores)]
    figure, then = alpha_histograms(view), _next_step(view, scores)
    return opening([_answer(view)], then, figure, warnings, [*tables, *others])


def _answer(view: InspectionView) -> Text:
    """Of the decoder, or else of the first part."""
    summary = view.table("summary").dropna(subset="well_conditioned_pct")
    summary = summary[summary["block"] == "all"]
    if summary.empty:
        return Text("No matrix could be fitted. The section on what was left out says why.", "fair")
    part = "decoder" if "decoder" in set(summary["part"]) else summary["part"].iloc[0]
    shares = summary[summary["part"] == part].set_index("model")["well_conditioned_pct"]
    text = f"The share of well-conditioned matrices (2 ≤ α ≤ 6) {_spanning(shares, _percent)}."
    changes = view.table("concentration")
    changes = changes[(changes["across"] == "matrix") & (changes["part"] == part)]
    if len(changes := changes.dropna(subset="relative_change")):
        pairs = changes["model"] + " against " + changes["reference"]
        sizes = changes["relative_change"].set_axis(pairs)
        text += f" The weights' relative change {_spanning(sizes, number)}."
    return Text(text, "neutral")


def _spanning(values: "pd.Series[float]", shown: Callable[[float], str]) -> str:
    said = [f"{shown(value)} in {name}" for name, value in values.items()]
    if len(said) <= _MOST_NAMED:
        return f"is {listed(said)}"
    return f"ranges from {said[values.argmin()]} to {said[values.argmax()]}"


def _next_step(view: InspectionView, scores: Scores) -> str:
    if view.changes.empty:
        why = " with an ancestor of the model, to see where its weights moved."
        return joined(["Add ", code("--against"), why])
    if not scores.values:
        why = "Weights alone do not say which model is better. Score them with "
        how = [code("shadows evaluate --against"), ", and give its folder here as "]
        return joined([why, *how, code("--scores"), "."])
    return (
        "One run of each model cannot tell the data's effect from a seed's. To test a cause, "
        "run a study with a control."
    )


def _notes(view: InspectionView) -> Iterator[Text]:
    for note in view.inspection.notes:
        against = f" against {view.names[note.reference]}" if note.reference else ""
        yield Text(note.text, "fair" if note.warning else "", f"{view.names[note.model]}{against}:")


def _spectra(view: InspectionView) -> Table:
    summary = view.table("summary")
    share = summary.set_index(["model", "part", "block"])["well_conditioned_pct"].to_dict()
    rows = [
        [
            view.model_cell(row["model"]),
            row["part"],
            Cell(
                count(row["matrices"] - row["not_fitted"]),
                detail=f"{row['not_fitted']} left out" if row["not_fitted"] else "",
            ),
            Cell(_percent(row["well_conditioned_pct"]), share_tone(row["well_conditioned_pct"])),
            _percent(share.get((row["model"], row["part"], "attention"))),
            _percent(share.get((row["model"], row["part"], "mlp"))),
            _percent(row["random_well_conditioned_pct"], 0),
            number(row["median_alpha"]),
            number(row["median_hill_alpha"]),
            count(row["short_tails"]),
            count(row["borderline"]),
        ]
        for row in summary[summary["block"] == "all"].to_dict("records")
    ]
    return Table(
        "spectra",
        "Spectra",
        "A matrix is well conditioned when the exponent α of its eigenvalues' tail lies in [2, 6]. "
        f"The paper colours that share green from {GREEN_FROM:g}% and yellow from "
        f"{YELLOW_FROM:g}%. Attention and MLP give it for each block, and Untrained for random "
        f"matrices of the same shapes. α is fragile: a short tail has under {SHORT_TAIL} "
        "eigenvalues, and a borderline matrix has a fit almost as good on the other side of 2 or "
        "6. Hill's α fits the upper half of every spectrum, and is much steadier.",
        [
            *("Model", "Part", "Matrices", "α in [2, 6]", "Attention", "MLP", "Untrained"),
            *("Median α", "Hill α", "Short tails", "Borderline"),
        ],
        rows,
        words=(0, 1),
    )


def _changes(view: InspectionView) -> Table:
    keys = ["model", "reference", "part"]
    spread = {
        (*(row[key] for key in keys), row["across"]): row
        for row in view.table("concentration").to_dict("records")
    }
    products = view.table("heads").groupby(keys)["ov_relative_change"].median().to_dict()
    references = view.changes["reference"].unique()
    several = len(references) != 1
    rows: list[Row] = []
    for (model, reference, part), changes in view.changes.groupby(keys, sort=False):
        layers, roles, whole = (
            spread.get((model, reference, part, across), {})
            for across in ("layer", "role", "matrix")
        )
        correlation = whole.get("correlation")
        rows.append(
            [
                view.model_cell(str(model)),
                *([str(reference)] if several else []),
                str(part),
                number(whole.get("relative_change")),
                number(whole.get("attention_relative_change")),
                number(whole.get("mlp_relative_change")),
                number(products.get((model, reference, part))),
                ABSENT if pd.isna(correlation) else f"{correlation:.4f}",
                _spread(layers, "layer "),
                _spread(roles, ""),
                _most_changed(changes),
            ]
        )
    return Table(
        "changes",
        "Changes" if several else f"Changes from {references[0]}",
        "Relative change is ‖W − R‖ / ‖R‖ over all paired matrices, then over attention and the "
        "MLP alone. Pearson's r is over the same matrices. W_O·W_V is the median change of the "
        "heads' products, which rotating or reordering heads leaves at 0. The two "
        "spreads say how distributed the adaptation is: the number of layers or roles that would "
        "give the same entropy if they shared the squared relative change equally, and the one "
        "with the largest share.",
        [
            *(["Model", "Against"] if several else ["Model"]),
            *("Part", "Relative change", "Attention", "MLP", "W_O·W_V", "r"),
            *("Spread over layers", "Spread over roles", "Most changed"),
        ],
        rows,
        words=range(3 if several else 2),
    )


def _spread(row: dict[Any, Any], kind: str) -> Cell:
    if pd.isna(row.get("effective_groups")):
        return Cell(ABSENT)
    top = f"{kind}{row['top_group']}: {row['top_share']:.0%}"
    return Cell(f"{row['effective_groups']:.1f} of {row['groups']}", detail=top)


def _most_changed(changes: pd.DataFrame) -> Cell:
    """A matrix of small norm can change far more than the pooled figures suggest."""
    moved = changes[changes["relative_change"] > 0]
    if moved.empty:
        return Cell(ABSENT)
    top = moved.nlargest(1, "relative_change").iloc[0]
    place = [f"{name} {top[name]}" for name in ("layer", "expert") if pd.notna(top[name])]
    return Cell(number(top["relative_change"]), detail=" ".join([*place, top["role"]]))


def _percent(value: float | None, decimals: int = 1) -> str:
    return ABSENT if value is None or pd.isna(value) else f"{value:.{decimals}f}%"
