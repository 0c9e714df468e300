"""The rows of a user's table of results, from a file or a DataFrame."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from typing import Any

import pandas as pd

from diagnostics.runs.metrics import is_loss
from shadows_core.errors import InputError, nearest
from shadows_core.locations import Location
from shadows_core.numbers import Mark, decimal_mark, readings
from shadows_core.records import read_records
from shadows_core.tables import unguarded

Source = Location | pd.DataFrame

MOST_ROWS = 1_000_000
_LARGEST_COUNT = 2**53
# Terminal colour codes, and control characters other than white space.
_UNSEEN = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"}


@dataclass(frozen=True)
class Row:
    place: str
    #: By the column's name in lower case.
    cells: Mapping[str, Any]
    mark: Mark | None
    #: The columns of measured values, as they are spelled, by their names in lower case.
    measured: Mapping[str, str]

    def text(self, column: str) -> str:
        value = self.cells.get(column)
        return "" if value is None else cleaned(str(value))

    def is_blank(self, column: str) -> bool:
        return self.text(column).casefold() in _NO_VALUE

    def name(self, column: str) -> str:
        if not (text := self.text(column)):
            raise InputError(f"{self.place}: the {column} is empty. Fill it in on every row.")
        return text

    def number(self, column: str) -> Decimal:
        text = self.name(column)
        found = readings(text.removesuffix("%") if column in self.measured else text)
        # A number from JSON or Parquet has a point, whatever the file's text has.
        mark = self.mark if isinstance(self.cells[column], str) else "."
        if len(set(found.values())) == 1:
            return next(iter(found.values()))
        if not found:
            raise InputError(
                f'{self.place}: the {column} "{text[:40]}" is no finite number. Write it in '
                f"digits{', or leave the cell empty' if column == 'value' else ''}."
            )
        if mark is None:
            raise InputError(
                f'{self.place}: the {column} "{text}" could mean {found["."]} or {found[","]}. '
                "Say which with --decimal . or --decimal ,"
            )
        return found[mark]

    def whole(self, column: str) -> int:
        number = self.number(column)
        if not 0 <= number < _LARGEST_COUNT or number != int(number):
            raise InputError(
                f'{self.place}: the {column} is "{self.text(column)[:40]}". Give a whole number '
                "from 0 to 2^53."
            )
        return int(number)


def source_name(table: Source) -> str:
    return str(table) if isinstance(table, Location) else "the DataFrame"


def read_rows(
    table: Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    decimal: Mark | None = None,
    measured: Sequence[str] = ("value",),
) -> Iterator[Row]:
    """Columns are named in lower case, and found in any.

    The columns that match a glob of `measured` show the decimal mark, and may have a % sign.
    """
    name, delimiter = source_name(table), None
    if isinstance(table, Location):
        records = list(islice(read_records(table, [*required, *optional]), MOST_ROWS + 1))
        placed = [(f"{table} line {record.line}", record.fields) for record in records]
        delimiter = records[0].delimiter if records else None
        headers = list(dict.fromkeys(key for _, fields in placed for key in fields))
    else:
        headers = [str(header) for header in table.columns]
        placed = _of_frame(table.head(MOST_ROWS + 1))
    if len(placed) > MOST_ROWS:
        raise too_large(name, f"{MOST_ROWS:,} rows")
    if not placed:
        raise InputError(
            f"{name} has no rows. It needs the columns {', '.join(required or measured)}."
        )
    cells = [{key.strip().casefold(): v for key, v in fields.items()} for _, fields in placed]
    found = list(dict.fromkeys(key for row in cells for key in row))
    for column in required:
        if column not in found:
            hint = nearest(column, set(found) - set(required))
            raise InputError(
                f'{name} has no column "{column}" (found: {", ".join(found[:20])}).{hint} It needs '
                f"{', '.join(required)}, with one value a row."
            )
    spelled = {h.strip().casefold(): unguarded(h.strip()) for h in headers if matches(h, measured)}
    values = {row[key] for row in cells for key in spelled if isinstance(row.get(key), str)}
    mark = decimal or decimal_mark((v.strip(" %") for v in values), delimiter)
    for (place, _), row in zip(placed, cells, strict=True):
        yield Row(place, row, mark, spelled)


def matches(name: str, globs: Sequence[str]) -> bool:
    name = name.strip().casefold()
    return any(name == glob.casefold() or fnmatchcase(name, glob.casefold()) for glob in globs)


def _of_frame(table: pd.DataFrame) -> list[tuple[str, Any]]:
    """The named levels of the index count as columns, as after a `groupby`."""
    levels = [name for name in table.index.names if name is not None and name not in table]
    table = table.reset_index(levels) if levels else table
    names = [str(name).strip().casefold() for name in table.columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f'the DataFrame has two columns "{twice[0]}". Drop or rename one.')
    # A value that is NaN says more than an empty cell: its run may have diverged.
    cells = table.astype(object).where(table.notna(), None).set_axis(names, axis="columns")
    if "value" in names and (values := table.iloc[:, names.index("value")]).dtype == float:
        cells["value"] = values.to_numpy()
    return [(f"the DataFrame, row {i}", row) for i, row in enumerate(cells.to_dict("records"))]


@lru_cache(maxsize=4096)
def cleaned(text: str) -> str:
    """Names that look the same are the same."""
    return unguarded(" ".join(unicodedata.normalize("NFC", _UNSEEN.sub("", text)).split()))


def too_large(place: str, limit: str) -> InputError:
    return InputError(f"{place}: a comparison takes up to {limit}. Keep fewer, or split it.")


def check_spelling(table: pd.DataFrame, column: str) -> None:
    """`table` also has the `place` of each row."""
    firsts: dict[str, tuple[str, str]] = {}
    for name, place in table.drop_duplicates(column)[[column, "place"]].to_numpy():
        first, where = firsts.setdefault(name.casefold(), (name, place))
        if first != name:
            raise InputError(
                f'{place}: the {column} "{name}" is written "{first}" in {where}. Spell it one '
                "way, or give the two different names."
            )


def check_units(table: pd.DataFrame) -> None:
    """`table` has `metric`, `value`, `place`, and `percent` for a value that had the sign."""
    signed = table["metric"].isin(table.loc[table["percent"], "metric"])
    bare = table[signed & ~table["percent"] & (table["value"].abs() > 1)]
    if len(bare):
        place, metric = bare[["place", "metric"]].iloc[0]
        raise InputError(f"{place}: other values of {metric} have a % sign. Write them all alike.")


def check_losses(metric: str, values: "pd.Series[float]") -> None:
    """A fit would take the 0 or -1 that stands for a failed run as the best loss of all.

    The index is the place of each value.
    """
    is_blank = values.isin([0, -1])
    others = values[~is_blank]
    if is_loss(metric) and is_blank.any() and len(others) and others.min() > others.max() / 10 > 0:
        raise InputError(
            f"{values.index[is_blank][0]}: the {metric} is {values[is_blank].iloc[0]:g}, and no "
            f"other is under {others.min():.3g}. If that run failed, leave the cell empty."
        )
