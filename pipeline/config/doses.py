"""A list of shares stands for one condition a share."""

from collections.abc import Mapping
from typing import Any

from shadows_core.errors import InputError


def expand_doses(conditions: Mapping[str, Any]) -> dict[str, Any]:
    """Replace `aligned`, with `share: [0.05, 0.2]`, by `aligned_5pct` and `aligned_20pct`."""
    expanded: dict[str, Any] = {}
    for written_name, condition in conditions.items():
        for name, dose in _doses(str(written_name), condition):
            if name in expanded:
                raise InputError(f'conditions: "{name}" would be there twice. Remove one.')
            expanded[name] = dose
    return expanded


def _doses(name: str, condition: Any) -> list[tuple[str, Any]]:
    # Anything malformed passes through, to be refused by validation with its key.
    data = condition.get("data") if isinstance(condition, Mapping) else None
    if not isinstance(data, list):
        return [(name, condition)]
    swept = [i for i, op in enumerate(data) if isinstance(op, Mapping) and _is_sweep(op)]
    if not swept:
        return [(name, condition)]
    if len(swept) > 1:
        raise InputError(f"conditions.{name}.data has several lists of shares. Keep one.")
    (index,) = swept
    doses = []
    for share in data[index]["share"]:
        percent = f"{100 * share:f}".rstrip("0").rstrip(".")
        dose = {
            **condition,
            "label": f"{condition.get('label') or name} ({percent}%)",
            "data": [*data[:index], {**data[index], "share": share}, *data[index + 1 :]],
        }
        doses.append((f"{name}_{percent.replace('.', '_')}pct", dose))
    return doses


def _is_sweep(operation: Mapping[str, Any]) -> bool:
    shares = operation.get("share")
    return isinstance(shares, list) and {type(s) for s in shares} in ({float}, {int}, {int, float})
