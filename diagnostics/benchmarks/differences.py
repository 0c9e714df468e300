"""One model's scores less another's, paired by item, so that how hard an item is drops out."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from diagnostics.benchmarks.evaluation import Scored
from diagnostics.benchmarks.scoring.outcomes import is_per_byte, score_name, weighted_mean
from diagnostics.student import t_interval


@dataclass(frozen=True)
class Difference:
    difference: float
    #: Student's t interval over items; None if they all differ alike, which shows no spread.
    low: float | None
    high: float | None


def paired_differences(ours: Scored, reference: Scored) -> dict[str, Difference]:
    """By metric, of one benchmark. A score that is no mean of its items, as BLEU, has none."""
    own, theirs = dict(_means_of_items(ours)), dict(_means_of_items(reference))
    return {
        metric: _difference(items, theirs[metric])
        for metric, items in own.items()
        if metric in theirs and items.weights == theirs[metric].weights
    }


@dataclass(frozen=True)
class _Items:
    """By id."""

    values: dict[str, float]
    weights: dict[str, float]


def _difference(ours: _Items, theirs: _Items) -> Difference:
    differences = [value - theirs.values[item] for item, value in ours.values.items()]
    mean, stderr = weighted_mean(differences, list(ours.weights.values()))
    if not stderr:
        return Difference(mean, None, None)
    return Difference(mean, *map(float, t_interval(mean, stderr, len(differences) - 1)))


def _means_of_items(scored: Scored) -> Iterator[tuple[str, _Items]]:
    """A harness task may aggregate in any way, so each score is checked against its items."""
    found: dict[str, _Items] = {}
    for record in _records(scored.items):
        for key, value in record.items():
            if isinstance(value, int | float):
                items = found.setdefault(score_name(key, record["form"]), _Items({}, {}))
                items.values[record["id"]] = float(value)
                items.weights[record["id"]] = record.get("bytes", 1) if is_per_byte(key) else 1
    for score in scored.scores:
        if not score.kind and (own := found.get(score.metric)):
            mean = np.average(list(own.values.values()), weights=list(own.weights.values()))
            if len(own.values) == score.items and math.isclose(mean, score.value, abs_tol=1e-12):
                yield score.metric, own


def _records(path: Path) -> Iterator[Mapping[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)
