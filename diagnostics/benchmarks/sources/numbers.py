"""Numeric answers as a spreadsheet saves them, spelt the way a model writes them."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from shadows_core.errors import InputError

_MARKS = {"point": (".", ","), "comma": (",", ".")}  # of decimals, and of thousands


def plain_numbers(cells: Sequence[str], places: Sequence[str], delimiter: str) -> list[str]:
    """A column of numbers as -1234.5; any other column as it is. `places` serve messages."""
    # Spreadsheets part cells with semicolons where the comma is the decimal mark.
    marks = _MARKS.values() if delimiter == ";" else [_MARKS["point"]]
    readings = [[_plain(cell, *each) for cell in cells] for each in marks]
    complete = [reading for reading in readings if all(reading)]
    if not complete:
        return list(cells)
    for place, cell, one, other in zip(places, cells, complete[0], complete[-1], strict=True):
        if one != other:
            raise InputError(
                f'{place}: the answer "{cell}" can be {one} or {other}. Save the file with commas '
                "between its cells and points in its decimals, or as JSON Lines."
            )
    return complete[0]


def _plain(cell: str, decimal: str, thousands: str) -> str:
    """Empty if the cell is no number."""
    cell = unicodedata.normalize("NFKC", re.sub("[\xa0\u202f]", thousands, cell)).replace("−", "-")
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|0|[1-9]\d*)"
    if not re.fullmatch(rf"-?{whole}(?:[{decimal}]\d+)?(?:[eE][+-]\d\d?)?", cell):
        return ""
    number = f"{Decimal(cell.replace(thousands, '').replace(decimal, '.')):f}"
    return number.rstrip("0").rstrip(".") if "." in number else number
