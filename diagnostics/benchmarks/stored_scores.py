"""The scores that `shadows inspect --scores` names: from `shadows evaluate`, or from lmms-eval."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import pandas as pd

from diagnostics.benchmarks.lmms_eval import TaskScore, import_scores
from diagnostics.benchmarks.result_files import DIRECTIONS
from diagnostics.effects.config import Direction
from diagnostics.runs.csv_files import write_frame
from diagnostics.runs.metrics import default_metric
from shadows_core.errors import InputError
from shadows_core.tables import unguarded

T = TypeVar("T")
_Row: TypeAlias = Mapping[str, str]

_SCORES, _DIFFERENCES = "scores.csv", "differences.csv"


@dataclass(frozen=True)
class ScoreDifference:
    """A model's score less its reference's, paired by item, with its 95% interval."""

    model: str
    reference: str
    benchmark: str
    metric: str
    difference: float
    #: NaN where there is no interval.
    low: float
    high: float
    items: int


@dataclass(frozen=True)
class Scores:
    """Models go by their names in the inspection."""

    values: Sequence[TaskScore] = ()
    differences: Sequence[ScoreDifference] = ()

    def frame(self) -> pd.DataFrame:
        columns = [field.name for field in fields(TaskScore)]
        types: Any = {"value": float, "stderr": float, "items": "Int64", "of_items": "Int64"}
        return pd.DataFrame(map(vars, self.values), columns=columns).astype(types)

    def write(self, path: Path) -> None:
        """With no scores, those of an earlier call go, as they belong to another page."""
        if self.values:
            write_frame(self.frame(), path)
        else:
            path.unlink(missing_ok=True)


def read_scores(arguments: Sequence[str], models: Mapping[str, str]) -> Scores:
    """`models` maps names to folders or Hub names. Scores of other models are passed over."""
    tables = {argument: table for argument in arguments if (table := _own_table(argument))}
    values = import_scores([argument for argument in arguments if argument not in tables], models)
    differences = []
    for table in dict.fromkeys(tables.values()):
        values += _values(table, models)
        differences += _differences(table.with_name(_DIFFERENCES), models)
    seen: dict[tuple[str, str, str], TaskScore] = {}
    for score in values:
        first = seen.setdefault((score.model, score.benchmark, score.metric), score)
        # Two calls of `evaluate` with one reference both hold that model's scores.
        if first is not score and (first.value, first.items) != (score.value, score.items):
            raise InputError(
                f"--scores: {first.file} and {score.file} both score {score.model} on "
                f"{score.benchmark}. Give one of them, or name the benchmarks apart."
            )
    return Scores(list(seen.values()), differences)


def _own_table(argument: str) -> Path | None:
    """The scores.csv that is meant, if `shadows evaluate` wrote this folder or file."""
    path = Path(argument).expanduser()
    table = path if path.suffix == ".csv" else path / _SCORES
    return table if table.is_file() else None


def stated_directions(folder: Path) -> dict[tuple[str, str], Direction]:
    """By benchmark and metric, for the folder that holds a scores.csv of ours."""

    def parse(row: _Row) -> tuple[tuple[str, str], Direction]:
        way: Direction = "higher" if row["direction"] == "higher" else "lower"
        return (row["benchmark"], row["metric"]), way

    return dict(_read(folder / DIRECTIONS, parse)) if (folder / DIRECTIONS).is_file() else {}


def _values(table: Path, models: Mapping[str, str]) -> list[TaskScore]:
    stated = stated_directions(table.parent)

    def parse(row: _Row) -> TaskScore:
        metric = default_metric(row["metric"], typical=0, largest=0)
        known = metric.direction if metric.basis == "known" else None
        way = stated.get((row["benchmark"], row["metric"]), known)
        return TaskScore(
            *(row["model"], row["benchmark"], row["metric"]),
            value=float(row["value"] or "nan"),
            stderr=float(row["stderr"]) if row["stderr"] else None,
            items=int(row["items"]),
            of_items=None,
            higher_is_better=way == "higher" if way else None,
            file=str(table),
        )

    scores = _read(table, parse)
    names = _names({score.model for score in scores}, models)
    if own := [replace(each, model=names[each.model]) for each in scores if each.model in names]:
        return own
    theirs = ", ".join(dict.fromkeys(score.model for score in scores)) or "no model"
    raise InputError(
        f"{table} has the scores of {theirs}, and of none of {', '.join(models)}. "
        "Give `shadows evaluate` the same models, from the same working folder."
    )


def _differences(table: Path, models: Mapping[str, str]) -> list[ScoreDifference]:
    def parse(row: _Row) -> ScoreDifference:
        difference, low, high = (float(row[n] or "nan") for n in ("difference", "low", "high"))
        labels = (row["model"], row["reference"], row["benchmark"], row["metric"])
        return ScoreDifference(*labels, difference, low, high, int(row["items"]))

    found = _read(table, parse) if table.is_file() else []
    names = _names({side for each in found for side in (each.model, each.reference)}, models)
    return [
        replace(each, model=names[each.model], reference=names[each.reference])
        for each in found
        if each.model in names and each.reference in names
    ]


def _names(scored: Iterable[str], models: Mapping[str, str]) -> dict[str, str]:
    """The inspection's name for each folder or Hub name that it has, however a path is spelt."""
    at = {_place(origin): name for name, origin in models.items()}
    return {model: at[place] for model in scored if (place := _place(model)) in at}


def _place(model: str) -> Path:
    path = Path(model).expanduser()
    return path.resolve() if path.exists() else path


def _read(table: Path, parse: Callable[[_Row], T]) -> list[T]:
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = list(filter(None, csv.reader(file))) or [[]]
        if any(len(row) != len(header) for row in rows):
            raise ValueError("its rows differ in length")
        return [parse(dict(zip(header, map(unguarded, row), strict=True))) for row in rows]
    except KeyError as error:
        cause = f"has no column {error}"
    except (OSError, ValueError, csv.Error) as error:
        cause = f"cannot be read ({error})"
    raise InputError(f"{table} {cause}. Give the folder as `shadows evaluate --out` wrote it.")
