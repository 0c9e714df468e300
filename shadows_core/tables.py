"""Our CSV files, whose text a spreadsheet shows and does not compute."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shadows_core.atomic import atomic_file

# What a spreadsheet takes for a formula. A signed number, such as "-0.5", is none. Text that looks
# guarded already is guarded again, so that it is read back as it was.
_FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?![0-9.]+(?:[eE][+-]?[0-9]+)?$))")


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a table, with an apostrophe before any text that would be taken for a formula."""
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(guarded, header))
        # With that terminator, csv leaves a carriage return bare, and a reader ends the row there.
        quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        for row in rows:
            cells = [guarded(c) if isinstance(c, str) else c for c in row]
            has_return = any(isinstance(c, str) and "\r" in c for c in cells)
            (quoting if has_return else writer).writerow(cells)


def guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text
