"""Scores for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

_WARNINGS = {
    "truncated": "did not fit the model's context",
    "straddled": "have a token that spans prompt and answer, and were scored from that token on",
    "unfinished": "have an answer that was cut off at max_new_tokens",
}


def print_scores(rows: Sequence[Mapping[str, Any]]) -> None:
    """One table a model, below it what a reader of those scores must know, and any differences."""
    console = Console()
    for model in dict.fromkeys(row["model"] for row in rows):
        own = [row for row in rows if row["model"] == model]
        console.print(Text(f"\n{model}", style="bold"), _table(own, "value", "stderr", "chance"))
        for benchmark in dict.fromkeys(row["benchmark"] for row in own):
            for flag, warning in _WARNINGS.items():
                if count := max(row[flag] for row in own if row["benchmark"] == benchmark):
                    console.print(Text(f"{benchmark}: {count:,} items {warning}."), soft_wrap=True)
        if paired := [row for row in own if "difference" in row]:
            title = f"\nLess {paired[0]['reference']}, item by item, with 95% intervals"
            console.print(Text(title, style="bold"), _table(paired, "difference", "low", "high"))


def _table(rows: Sequence[Mapping[str, Any]], *numbers: str) -> Table:
    table = Table(box=None)
    for column in ("benchmark", "metric"):
        table.add_column(column, overflow="fold")
    for column in (*numbers, "items"):
        table.add_column(column, justify="right")
    for row in rows:
        cells = ["" if row[column] is None else f"{row[column]:.4f}" for column in numbers]
        table.add_row(Text(row["benchmark"]), Text(row["metric"]), *cells, f"{row['items']:,}")
    return table
