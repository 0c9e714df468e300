"""Our own CSV files, whose text a spreadsheet shows and does not compute."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from shadows_core.errors import InputError
from shadows_core.tables import unguarded, write_csv

# Names are text even where they look like numbers, and empty where they do not apply.
_NAMES = (
    *("condition", "control", "rate_control", "lacking", "metric", "diagnostic", "outcome"),
    *("benchmark", "category", "mean", "tensor", "part", "role", "reason", "domain", "source"),
    *("prompt", "notice", "split", "kind", "base", "factor", "level", "reference"),
    *("control_level", "chosen_by", "depends_on", "message", "item", "run", "detail"),
    *("slice", "id", "text", "query"),
)


def write_frame(table: pd.DataFrame, path: Path) -> None:
    cells = table.astype(object).where(table.notna(), None)
    write_csv(path, map(str, table.columns), cells.itertuples(index=False, name=None))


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
    return _unguarded(table)


def as_stored(table: pd.DataFrame) -> pd.DataFrame:
    """With the types and the empty cells of a table that a stage wrote."""
    with TemporaryDirectory() as folder:
        write_frame(table, path := Path(folder) / "table.csv")
        return read_csv(path)


def write_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    for name, table in tables.items():
        write_frame(table, folder / f"{name}.csv")


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    return {path.stem: read_csv(path) for path in sorted(folder.glob("*.csv"))}


def _unguarded(table: pd.DataFrame) -> pd.DataFrame:
    table = table.copy()
    for index, kind in enumerate(table.dtypes):
        if kind == "object" or kind == "str":
            column = table.iloc[:, index]
            texts = [value for value in column.unique() if isinstance(value, str)]
            changes = {t: new for t in texts if (new := unguarded(t)) != t}
            if changes:
                table.isetitem(index, column.replace(changes).to_numpy())
    return table
