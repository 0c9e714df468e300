"""What the result files of lm-evaluation-harness and of its descendants have in common."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from shadows_core.errors import InputError

#: Beside our own scores: the better direction of each metric whose harness task states it.
DIRECTIONS = "directions.csv"

_LARGEST_BYTES = 200_000_000
#: A metric's name, and that of the filter which the responses went through.
Metric = tuple[str, str]


def metric_name(metric: Metric, among: Iterable[Metric]) -> str:
    """The filter is named only where a task has several: `exact_match_strict_match`."""
    if len({each for _, each in among}) == 1:
        return metric[0]
    return re.sub(r"[^\w@]+", "_", "_".join(metric))


def read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise ValueError(f"it has over {_LARGEST_BYTES:,} bytes")
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is no JSON that can be read ({error}). Give the file as its tool wrote it."
        ) from None


def item_counts(content: Mapping[str, Any], name: str) -> tuple[int, int] | tuple[None, None]:
    """The items that were scored, and all. Only tasks state them, so a group's are added up."""
    skipped = number(at(content, "config").get("offset")) or 0
    scored = whole = 0
    for task in _tasks_of(name, at(content, "group_subtasks")):
        stated = at(at(content, "n-samples"), task)
        limit, size = number(stated.get("effective")), number(stated.get("original"))
        if limit is None or size is None:
            return None, None
        scored, whole = scored + int(max(0, min(limit, size - skipped))), whole + int(size)
    return scored, whole


def _tasks_of(name: str, groups: Mapping[str, Any]) -> set[str]:
    members = groups.get(name)
    if not (members and isinstance(members, list)):
        return {name}
    inner = {key: value for key, value in groups.items() if key != name}  # so that a cycle ends
    return {task for member in members for task in _tasks_of(str(member), inner)}


def at(mapping: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return value if isinstance(value := mapping.get(key), dict) else {}


def number(value: Any) -> float | None:
    """What is missing is "N/A", null or an empty list; a NumPy float may have become text."""
    try:
        found = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None
