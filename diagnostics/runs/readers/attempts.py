"""One run's curves from the attempts that logged them, without the steps that were abandoned.

A job that is killed or rolled back resumes from a checkpoint, and logs some steps again. From
there on, all that earlier attempts logged is of weights that no longer exist.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from diagnostics.runs.metrics import default_metric, is_loss, measured_on
from shadows_core.errors import InputError, first_few

#: A metric's value by step.
Curve: TypeAlias = dict[int, float]

_BOOKKEEPING = re.compile(
    r"(?<![a-z])(runtime|timing|times?|seconds?|throughput|tps|mfu|t?flops?|flos|memory|system|"
    r"epoch|lr|learning[-_ ]rate|grad[-_ ]norm|batch[-_ ]size|loss[-_ ]scale|world[-_ ]size|"
    r"optim|padding_fraction|hp_metric|^tokens|^samples|"
    r"(num|n|total|consumed)[_ ]\w*(tokens|samples))(?![a-z])",
    re.IGNORECASE,
)
#: A job that starts afresh has its first loss again, to within this share.
_FALLEN = 0.02


class Point(NamedTuple):
    step: int
    metric: str
    value: float
    time: float | None = None


@dataclass
class LoggedAttempt:
    """What was logged while the steps went forward."""

    #: What messages call it.
    source: str
    #: Attempts with the same one wrote to the same file, or to the same run of TensorBoard.
    destination: str
    #: It is a run of W&B with a name of its own.
    is_named: bool = False
    #: The step from which its writer declares the earlier attempts void.
    purges_from: int | None = None
    began: float | None = None
    ended: float | None = None
    curves: dict[str, Curve] = field(default_factory=dict)

    @property
    def span(self) -> tuple[int, int]:
        curves = [own for name, own in self.curves.items() if _is_training_loss(name)]
        curves = curves or list(self.curves.values())
        return min(map(min, curves), default=0), max(map(max, curves), default=0)

    @property
    def trains(self) -> bool:
        return any(map(_is_training_loss, self.curves))


def is_bookkeeping(metric: str) -> bool:
    """Whether it describes the training's course or speed, and not the model."""
    if not _BOOKKEEPING.search(metric):
        return False
    return not (measured_on(metric) == "held-out" and default_metric(metric, 0, 0).direction)


def split_attempts(
    blank: LoggedAttempt, points: Iterable[Point], notes: list[str]
) -> Iterator[LoggedAttempt]:
    """`points` are in the order of writing. Where a curve goes back, another attempt begins."""
    attempt, repeated = replace(blank, curves={}), []
    for step, metric, value, time in points:
        curve = attempt.curves.get(metric, {})
        if step < next(reversed(curve), step):
            yield attempt
            attempt, curve = replace(blank, curves={}, purges_from=None), {}
        if step in curve and math.isnan(value):  # as pandas fills the other rows of a step
            continue
        if not math.isnan(old := curve.get(step, math.nan)) and old != value:
            repeated += [metric] * (not is_bookkeeping(metric))
        curve[step] = value
        attempt.curves[metric] = curve
        attempt.began, attempt.ended = time if attempt.began is None else attempt.began, time
    if repeated:
        names = first_few(repeated, 3)
        notes.append(f"{blank.source} logs {names} twice at a step. The later values were taken.")
    yield attempt


def join_attempts(attempts: Sequence[LoggedAttempt], notes: list[str]) -> dict[str, Curve]:
    """By metric. Those of one source are given in the order of writing."""
    curves: dict[str, Curve] = defaultdict(dict)
    ordered = _in_order([one for one in attempts if one.curves or one.purges_from is not None])
    for at, attempt in enumerate(ordered):
        # An evaluator that writes other metrics beside the trainer is no earlier attempt of it.
        earlier = [one for one in ordered[:at] if one.curves.keys() & attempt.curves.keys()]
        restart = attempt.purges_from
        if restart is None:
            restart = _restart(attempt, earlier, curves)
        else:
            earlier += [one for one in ordered[:at] if one.destination == attempt.destination]
        if restart is not None:
            # An evaluator that had ended by then scored the weights that are now abandoned.
            if attempt.began and (attempt.trains or attempt.purges_from is not None):
                earlier += [one for one in ordered[:at] if 0 < (one.ended or 0) < attempt.began]
            names = {name for one in earlier for name in one.curves}
            if abandoned := [(name, s) for name in names for s in curves[name] if s >= restart]:
                notes.append(
                    f"{attempt.source} resumes at step {restart:,}. What earlier attempts logged "
                    f"from there to step {max(step for _, step in abandoned):,} is left out."
                )
            for name, step in abandoned:
                del curves[name][step]
        if again := [name for name, own in attempt.curves.items() if _differ(own, curves[name])]:
            names_again = first_few(again, 3)
            notes.append(f"{attempt.source} logs {names_again} again. Its values were taken.")
        for name, own in attempt.curves.items():
            curves[name] |= own
    return {name: dict(sorted(curve.items())) for name, curve in curves.items() if curve}


