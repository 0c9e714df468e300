"""A list in place of an operation's setting stands for one condition a value."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations, product
from typing import Any

from data_interventions.operations import Data, parse_operation
from shadows_core.errors import InputError


def expand_doses(conditions: Mapping[str, Any], group: str, data: Data) -> dict[str, Any]:
    """Replace `aligned`, with `share: [0.05, 0.2]`, by `aligned_5pct` and `aligned_20pct`."""
    expanded: dict[str, Any] = {}
    for written_name, condition in conditions.items():
        for name, dose in _doses(str(written_name), condition, data):
            if name in expanded:
                raise InputError(f'{group}: "{name}" would be there twice. Remove one.')
            expanded[name] = dose
    return expanded


def slug(value: Any) -> str:
    """A value as a part of a condition's name."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", str(value)).strip("_")


def _doses(name: str, condition: Any, data: Data) -> Iterator[tuple[str, Any]]:
    # Anything malformed passes through, to be refused by validation with its key.
    operations = condition.get("data") if isinstance(condition, Mapping) else None
    if not isinstance(operations, list):
        yield name, condition
        return
    swept = [(i, key) for i, operation in enumerate(operations) for key in _swept(operation, data)]
    for values in product(*(operations[index][key] for index, key in swept)):
        own, suffix, words = list(operations), "", list[str]()
        for (index, key), value in zip(swept, values, strict=True):
            own[index] = {**own[index], key: value}
            if key == "share" and isinstance(value, int | float):
                percent = f"{100 * value:f}".rstrip("0").rstrip(".")
                suffix, words = f"{suffix}_{slug(percent)}pct", [*words, f"{percent}%"]
            else:
                suffix, words = f"{suffix}_{key}-{slug(value)}", [*words, f"{key} {value}"]
        label = {"label": f"{condition.get('label') or name} ({', '.join(words)})"} if words else {}
        yield name + suffix, {**condition, **label, "data": own}


def _swept(operation: Any, data: Data) -> tuple[str, ...]:
    """The fewest settings whose lists the operation takes only one item at a time."""
    if not isinstance(operation, Mapping):
        return ()
    lists = [key for key, value in operation.items() if isinstance(value, list) and value]
    shares = ("share",) if "share" in lists else ()
    others = [key for key in lists if key != "share"]
    for count in range(len(others) + 1 if others else 0):
        for keys in combinations(others, count):
            with suppress(InputError):
                firsts = {key: operation[key][0] for key in (*shares, *keys)}
                parse_operation({**operation, **firsts}, "operation", data)
                return (*shares, *keys)
    return shares
