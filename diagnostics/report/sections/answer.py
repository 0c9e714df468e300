"""The first screen: what each condition did."""

from collections.abc import Iterator, Mapping

import pandas as pd

from diagnostics.comparison.audit import Audit
from diagnostics.comparison.checks import CHECKS
from diagnostics.report import wording
from diagnostics.report.numbers import counted
from diagnostics.report.page import Block, Bullets, Cell, Table, Text
from diagnostics.report.sections.certainty import verdict_table
from diagnostics.report.view import View

_MOST_LISTED = 6


def audit_banner(audit: Audit) -> Text:
    text = (
        f"All {len(CHECKS)} checks hold for all {counted(len(audit.runs), 'run')}: each differs "
        "from its control only as declared."
    )
    remarks = {
        "kept_run": "Some runs were kept from an earlier version of the code.",
        "declared_overlap": "Some runs trained on test items, by declaration.",
    }
    found = [remark for key, remark in remarks.items() if key in {n.check for n in audit.notes}]
    if audit.notes:
        text = " ".join([text, *found, "See the audit's notes under Reproducing."])
    return Text(text, "fair" if found else "good", "Audit passed.")


def answer(view: View, remarks: Mapping[str, str] | None = None) -> Iterator[Block]:
    """`remarks` has further words for some conditions."""
    if not view.compared:
        yield Text(f"No condition has {view.labels[view.baseline]} as its control.")
        return
    columns = view.primary if len(view.primary) <= wording.MOST_SPELT_OUT else []
    rows = []
    for condition in view.compared:
        own = {metric: view.verdicts.get((condition, metric.name)) for metric in view.primary}
        judged = [(metric, verdict) for metric, verdict in own.items() if verdict]
        sentence = wording.sentence(view.labels[str(view.controls[condition])], judged)
        words = Cell(sentence, detail=(remarks or {}).get(condition, ""))
        effects = [wording.verdict_cell(own[metric], metric) for metric in columns]
        rows.append([view.name_cell(condition), words, *effects])
    headings = [wording.metric_heading(metric.name) for metric in columns]
    rules = "".join(f" {h}: {wording.rule_of(m)}." for h, m in zip(headings, columns, strict=True))
    caption = (
        "The trend, and the condition minus its control at the last checkpoint, paired by seed, "
        "with its 95% interval. A difference counts if it is larger than the tolerance τ and "
        f"significant after Holm's correction.{rules}"
    )
    title = view.title("What each condition did")
    header = ["Condition", "Finding", *headings]
    yield Table(view.name("findings"), title, caption, header, rows, words=(0, 1))
    yield from _warnings(view)
    if not columns:
        yield verdict_table(view, primary=True)


def _warnings(view: View) -> Iterator[Block]:
    if any(verdict.descriptive and verdict.primary for verdict in view.verdicts.values()):
        text = "A result from one seed describes those runs, and cannot tell an effect from noise."
        yield Text(f"{text} Run three seeds or more before concluding.", "fair", "Descriptive.")
    if assumed := [metric.name for metric in view.primary if metric.basis == "assumed"]:
        text = f"Higher is taken as better for {_some(assumed)}. If that is wrong, so is the trend."
        yield Text(f"{text} State the direction and the tolerance.", "fair", "Assumed.")
    if lines := _missing_lines(view):
        yield Text("Each contrast uses what is paired.", "fair", "Measurements are missing.")
        yield Bullets(lines)


def _missing_lines(view: View) -> list[str]:
    """What each condition lacks, in as few words as the pattern allows."""
    lines = []
    missing = view.own(view.whole.missing).drop_duplicates(["lacking", "metric", "seed", "step"])
    for name, rows in missing.groupby("lacking", sort=False):
        has = view.measurements[view.measurements["condition"] == name]
        parts = []
        for column in ("seed", "step", "metric"):
            wholly = ~rows[column].isin(has[column])
            if absent := sorted(rows.loc[wholly, column].unique()):
                parts.append(f"{column}{'s' * (len(absent) > 1)} {_some(list(map(str, absent)))}")
            rows = rows[~wholly]
        parts += _cells(rows)
        lines.append(f"{view.labels[str(name)]} lacks {'; '.join(parts)}.")
    return lines


def _cells(rows: pd.DataFrame) -> list[str]:
    cells = rows.groupby(["seed", "step"])["metric"].agg(list).reset_index().to_numpy().tolist()
    parts = [
        f"{names[0] if len(names) == 1 else counted(len(names), 'metric')} "
        f"of seed {seed} at step {step}"
        for seed, step, names in cells
    ]
    return [_some(parts)] if parts else []


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return wording.listed([*items[:_MOST_LISTED], f"{more} more"] if more > 0 else items)
