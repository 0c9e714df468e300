"""The values in a record: a field by its name, and a list that was saved into one cell."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

#: Python's parser takes some hundred times a cell's size in memory.
_LONGEST_CELL = 1_000_000
_QUOTED = "|".join(rf"{quote}(?:[^{quote}\\]|\\.)*+{quote}" for quote in "'\"")
_TOKEN = re.compile(rf"{_QUOTED}|array\(|,\s*dtype=[^)]*|[\w.+-]+|\S")


def look_up(fields: Mapping[str, Any], name: str) -> Any:
    """The value of a field in any letter case; `a.b` reaches into an object. Else `KeyError`."""
    if name in fields:
        return fields[name]
    wanted = name.casefold()
    for key, value in fields.items():
        found = key.strip().casefold()
        if found == wanted:
            return value
        if isinstance(value, Mapping) and wanted.startswith(f"{found}."):
            return look_up(value, name[len(found) + 1 :])
    raise KeyError(name)


def has_field(fields: Mapping[str, Any], name: str) -> bool:
    try:
        look_up(fields, name)
    except KeyError:
        return False
    return True


def field_value(fields: Mapping[str, Any], name: str) -> Any:
    """None where the field is absent, null, blank, or NaN, as pandas writes a missing value."""
    try:
        value = look_up(fields, name)
    except KeyError:
        return None
    is_missing = not value.strip() if isinstance(value, str) else value != value
    return None if is_missing else value


def parse_cell(cell: str) -> Any:
    """What JSON, Python or NumPy wrote, as pandas and `datasets` save it; else None."""
    if not cell.lstrip().startswith(("[", "{")):
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        if len(cell) > _LONGEST_CELL:
            return None
    tokens = [""]
    for token in _TOKEN.findall(cell):
        if token == "...":  # NumPy left the middle out
            return None
        if not (token.startswith(",") and len(token) > 1):
            # NumPy writes no commas, and Python would join such strings into one.
            if tokens[-1] not in "[{(,:" and token not in "]}),:":
                tokens.append(",")
            tokens.append("(" if token == "array(" else token)
    try:
        value = ast.literal_eval("".join(tokens))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list | dict) else None
