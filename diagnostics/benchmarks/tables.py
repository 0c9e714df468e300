"""Scores as tidy tables, with the per-item results beside them."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.evaluation import Scored
from diagnostics.benchmarks.scoring.outcomes import FLAGS
from shadows_core.atomic import atomic_file, link_or_copy
from shadows_core.schema import plain
from shadows_core.spreadsheet import guarded

_SCORE_COLUMNS = ("metric", "value", "stderr", "items", "chance", *FLAGS)


@dataclass(frozen=True)
class Evaluated:
    """One checkpoint's scores."""

    #: The columns that say which checkpoint it is.
    identity: Mapping[str, str | int]
    #: The name of its folder under `items/`.
    folder: str
    benchmarks: Mapping[str, Scored]


def write_tables(
    out: Path, checkpoints: Sequence[Evaluated], categories: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Write `scores.csv`, `scores_by_kind.csv` and `items/`; return the rows of the first."""
    rows = []
    for checkpoint in checkpoints:
        for name, scored in checkpoint.benchmarks.items():
            link_or_copy(scored.items, out / "items" / checkpoint.folder / f"{name}.jsonl")
            labels = {**checkpoint.identity, "benchmark": name, "category": categories[name]}
            rows += [labels | plain(score) for score in scored.scores]
    leading = [*checkpoints[0].identity, "benchmark", "category"]
    whole = [row for row in rows if not row["kind"]]
    by_kind = [row for row in rows if row["kind"]]
    write_csv(out / "scores_by_kind.csv", [*leading, "kind", *_SCORE_COLUMNS], by_kind)
    write_csv(out / "scores.csv", [*leading, *_SCORE_COLUMNS], whole)
    return whole


def write_csv(path: Path, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in rows:
            cells = (row[column] for column in columns)
            writer.writerow(guarded(cell) if isinstance(cell, str) else cell for cell in cells)
