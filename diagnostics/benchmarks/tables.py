"""Scores as tidy tables, with the per-item results beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.evaluation import Scored
from diagnostics.benchmarks.own_text import OWN_TEXT
from diagnostics.benchmarks.result_files import DIRECTIONS
from diagnostics.benchmarks.scoring.outcomes import FLAGS
from shadows_core.atomic import link_or_copy
from shadows_core.tables import write_csv

_SCORE_COLUMNS = ("metric", "value", "stderr", "items", "chance", *FLAGS)


@dataclass(frozen=True)
class Evaluated:
    """One checkpoint's scores."""

    #: The columns that say which checkpoint it is.
    identity: Mapping[str, str | int]
    #: The name of its folder under `items/`.
    folder: str
    benchmarks: Mapping[str, Scored]


def score_tables(
    checkpoints: Sequence[Evaluated], categories: Mapping[str, str]
) -> dict[str, tuple[list[str], list[dict[str, Any]]]]:
    """The columns and rows of `scores_by_kind` and of `scores`."""
    rows = [
        {**checkpoint.identity, "benchmark": name, "category": categories[name]}
        | {column: getattr(score, column) for column in (*_SCORE_COLUMNS, "kind")}
        for checkpoint in checkpoints
        for name, scored in checkpoint.benchmarks.items()
        for score in scored.scores
    ]
    leading = [*checkpoints[0].identity, "benchmark", "category"]
    return {
        "scores_by_kind": ([*leading, "kind", *_SCORE_COLUMNS], [r for r in rows if r["kind"]]),
        "scores": ([*leading, *_SCORE_COLUMNS], [r for r in rows if not r["kind"]]),
    }


def write_tables(
    out: Path, checkpoints: Sequence[Evaluated], categories: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Write `scores.csv`, the other tables and `items/`; return the rows of the first."""
    for checkpoint in checkpoints:
        for name, scored in checkpoint.benchmarks.items():
            link_or_copy(scored.items, out / "items" / checkpoint.folder / f"{name}.jsonl")
    tables = score_tables(checkpoints, categories)
    for name, (columns, rows) in tables.items():
        write_rows(out / f"{name}.csv", columns, rows)
    (out / DIRECTIONS).unlink(missing_ok=True)  # it belongs to an earlier call's scores
    if stated := {
        (name, score.metric): score.higher_is_better
        for name, scored in checkpoints[0].benchmarks.items()
        for score in scored.scores
        if not score.kind and score.higher_is_better is not None
    }:
        ways = ((*key, "higher" if way else "lower") for key, way in stated.items())
        write_csv(out / DIRECTIONS, ("benchmark", "metric", "direction"), ways)
    return tables["scores"][1]


def own_text_folders(folders: Mapping[str, Path]) -> dict[str, Path]:
    """Of the prepared benchmarks that have one, each under the place that its scores go to."""
    found = {f"{OWN_TEXT}/{name}": folder / OWN_TEXT for name, folder in folders.items()}
    return {place: folder for place, folder in found.items() if folder.is_dir()}


def write_own_text(out: Path, folders: Mapping[str, Path], scored: Mapping[str, Scored]) -> None:
    """The frozen texts, with their scores beside them as `items.jsonl`."""
    for place, folder in folders.items():
        link_or_copy(folder, out / place)
        link_or_copy(scored[place].items, out / place / "items.jsonl")


def write_rows(path: Path, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    write_csv(path, columns, ([row[column] for column in columns] for row in rows))
