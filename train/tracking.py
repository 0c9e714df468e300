"""Telling people how the run is going: the bar, progress.json and the trackers."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import fmean, median

from shadows_core.progress import progress
from train.checkpoints.history import StepRecord
from train.config import LaunchConfig
from train.plan import RunPlan
from train.state import RunState

_SECONDS_BETWEEN_NOTES = 1.0
_STEPS_FOR_A_PACE, _STEPS_FOR_A_LOSS = 100, 10


@dataclass(frozen=True)
class Throughput:
    tokens_a_step: int
    flops_per_token: int
    #: Of all devices together, where it is known.
    peak_flops: float | None

    def over(self, records: Sequence[StepRecord]) -> dict[str, float]:
        if not records:
            return {"tokens_per_second": 0.0}
        rate = self.tokens_a_step * len(records) / sum(record.seconds for record in records)
        if self.peak_flops is None:
            return {"tokens_per_second": rate}
        return {"tokens_per_second": rate, "mfu": rate * self.flops_per_token / self.peak_flops}


@contextmanager
def tracking(
    plan: RunPlan, launcher: LaunchConfig, state: RunState, throughput: Throughput, start: int
) -> Iterator[Callable[[Sequence[StepRecord], bool], None]]:
    """Yield `report(history, is_whole)`. Its first call logs the steps before a resume too."""
    first, steps = plan.first_step, plan.last_step
    with ExitStack() as stack:
        logs = [stack.enter_context(tracker()) for tracker in plan.trackers]
        if launcher.trackers:
            logs.append(stack.enter_context(_accelerate_trackers(plan, launcher.trackers)))
        advance = stack.enter_context(progress(f"train {plan.name}", steps, done=start))
        shown, logged, noted_at = start, first, -_SECONDS_BETWEEN_NOTES

        def report(history: Sequence[StepRecord], is_whole: bool) -> None:
            nonlocal shown, logged, noted_at
            advance(first + len(history) - shown)
            shown = first + len(history)
            last = shown if is_whole else steps
            while logged < (due := min(logged + launcher.log_every, last)) <= shown:
                metrics = _metrics(history[logged - first : due - first], throughput)
                for log in logs:
                    log(due, metrics)
                logged = due
            if is_whole or time.monotonic() - noted_at >= _SECONDS_BETWEEN_NOTES:
                state.note_progress(shown, steps, **_recent(history))
                noted_at = time.monotonic()

        yield report


def _recent(history: Sequence[StepRecord]) -> dict[str, float]:
    """The median pace, since a first step may take minutes to compile."""
    if not history or not math.isfinite(history[-1].loss):
        return {}
    return {
        "loss": fmean(record.loss for record in history[-_STEPS_FOR_A_LOSS:]),
        "seconds_a_step": median(record.seconds for record in history[-_STEPS_FOR_A_PACE:]),
    }


def _metrics(records: Sequence[StepRecord], throughput: Throughput) -> dict[str, float]:
    return {
        "loss": sum(record.loss for record in records) / len(records),
        "grad_norm": max(record.grad_norm for record in records),
        "learning_rate": records[-1].learning_rate,
        **throughput.over(records),
    }


@contextmanager
def _accelerate_trackers(
    plan: RunPlan, names: Sequence[str]
) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    # Made here and not by the Accelerator, which takes every DeepSpeed rank on a CPU for the first.
    from accelerate.tracking import TensorBoardTracker, WandBTracker

    plan.tracker_folder.mkdir(parents=True, exist_ok=True)
    trackers = []
    if "tensorboard" in names:
        trackers.append(TensorBoardTracker("tensorboard", plan.tracker_folder, purge_step=0))
    if "wandb" in names:
        project = os.environ.get("WANDB_PROJECT", "benchmark-shadows")
        options = {"name": plan.name, "group": plan.condition, "config": plan.settings}
        trackers.append(WandBTracker(project, dir=plan.tracker_folder, **options))

    def log(step: int, metrics: Mapping[str, float]) -> None:
        for tracker in trackers:
            tracker.log(dict(metrics), step=step)

    with ExitStack() as stack:
        for tracker in trackers:
            tracker.start()
            stack.callback(tracker.finish)
        yield log
