"""A user's long table: `condition, seed, step, metric, value`, perhaps with benchmarks."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pandas as pd

from diagnostics.effects.plan import Divergence, GridCell
from diagnostics.runs.checks.copies import are_telling
from diagnostics.runs.metrics import holds_percentages, is_loss, score_name
from diagnostics.runs.readers.table_rows import (
    MOST_ROWS,
    Row,
    Source,
    check_spelling,
    check_units,
    read_rows,
    source_name,
    too_large,
)
from diagnostics.statistics.pairing import COLUMNS
from shadows_core.errors import InputError, note
from shadows_core.numbers import Mark
from shadows_core.records.totals import TOTAL, is_mean, is_sum

MOST_CONDITIONS, MOST_CELLS, MOST_METRICS = 100, 500, 2_000
_SMALLEST_VALUE, _LARGEST_VALUE = Decimal("1e-280"), Decimal("1e100")
_OPTIONAL = ["benchmark", "category", "stderr"]
_KEY = COLUMNS[:-1]
#: Two runs do not agree by chance in so many different values, even of accuracies.
_TELLING_VALUES = 6


@dataclass(frozen=True, eq=False)
class LongTable:
    #: With factors, a row's condition is its cell of the grid.
    measurements: pd.DataFrame
    #: The place of each row that had no value, and was left out.
    without_value: list[str]
    #: The columns that nothing was read from.
    unused: list[str]
    cells: dict[str, GridCell]
    #: The runs whose values end in NaN.
    diverged: tuple[Divergence, ...]


def read_long_tables(
    paths: Sequence[Source], decimal: Mark | None = None, factors: Sequence[str] = ()
) -> LongTable:
    """Read the tables as one. A score's metric is named `<benchmark>/<metric>`."""
    columns = [name.strip().casefold() for name in factors]
    if taken := [c for c in columns if c in (*COLUMNS, *_OPTIONAL) or columns.count(c) > 1]:
        raise InputError(f'The column "{taken[0]}" is in use. Name another column as a factor.')
    rows, without_value, seen = [], [], dict[str, None]()
    for row in (r for p in paths for r in read_rows(p, [*COLUMNS, *columns], _OPTIONAL, decimal)):
        seen |= dict.fromkeys(row.cells)
        if not row.is_blank("value"):
            rows.append(_measurement(row, columns))
        else:
            without_value.append(row.place)
            if row.text("value").casefold() == "nan":
                with suppress(InputError):  # a row with no value need name no run
                    rows.append(_measurement(row, columns))
        if len(rows) > MOST_ROWS:
            raise too_large(row.place, f"{MOST_ROWS:,} rows")
    whole = pd.DataFrame(rows, columns=[*COLUMNS, *_OPTIONAL, "place", "percent", "levels"])
    whole, first = _without_totals(whole), source_name(paths[0])
    if whole["value"].isna().all():
        raise InputError(f"{first} has no row with a value. Check that it is the right file.")
    table = whole.dropna(subset="value")
    for column, most in (("condition", MOST_CONDITIONS), ("metric", MOST_METRICS)):
        if table[column].nunique() > most:
            raise too_large(first, f"{most:,} {column}s")
        check_spelling(table, column)
    check_spelling(table, "category")
    unused = [name for name in seen if name and name not in (*COLUMNS, *_OPTIONAL, *columns)]
    cells = grid_cells(table, factors) if factors else {}
    if len(cells) > MOST_CELLS:
        raise too_large(first, f"{MOST_CELLS} combinations of condition and levels")
    if cells:
        names = {(cell.base, tuple(cell.levels.values())): name for name, cell in cells.items()}
        keys = zip(whole["condition"], whole["levels"], strict=True)
        whole = whole.assign(condition=[names.get(key, "") for key in keys])
        table = whole.dropna(subset="value")
    _check_unique(table, unused)
    _check_independent(table)
    check_units(table)
    table = _with_categories(table)[[*COLUMNS, *_OPTIONAL]].reset_index(drop=True)
    return LongTable(table, without_value, unused, cells, divergences(whole))


def _measurement(row: Row, factors: Sequence[str]) -> tuple[Any, ...]:
    benchmark = row.text("benchmark")
    metric = score_name(benchmark, row.name("metric").removeprefix(f"{benchmark}/"))
    value = Decimal("nan") if row.is_blank("value") else row.number("value")
    if value.is_finite() and value and not _SMALLEST_VALUE <= abs(value) <= _LARGEST_VALUE:
        limit = "beyond 1e100" if abs(value) > 1 else "under 1e-280"
        raise InputError(f"{row.place}: the value is {limit}. Rescale it, or leave it empty.")
    # A spreadsheet shows 0.5 as 50%, but a metric that is named a percentage holds the 50.
    percent = row.text("value").endswith("%") and not holds_percentages(metric)
    key = (row.name("condition"), row.whole("seed"), row.whole("step"), metric)
    value, stderr = value / 100 if percent else value, math.nan
    if row.text("stderr") and not percent:
        with suppress(InputError):  # harnesses write words where they have none
            stderr = float(row.number("stderr"))
    levels = tuple(map(row.name, factors))
    return (*key, float(value), benchmark, row.text("category"), stderr, row.place, percent, levels)


