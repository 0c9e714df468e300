"""The tables that a comparison consists of, and the way between their rows and dataclasses."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from diagnostics.effects.best_levels import BestLevel
from diagnostics.effects.interactions import DesignRow, Interaction
from diagnostics.effects.noise_floors import NoiseFloor
from diagnostics.effects.ranking import DoseEffect, Rank
from diagnostics.effects.warnings import WarningRow
from diagnostics.statistics.outliers import Outlier
from shadows_core.errors import InputError

T = TypeVar("T")

_TYPES: dict[Any, str] = {int | None: "Int64", float | None: "float", float: "float", bool: "bool"}
#: The tables that results of an earlier release lack, with their rows.
_ADDED = {
    "design": DesignRow,
    "interactions": Interaction,
    "best_levels": BestLevel,
    "noise_floors": NoiseFloor,
    "warnings": WarningRow,
    "outliers": Outlier,
    "ranking": Rank,
    "doses": DoseEffect,
}
_JUDGED = ("contrasts", "verdicts", "interactions", "best_levels", "shadows")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    measurements: pd.DataFrame
    metrics: pd.DataFrame
    contrasts: pd.DataFrame
    verdicts: pd.DataFrame
    power: pd.DataFrame
    noise: pd.DataFrame
    missing: pd.DataFrame
    relations: pd.DataFrame
    separation: pd.DataFrame
    categories: pd.DataFrame
    design: pd.DataFrame
    interactions: pd.DataFrame
    best_levels: pd.DataFrame
    noise_floors: pd.DataFrame
    warnings: pd.DataFrame
    outliers: pd.DataFrame
    ranking: pd.DataFrame
    doses: pd.DataFrame
    #: Every further table by its name, such as `scores` or `audit`. Each is an attribute too.
    others: Mapping[str, pd.DataFrame] = dataclasses.field(default_factory=dict)

    @classmethod
    def names(cls) -> list[str]:
        """Of the tables that every comparison has."""
        return [field.name for field in dataclasses.fields(cls) if field.name != "others"]

    @classmethod
    def from_tables(cls, tables: Mapping[str, pd.DataFrame]) -> "Comparison":
        tables = {name: frame(kind, []) for name, kind in _ADDED.items()} | dict(tables)
        # An earlier release judged by the plain interval.
        for name in _JUDGED:
            if (rows := tables.get(name)) is not None and "verdict_low" not in rows:
                tables[name] = rows.assign(verdict_low=rows["low"], verdict_high=rows["high"])
        names = cls.names()
        if absent := [name for name in names if name not in tables]:
            raise InputError(f"The table {absent[0]}.csv is missing. Run `dvc repro` to make it.")
        own = {name: tables.pop(name) for name in names}
        return cls(**own, others=tables)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {**self.others, **{name: getattr(self, name) for name in self.names()}}

    if not TYPE_CHECKING:  # or a misspelt field would pass for a table

        def __getattr__(self, name: str) -> pd.DataFrame:
            if name not in vars(self).get("others", ()):
                raise AttributeError(f"This comparison has no table {name}.")
            return self.others[name]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(table)} rows" for name, table in self.tables().items())
        return f"Comparison({sizes})"


def frame(kind: Any, rows: Iterable[Any]) -> pd.DataFrame:
    """Dataclasses as a table, whose columns have their types even when it is empty."""
    fields = dataclasses.fields(kind)
    table = pd.DataFrame([vars(row) for row in rows], columns=[field.name for field in fields])
    return table.astype({f.name: _TYPES[f.type] for f in fields if f.type in _TYPES})


def records(table: pd.DataFrame, kind: type[T]) -> list[T]:
    """A table's rows as the dataclass that they were made from."""
    hints: dict[Any, Any] = kind.__annotations__
    return [
        kind(**{str(key): _typed(value, hints[key]) for key, value in row.items()})
        for row in table.to_dict("records")
    ]


def _typed(value: Any, hint: Any) -> Any:
    if hint is float:
        return float(value)
    if pd.isna(value) or value == "":
        return None
    return int(value) if hint in (int, int | None) else value


def headline(comparison: Comparison) -> dict[str, dict[str, dict[str, Any]]]:
    """By condition and primary metric: the last value, its difference and its trend."""
    primary = comparison.verdicts[comparison.verdicts["primary"] & ~comparison.verdicts["further"]]
    rows = comparison.measurements[comparison.measurements["metric"].isin(primary["metric"])]
    last = rows[rows["step"] == rows.groupby(["condition", "metric"])["step"].transform("max")]
    values = last.groupby(["condition", "metric"])["value"].mean()
    numbers: dict[str, dict[str, dict[str, Any]]] = {}
    for verdict in primary.to_dict("records"):
        key = (verdict["condition"], verdict["metric"])
        own: dict[str, Any] = {"value": _short(values[key])} if key in values else {}
        if pd.notna(verdict["difference"]):
            own |= {"difference": _short(verdict["difference"]), "trend": verdict["trend"]}
        if verdict["robust"] != "untested":
            own["robust"] = verdict["robust"]
        if pd.notna(verdict["stopped"]):
            own |= {"stopped": verdict["stopped"], "trend": verdict["trend"]}
        numbers.setdefault(verdict["condition"], {})[verdict["metric"]] = own
    return numbers


def _short(number: float) -> float:
    return float(f"{number:.6g}")
