"""The paper's Table 1 for this study, and the steadier numbers that belong beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from diagnostics.report import paper, statements, wording
from diagnostics.report.marks import joined
from diagnostics.report.numbers import ABSENT
from diagnostics.report.page import Cell, Row, Table, Text
from diagnostics.report.sections.scores import score_cell
from diagnostics.report.view import View, thinned
from diagnostics.runs.metrics import (
    ALPHA,
    HELD_OUT_SCORES,
    HILL_ALPHA,
    MEAN_HILL_ALPHA,
    SHARE,
)

_STEADIER = (ALPHA, HILL_ALPHA, MEAN_HILL_ALPHA)
_ON_ALPHA = "Lower is taken as better only to orient the trend: Ahead means a heavier tail."
_MOST_CHECKPOINTS = 12


def table_one(view: View) -> Table:
    levels = view.levels[view.levels["metric"] == SHARE].set_index(["condition", "step"])
    steps = thinned(sorted(levels.index.unique("step")), _MOST_CHECKPOINTS)
    rows = []
    for condition in view.conditions:
        if condition in levels.index:
            cells = [_share_cell(levels, condition, step) for step in steps]
            rows.append([view.name_cell(condition), *cells, _trend_cell(view, condition)])
    caption = (
        "The percentage of the decoder's fitted matrices with 2 ≤ α ≤ 6, by step: the mean over "
        f"seeds, and their range. Green from {paper.GREEN_FROM:g} and yellow from "
        f"{paper.YELLOW_FROM:g}, as in the paper. Step 0 is before training, and enters no trend."
    )
    if SHARE in view.metrics and not view.metrics[SHARE].primary:
        caption += " The share is no primary metric here, so its trends are exploratory."
    header = ["Condition", *(f"Step {step:,}" for step in steps), "Trend"]
    title = view.title("Table 1: well-conditioned matrices (%)")
    return Table(view.name("table1"), title, caption, header, rows, beside=True)


def papers_table_one() -> Table:
    rows: list[Row] = [
        [
            f"{letter}: {name}",
            *(Cell(f"{share:.1f}", paper.share_tone(share)) for share in shares),
            Cell("", statements.TREND_TONES[trend], badge=trend),
        ]
        for name, (letter, shares, trend) in paper.TABLE_1.items()
    ]
    caption = f"One run of each condition, with {paper.MATRICES} matrices. From {paper.CREDIT}."
    header = ["Condition", *paper.TABLE_1_STEPS, "Trend"]
    return Table("table1_paper", "The paper's own Table 1", caption, header, rows, beside=True)


def companions(view: View) -> list[Table]:
    """α, held-out text, and any primary metric that neither they nor Table 1 have."""
    others = [one for one in view.primary if one.name not in (SHARE, *_STEADIER, *HELD_OUT_SCORES)]
    rules = " ".join(f"{wording.metric_heading(m.name)}: {wording.rule_of(m)}." for m in others)
    return [
        _final_table(view, "final_alpha", "α", _STEADIER, _ON_ALPHA),
        _final_table(view, "final_heldout", "Held-out text", HELD_OUT_SCORES, "Lower is better."),
        _final_table(
            view, "final_primary", "Other primary metrics", [m.name for m in others], rules
        ),
    ]


def _final_table(view: View, name: str, title: str, metrics: Sequence[str], note: str) -> Table:
    """Each condition's last value of some metrics, with its trend."""
    shown = [view.metrics[metric] for metric in metrics if metric in view.metrics]
    rows = [
        [view.name_cell(condition), *(score_cell(view, condition, one.name) for one in shown)]
        for condition in (view.conditions if shown else ())
    ]
    caption = (
        "The difference from the control at the last checkpoint, and the mean over seeds. "
        f"{statements.INTERVAL} {note} Metrics marked * are exploratory."
    )
    headings = [joined([wording.metric_heading(m.name), "*" * (not m.primary)]) for m in shown]
    title = view.title(f"{title} at the last checkpoint")
    return Table(view.name(name), title, caption, ["Condition", *headings], rows)


def unfitted(view: View, spectra: pd.DataFrame) -> Iterator[Text]:
    rows = view.own(spectra)
    if reasons := rows.loc[rows["alpha"].isna(), "reason"].value_counts().to_dict():
        causes = "; ".join(f"{reason}: {amount:,}" for reason, amount in reasons.items())
        text = f"{sum(reasons.values()):,} of {len(rows):,} spectra have no α ({causes})."
        yield Text(f"{text} The shares and medians leave them out.", "fair")


def _share_cell(levels: pd.DataFrame, condition: str, step: int) -> Cell:
    if (condition, step) not in levels.index:
        return Cell(ABSENT)
    value, low, high = (levels[end][condition, step] for end in ("value", "low", "high"))
    spread = f"{low:.0f}–{high:.0f}" if high > low else ""
    return Cell(f"{value:.1f}", paper.share_tone(value) if step else "", spread)


def _trend_cell(view: View, condition: str) -> Cell:
    verdict = view.verdicts.get((condition, SHARE))
    if verdict is None:
        return Cell(ABSENT)
    cell = statements.verdict_cell(verdict, view.metrics[SHARE])
    note = statements.caveat(verdict) if verdict.control or verdict.stopped else "the baseline"
    return replace(cell, text="", detail=note)