def _without_totals(table: pd.DataFrame) -> pd.DataFrame:
    """A condition named Total or the like is none if each of its values sums up other rows."""
    names = [name for name in table["condition"].unique() if TOTAL.fullmatch(name)]
    if not names:
        return table
    finite = table.dropna(subset="value")
    others = finite[~finite["condition"].isin(names)]
    for name, rows in finite[finite["condition"].isin(names)].groupby("condition"):
        place = rows["place"].iloc[0]
        if _sums_up(rows, others, is_sum):
            note(f'{place}: the rows of "{name}" are totals of the others, and are not read.')
            table = table[table["condition"] != name]
        elif _sums_up(rows, others, is_mean):
            raise InputError(
                f'{place}: "{name}" could be a condition, or the mean of the other rows. Remove '
                "its rows, or give it another name."
            )
    return table


def _sums_up(
    rows: pd.DataFrame, others: pd.DataFrame, fits: Callable[[Decimal, Sequence[float]], bool]
) -> bool:
    """Over the whole table, or over the rows with the same metric, step and seed."""
    for shared in ([], ["metric"], ["metric", "step"], ["metric", "step", "seed"]):
        groups: dict[tuple[Any, ...], list[float]] = {}
        for *key, value in others[[*shared, "value"]].to_numpy():
            groups.setdefault(tuple(key), []).append(value)
        if all(
            len(values := groups.get(tuple(key), [])) > 1 and fits(Decimal(str(value)), values)
            for *key, value in rows[[*shared, "value"]].to_numpy()
        ):
            return True
    return False


def grid_cells(table: pd.DataFrame, factors: Sequence[str]) -> dict[str, GridCell]:
    """In the order in which the levels first appear. At the first, a condition keeps its name."""
    pairs = table.drop_duplicates(["condition", "levels"])
    ranks = []
    for index, factor in enumerate(factors):
        levels = [own[index] for own in pairs["levels"]]
        check_spelling(pd.DataFrame({"level": levels, "place": pairs["place"]}), "level")
        ranks.append({level: rank for rank, level in enumerate(dict.fromkeys(levels))})
        if len(ranks[-1]) < 2:
            raise InputError(f'The factor "{factor}" is {levels[0]} on every row. Leave it out.')

    def order(levels: Sequence[str]) -> list[int]:
        return [rank[level] for rank, level in zip(ranks, levels, strict=True)]

    cells: dict[str, GridCell] = {}
    for base, own in sorted(pairs[["condition", "levels"]].to_numpy(), key=lambda p: order(p[1])):
        cell = GridCell(base, dict(zip(factors, own, strict=True)))
        name = f"{base} ({cell.setting})" if any(order(own)) else base
        if name in cells:
            raise InputError(f'Two cells of the grid would be named "{name}". Rename a condition.')
        cells[name] = cell
    return cells


def divergences(table: pd.DataFrame) -> tuple[Divergence, ...]:
    """A NaN with no value after it, where other runs have one and the condition has any.

    While a run has another loss that is finite, a NaN loss is a value that was not measured, as
    OLMo logs for a domain that an evaluation did not reach.
    """
    finite, found = table.dropna(subset="value"), table[table["value"].isna()]
    losses = [name for name in table["metric"].unique() if is_loss(name)]
    working = finite[finite["metric"].isin(losses)].groupby(["condition", "seed"])["step"].max()
    found = found.merge(working.rename("works_until").reset_index(), "left")
    found = found[~(found["metric"].isin(losses) & (found["works_until"] >= found["step"]))]
    for shared in (["step", "metric"], ["condition", "metric"]):
        found = found.merge(finite[shared].drop_duplicates())
    run = ["condition", "seed", "metric"]
    found = found.merge(finite.groupby(run)["step"].max().rename("last").reset_index(), "left")
    first = found[~(found["last"] >= found["step"])].groupby(run)["step"].min().reset_index()
    return tuple(Divergence(c, int(s), int(step), m) for c, s, m, step in first.to_numpy())


def _check_unique(table: pd.DataFrame, unused: Sequence[str]) -> None:
    again = table[table.duplicated(_KEY)]
    if len(again):
        first, second = table.merge(again[_KEY].head(1))["place"].head(2)
        cell = ", ".join(f"{column} {again[column].iloc[0]}" for column in _KEY)
        hint = (
            f" If they differ in another column ({', '.join(unused[:8])}), name it with --factor."
        )
        raise InputError(
            f"{second} is a duplicate of {first} ({cell}). Keep one row, or tell them apart by "
            f"their seed, benchmark or metric.{hint if unused else ''}"
        )


def _check_independent(table: pd.DataFrame) -> None:
    """One run that is copied under several seeds would pass for a condition with no noise."""
    losses = [name for name in table["metric"].unique() if is_loss(name)]
    telling = table["metric"].isin(losses) if losses else True
    rows = table[(table["step"] > 0) & telling].sort_values(_KEY)
    firsts: dict[tuple[Any, ...], Any] = {}
    for (name, seed), own in rows.groupby(["condition", "seed"]):
        scores = list(zip(own["metric"], own["value"], strict=True))
        first = firsts.setdefault((name, *own["step"], *scores), seed)
        if first == seed:
            continue
        if are_telling(scores) if losses else own["value"].nunique() >= _TELLING_VALUES:
            raise InputError(
                f"{own['place'].iloc[0]}: seed {seed} of {name} has the very values of seed "
                f"{first}, so they are one run. Keep its rows under one seed."
            )


def _with_categories(table: pd.DataFrame) -> pd.DataFrame:
    """A metric's category holds for all its rows, also those that leave it empty."""
    named = table[table["category"] != ""].drop_duplicates(["metric", "category"])
    if len(twice := named[named.duplicated("metric")]):
        place, metric = twice[["place", "metric"]].iloc[0]
        raise InputError(f"{place}: {metric} is in another category above. Give it one category.")
    categories = dict(zip(named["metric"], named["category"], strict=True))
    return table.assign(category=[categories.get(metric, "") for metric in table["metric"]])
