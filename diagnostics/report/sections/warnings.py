"""What could make a finding mislead: a weak baseline, a confound, or a fault in the runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from diagnostics.report.marks import code, joined
from diagnostics.report.numbers import number
from diagnostics.report.page import Text, Tone
from diagnostics.report.view import View
from diagnostics.report.wording import listed
from diagnostics.runs.audit import Audit

#: About 20 is compute-optimal (Hoffmann et al., arXiv 2203.15556); this is a quarter of that.
FEW_TOKENS_A_PARAMETER = 5
_MOST_OF_A_KIND = 4
_OTHER: tuple[str, Tone] = ("Warning.", "fair")
_LEADS: dict[str, tuple[str, Tone]] = {
    "diverged": ("Diverged.", "bad"),
    "ended_early": ("Ended early.", "fair"),
    "steps": ("Not compared at the end.", "fair"),
    "units": ("Warning: units.", "bad"),
    "stalled": ("Stalled.", "bad"),
    "outlying": ("Outlying run.", "fair"),
    "design": ("The design changed.", "fair"),
    "meaning": ("Not known.", "fair"),
}


def run_warnings(view: View) -> Iterator[Text]:
    """Those of the whole comparison that the view is part of."""
    for kind, rows in view.whole.warnings.groupby("kind", sort=False):
        lead, tone = _LEADS.get(str(kind), _OTHER)
        said: set[str] = set()
        for name, text in rows[["condition", "message"]][:_MOST_OF_A_KIND].to_numpy():
            # Advice on what a metric means has the exact names, which the flags take.
            text = text if kind == "meaning" else view.in_words(text, name)
            first, *others = re.split(r"(?<=\.) ", text)
            yield Text(" ".join([first, *(one for one in others if one not in said)]), tone, lead)
            said.update(others)
        if (more := len(rows) - _MOST_OF_A_KIND) > 0:
            yield Text(f"warnings.csv has {more} more of this kind.", tone)


def baseline_warnings(
    views: Sequence[View], audit: Audit, tuned: Mapping[str, Any] | None, *, pretrained: bool
) -> Iterator[Text]:
    """Of the first baseline, in each cell of a grid. `tuned` is None where that is not known."""
    faults = []
    if tuned is not None and "learning_rate" not in tuned:
        faults.append(joined(["Its learning rate is untuned: run ", code("shadows tune"), "."]))
    first = views[0].base(views[0].baseline)
    labels = {v.baseline: v.labels[v.baseline] for v in views if v.base(v.baseline) == first}
    ratios = {
        labels[run.condition]: run.tokens / run.parameters
        for run in audit.runs
        if run.condition in labels and run.parameters and not run.diverged_at and not pretrained
    }
    if few := {name: ratio for name, ratio in ratios.items() if ratio < FEW_TOKENS_A_PARAMETER}:
        where = f" in {listed(list(few))}" if len(few) < len(ratios) else ""
        faults.append(
            f"It has few tokens a parameter{where}: {number(min(few.values()), 2)}, where about 20 "
            "is compute-optimal."
        )
    if faults:
        risk = "An effect on a poorly trained model can vanish or change sign on a better one."
        yield Text(joined([*faults, risk], " "), "fair", "The baseline may be weak.")


def confounds(tables: Mapping[str, pd.DataFrame]) -> dict[str, list[str]]:
    """By condition, each large shift that it did not declare, as its first seed has it."""
    found: dict[str, dict[tuple[Any, ...], str]] = {}
    for row in tables.get("confounds", pd.DataFrame()).to_dict("records"):
        if isinstance(row["message"], str) and row["message"]:
            shift = tuple(str(row.get(key)) for key in ("control", "property", "benchmark"))
            found.setdefault(row["condition"], {}).setdefault(shift, row["message"])
    return {condition: list(own.values()) for condition, own in found.items()}
