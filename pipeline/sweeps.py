"""The search of `shadows tune`, the evidence that it stores, and which of that still holds."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.schema import parse, plain
from shadows_core.tables import write_csv
from train.config import TrainingConfig

if TYPE_CHECKING:
    from pipeline.config.study import Study

#: A best value is not trusted once one of these has changed.
_DECISIVE = ("steps", "batch_size", "sequence_length", "optimizer")
_STEP = 2
_FINALISTS = 3
#: These are near 1, where it is their distance from 1 that matters.
_MOMENTA = ("beta1", "beta2", "muon_momentum")
#: Where a search begins for a key that is 0.
_SCALES = {"warmup_fraction": 0.05}

#: A value for each key of a search.
Point = tuple[Any, ...]


@dataclass(frozen=True)
class Trial:
    point: Point
    seed: int
    #: Held-out bits per byte; infinite for a run that diverged.
    score: float
    round: int
    #: Its seed had no part in the search.
    is_fresh: bool = False


@dataclass(frozen=True)
class Search:
    """A walk over a grid of training settings, in steps of a factor of two."""

    training: TrainingConfig
    keys: tuple[str, ...]

    def settings(self, point: Point) -> dict[str, Any]:
        return dict(zip(self.keys, point, strict=True))

    def first_points(self, given: Sequence[Any]) -> list[Point]:
        """Every combination of the present values and their neighbours.

        Values that are `given` are those of the first key.
        """
        axes = [self._around(key) for key in self.keys[bool(given) :]]
        if given:
            axes.insert(0, list(dict.fromkeys(self._typed(self.keys[0], v) for v in given)))
        return list(product(*axes))

    def further_points(self, scores: Mapping[Point, float]) -> list[Point]:
        """One step further along each key of which a finalist is the best, and the first or last.

        One seed cannot tell the finalists apart, so the search goes on from each.
        """
        found = []
        for best, (axis, key) in product(finalists(scores), enumerate(self.keys)):
            before, after = best[:axis], best[axis + 1 :]
            line = {p[axis]: s for p, s in scores.items() if p == (*before, p[axis], *after)}
            if scores[best] == min(line.values()):
                found += [(*before, value, *after) for value in self._beyond(key, line)]
        return list(dict.fromkeys(found))

    def _beyond(self, key: str, scores: Mapping[Any, float]) -> list[Any]:
        if not all(map(is_number, scores)):
            return []
        lowest, highest, best = min(scores), max(scores), min(scores.values())
        if best == math.inf:  # all diverged
            return self._neighbours(key, *((highest, [1]) if key in _SCALES else (lowest, [-1])))
        if list(scores.values()).count(best) > 1:  # it has stopped mattering, as a loose clip does
            return []
        ends = [(end, way) for end, way in ((lowest, -1), (highest, 1)) if scores[end] == best]
        return [value for end, way in ends for value in self._neighbours(key, end, [way])]

    def _around(self, key: str) -> list[Any]:
        present = getattr(self.training, key) or _SCALES.get(key)
        if not is_number(present):
            raise InputError(
                f"training.{key} is {getattr(self.training, key)}, which gives no scale. "
                "Give --values."
            )
        return sorted([present, *self._neighbours(key, present, [-1, 1])])

    def _neighbours(self, key: str, value: Any, ways: list[int]) -> list[Any]:
        """Those that are allowed, of the values one step below and above."""
        found = []
        for way in ways:
            beside = 1 - (1 - value) / _STEP**way if key in _MOMENTA else value * _STEP**way
            with suppress(InputError):
                found.append(self._typed(key, float(f"{beside:.6g}")))
        return [other for other in found if other != value]

    def _typed(self, key: str, value: Any) -> Any:
        return getattr(parse(TrainingConfig, plain(self.training) | {key: value}, "training"), key)


def finalists(scores: Mapping[Point, float]) -> list[Point]:
    """The best few, of which none diverged unless all did."""
    ranked = sorted(scores, key=scores.__getitem__)
    return [point for point in ranked[:_FINALISTS] if scores[point] < math.inf] or ranked[:1]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def scores_by_point(trials: Iterable[Trial]) -> dict[Point, list[float]]:
    scores: dict[Point, list[float]] = {}
    for trial in trials:
        scores.setdefault(trial.point, []).append(trial.score)
    return scores


def bad_seed(scores: Sequence[float]) -> float:
    """The loss of an unlucky seed: two deviations above the mean.

    The seeds that a study needs go with the square of that deviation, so a setting that is a
    little worse and far steadier is the better one.
    """
    if math.inf in scores or len(scores) < 2:
        return max(scores)
    return fmean(scores) + 2 * stdev(scores)


def write_sweep(
    study: "Study", search: Search, metric: str, trials: Sequence[Trial], best: Point | None
) -> None:
    """A file for each key, with a column for each of the others."""
    for axis, key in enumerate(search.keys):
        (study.layout.sweeps / f"training.{key}.csv").unlink(missing_ok=True)
        others = [n for n in range(len(search.keys)) if n != axis]
        header = ("value", "seed", "score", "chosen", "diverged", "round", "metric", "baseline")
        rows = (
            (
                *(t.point[axis], t.seed, None if failed else t.score, t.point == best, failed),
                *(t.round, metric, _baseline(study, key), t.is_fresh),
                *(t.point[n] for n in others),
            )
            for t in trials
            for failed in [math.isinf(t.score)]
        )
        columns = (*header, "fresh_seed", *(search.keys[n] for n in others))
        write_csv(study.layout.sweeps / f"{key}.csv", columns, rows)


def tuned_values(study: "Study") -> dict[str, Any]:
    """The training keys whose present values a sweep chose, for this model, budget and source."""
    tuned = {}
    for path in sorted(study.layout.sweeps.glob("*.csv")):
        key = path.stem.removeprefix("training.")
        value = getattr(study.training, key, None)
        wanted = ("" if value is None else str(value), "True", _baseline(study, key))
        with path.open(newline="", encoding="utf-8", errors="replace") as file:
            rows = list(csv.DictReader(file))
        if any(
            (row.get("value"), row.get("chosen"), row.get("baseline")) == wanted for row in rows
        ):
            tuned[key] = value
    return tuned


def _baseline(study: "Study", key: str) -> str:
    decisive = {name: getattr(study.training, name, None) for name in _DECISIVE if name != key}
    target = [study.target] if study.target.tokens else []
    return fingerprint([study.model, decisive, study.source.text_only(), *target])
