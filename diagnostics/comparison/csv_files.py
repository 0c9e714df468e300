"""Our own CSV files, whose text a spreadsheet shows and does not compute."""

from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError
from shadows_core.spreadsheet import guarded, unguarded

# Names are text even where they look like numbers, and empty where they do not apply.
_NAMES = (
    *("condition", "control", "rate_control", "lacking", "metric", "diagnostic", "outcome"),
    *("benchmark", "category", "mean", "tensor", "part", "role", "reason", "domain", "source"),
    *("prompt", "notice", "split"),
)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table, with an apostrophe before any text that would be taken for a formula."""
    header = [guarded(str(name)) for name in table.columns]
    with atomic_file(path) as scratch:
        _with_text(table, guarded).to_csv(scratch, index=False, header=header, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    """Read a table that a stage wrote. Only an empty cell is missing: "NA" is a name."""
    try:
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(_NAMES, "str"),
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Run `dvc repro` to make it.") from None
    table = table.fillna({name: "" for name in _NAMES if name in table})
    return _with_text(table, unguarded)


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    return {path.stem: read_csv(path) for path in sorted(folder.glob("*.csv"))}


def _with_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    table = table.copy()
    for index, kind in enumerate(table.dtypes):
        if kind == "object" or kind == "str":
            column = table.iloc[:, index]
            texts = [value for value in column.unique() if isinstance(value, str)]
            changes = {t: new for t in texts if (new := change(t)) != t}
            if changes:
                table.isetitem(index, column.replace(changes).to_numpy())
    return table