def _in_order(attempts: Sequence[LoggedAttempt]) -> list[LoggedAttempt]:
    """By time. Sources that state none go by their steps, and `_restart` checks that order."""
    untimed = {name for one in attempts if one.began is None for name in one.curves}
    starts: dict[str, tuple[int, int]] = {}
    by_time, by_step = list[LoggedAttempt](), list[LoggedAttempt]()
    for one in attempts:
        starts.setdefault(one.source, one.span)
        is_timed = one.began is not None and untimed.isdisjoint(one.curves)
        (by_time if is_timed else by_step).append(one if is_timed else replace(one, began=None))
    by_time.sort(key=lambda one: one.began or 0)
    return [*by_time, *sorted(by_step, key=lambda one: (starts[one.source], one.source))]


def _restart(
    attempt: LoggedAttempt, earlier: Sequence[LoggedAttempt], curves: dict[str, Curve]
) -> int | None:
    """The step from which it does again what `curves` hold, if it does."""
    shared = [name for name in attempt.curves if curves[name] and not is_bookkeeping(name)]
    training = list(filter(_is_training_loss, shared))
    is_later = attempt.began and all(attempt.began > (one.ended or 0) for one in earlier)
    redone = []
    for name in training or shared:
        new, old = attempt.curves[name], curves[name]
        # Checkpoints may be evaluated in any order, but training passes each step once.
        is_between = new.keys().isdisjoint(old) and min(new) < max(old) and min(old) < max(new)
        # A deterministic trainer logs the same values again, up to where it was changed.
        is_replay = is_later and training and min(old) < min(new) <= max(old)
        if _differ(new, old) or is_replay or (is_between and (training or attempt.is_named)):
            redone.append((min(new), name))
    if not redone:
        return None
    step, name = min(redone)
    new, old = attempt.curves[name], curves[name]
    *before, last = (one for one in earlier if name in one.curves)
    is_ordered = attempt.began is not None or attempt.source == last.source
    if is_ordered and not attempt.trains and any(one.trains for one in earlier):
        return None  # a checkpoint was evaluated again
    clash = f"{last.source} and {attempt.source} both log {name} from step {step:,} on"
    if attempt.source == last.source:
        clash = f"{last.source} logs {name} twice from step {step:,} on"
    is_first = step <= min(old) or (step < _second(old) and new.keys().isdisjoint(old))
    if is_first:  # only a job that died before its first checkpoint starts afresh
        is_after = is_ordered and (attempt.began or 0) >= (last.ended or 0)
        if not (is_after and attempt.destination == last.destination and max(new) > max(old)):
            raise InputError(
                f"{clash}, with other values, so they are not one run. Give `logs` one run's "
                "files and rows only, or name its runs of a W&B export with `log_run`."
            )
        first, end = old[min(old)], old[max(old)]
        if is_loss(name) and new[step] < min((first + end) / 2, first - _FALLEN * abs(first)):
            raise InputError(
                f"{clash}, but the later loss goes on from the earlier, so its steps are counted "
                "anew after a resume or an epoch. Give a table with a column `global_step`."
            )
    elif not is_ordered:
        interval = min((b - a for a, b in pairwise(new)), default=0)
        if any(step - interval <= max(one.curves[name]) for one in before):
            raise InputError(
                f"{clash}, with other values, and nothing says which attempt came later. Leave "
                "the abandoned one out of `logs` or `log_run`, or give logs with a `_timestamp`."
            )
    return step


def _is_training_loss(metric: str) -> bool:
    return is_loss(metric) and measured_on(metric) != "held-out"


def _second(curve: Curve) -> int:
    return sorted(curve)[:2][-1]


def _differ(new: Curve, old: Curve) -> bool:
    return any(repr(new[s]) != repr(old[s]) for s in new.keys() & old.keys())  # NaN equals NaN
