"""The report of a comparison of tables from elsewhere."""

from collections.abc import Sequence

from diagnostics.report.numbers import counted
from diagnostics.report.page import Page, Section, Table, Text
from diagnostics.report.sections.answer import answer
from diagnostics.report.sections.certainty import certainty
from diagnostics.report.sections.meaning import meaning
from diagnostics.report.sections.scores import curves, score_tables
from diagnostics.report.sections.table_one import table_one
from diagnostics.report.view import View


def compare_page(
    view: View, sources: Sequence[Sequence[str]], without_value: Sequence[str]
) -> Page:
    """`sources` has the name and the fingerprint of each table that was read."""
    unaudited = Text(
        "A table cannot show that runs of the same seed share their initial weights, data order "
        "and budget. The comparison takes that on trust.",
        "muted",
        "No audit.",
    )
    findings = [unaudited, *answer(view)]
    if without_value:
        rows = counted(len(without_value), "row")
        findings.append(
            Text(f"{rows}, from {without_value[0]} on.", "fair", "Left out, with no value:")
        )
    caption = "The first 32 digits of each file's SHA-256."
    files = Table("sources", "The tables compared", caption, ["File", "Hash"], sources, (0, 1))
    seeds = counted(view.measurements["seed"].nunique(), "seed")
    sizes = f"{counted(len(view.conditions), 'condition')} × {seeds}"
    return Page(
        f"Conditions against {view.labels[view.baseline]}",
        f"{sizes} · {counted(len(view.metrics), 'metric')}",
        [
            Section("answer", "Findings", findings),
            Section("table1", "Table 1", [table_one(view)]),
            Section("scores", "Measurements", [*score_tables(view), *curves(view)]),
            Section("meaning", "Diagnostics", list(meaning(view))),
            Section("certainty", "Noise and power", list(certainty(view))),
            Section("reproduction", "Reproducing", [files]),
        ],
    )
