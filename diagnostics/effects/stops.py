"""Runs that diverged or ended early, whose last good step must not pass for their result."""

from dataclasses import dataclass

from diagnostics.effects.curves import Measured
from diagnostics.effects.verdicts import Reason
from diagnostics.statistics.pairing import Curve, baseline_of


@dataclass(frozen=True)
class Stop:
    reason: Reason
    #: The step at which the first of its runs diverged, or was last measured.
    step: int
    #: Other seeds reached the end, and the contrast is of those.
    partly: bool = False


def stop_of(measured: Measured, metric: str, condition: str, control: str) -> Stop | None:
    ours, theirs = (_last_steps(measured.curve(metric, name)) for name in (condition, control))
    if steps := measured.plan.diverged_at(metric, condition):
        return Stop("diverged", min(steps))
    end, own_end = (measured.last_step(metric, name) for name in (control, condition))
    if (steps := measured.plan.diverged_at(metric, control)) and end < own_end:
        return Stop("control diverged", min(steps))
    if not (ours and theirs):
        return None
    by_seed = measured.pairs_by_seed(metric, [condition, control])
    short = [
        last for seed, last in ours.items() if last < (theirs.get(seed, 0) if by_seed else end)
    ]
    return Stop("ended early", min(short), own_end >= end) if short else None


def has_stopped(measured: Measured, metric: str, condition: str, partner: str) -> bool:
    """Whether a run of it diverged, or ends before one of itself, `partner` or its baseline."""
    names = (condition, partner, baseline_of(condition, measured.plan.controls))
    end = max(measured.last_step(metric, name) for name in names)
    lasts = _last_steps(measured.curve(metric, condition)).values()
    return bool(measured.plan.diverged_at(metric, condition)) or min(lasts, default=end) < end


def either_stopped(measured: Measured, metric: str, pair: tuple[str, str]) -> bool:
    return any(has_stopped(measured, metric, *names) for names in (pair, pair[::-1]))


def _last_steps(curve: Curve) -> dict[int, int]:
    """By seed."""
    return {seed: step for step in sorted(curve) for seed in curve[step]}
