"""Writing the tables of a proof."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shadows_core.spreadsheet import guarded

Row = dict[str, Any]


def write_table(path: Path, leading: Mapping[str, Any], rows: Sequence[Row]) -> None:
    """`leading` has the columns that name the run, which come first in every row."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, [*leading, *rows[0]], lineterminator="\n")
        writer.writeheader()
        for row in rows:
            cells = {**leading, **row}.items()
            writer.writerow({name: guarded(v) if isinstance(v, str) else v for name, v in cells})
