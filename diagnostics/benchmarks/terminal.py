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
    """One table a model, and below it what a reader of those scores must know."""
    console = Console()
    for model in dict.fromkeys(row["model"] for row in rows):
        own = [row for row in rows if row["model"] == model]
        table = Table(box=None)
        for column in ("benchmark", "metric"):
            table.add_column(column, overflow="fold")
        for column in ("value", "stderr", "chance", "items"):
            table.add_column(column, justify="right")
        for row in own:
            numbers = [
                "" if row[c] is None else f"{row[c]:.4f}" for c in ("value", "stderr", "chance")
            ]
            table.add_row(
                Text(row["benchmark"]), Text(row["metric"]), *numbers, f"{row['items']:,}"
            )
        console.print(Text(f"\n{model}", style="bold"), table)
        for benchmark in dict.fromkeys(row["benchmark"] for row in own):
            for flag, warning in _WARNINGS.items():
                if count := max(row[flag] for row in own if row["benchmark"] == benchmark):
                    console.print(Text(f"{benchmark}: {count:,} items {warning}."), soft_wrap=True)
