"""A user's table of a ladder: `condition, seed, params, tokens, metric, value`."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from diagnostics.runs.metrics import holds_percentages, score_name
from diagnostics.runs.readers.table_rows import (
    Row,
    Source,
    check_losses,
    check_spelling,
    check_units,
    read_rows,
    source_name,
)
from shadows_core.errors import InputError
from shadows_core.numbers import Mark

COLUMNS = ["condition", "seed", "params", "tokens", "metric", "value"]
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_COUNT = re.compile(r"(.*?)\s*([kmbgt]?)", re.IGNORECASE | re.DOTALL)
_LARGEST_COUNT, _LARGEST_VALUE = 1e18, 1e100


def read_ladder(
    sources: Sequence[Source], decimal: Mark | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """The tables as one, and a note on the rows that had no value."""
    rows, blank = [], []
    for row in (r for one in sources for r in read_rows(one, COLUMNS, ["benchmark"], decimal)):
        if row.is_blank("value"):
            blank.append(row.place)
        else:
            rows.append(_measurement(row))
    if not rows:
        raise InputError(
            f"{source_name(sources[0])} has no row with a value. Check that it is the right file."
        )
    table = pd.DataFrame(rows, columns=[*COLUMNS, "place", "percent"])
    for column in ("condition", "metric"):
        check_spelling(table, column)
    check_units(table)
    for metric, own in table.groupby("metric"):
        check_losses(str(metric), own.set_index("place")["value"])
    if len(again := table[table.duplicated(COLUMNS[:-1])]):
        first, second = table.merge(again[COLUMNS[:-1]].head(1))["place"].head(2)
        raise InputError(
            f"{second} has the condition, seed, params, tokens and metric of {first}. Keep one "
            "row, or tell them apart by their condition or seed."
        )
    notes = [
        f"Rows with no value are left out: {len(blank)}, from {place} on." for place in blank[:1]
    ]
    return table[COLUMNS], notes


def count_of(text: str | float, flag: str) -> float:
    """A count of parameters or tokens that was typed, such as 7e9 or 7B."""
    return count_in(Row(flag, {"count": str(text)}, ".", {}), "count")


def count_in(row: Row, column: str) -> float:
    text = row.name(column)
    digits, suffix = match.groups() if (match := _COUNT.fullmatch(text)) else (text, "")
    bare = replace(row, cells={column: digits}) if suffix and digits[-1:].isdigit() else row
    count = float(bare.number(column) * _SUFFIXES[suffix.lower()])
    if not 1 <= count <= _LARGEST_COUNT:
        raise InputError(
            f'{row.place}: the {column} is "{text[:40]}". Give the whole count, from 1 to 1e18, '
            "such as 150000000, 1.5e8 or 150M."
        )
    return count


def _measurement(row: Row) -> tuple[Any, ...]:
    benchmark = row.text("benchmark")
    metric = score_name(benchmark, row.name("metric").removeprefix(f"{benchmark}/"))
    percent = row.text("value").endswith("%") and not holds_percentages(metric)
    value = float(row.number("value") / (100 if percent else 1))
    if not math.fabs(value) <= _LARGEST_VALUE:
        raise InputError(f"{row.place}: the value is beyond 1e100. Rescale it, or leave it empty.")
    run = row.name("condition"), row.whole("seed"), count_in(row, "params"), count_in(row, "tokens")
    return *run, metric, value, row.place, percent
