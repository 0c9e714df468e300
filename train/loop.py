"""The training loop: steps, with checkpoints and resume checkpoints between them."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from time import monotonic

from shadows_core.checkpoints import checkpoints_in
from train.checkpoints import tensors
from train.checkpoints.history import StepRecord
from train.checkpoints.prefixes import KeptState, Sharing
from train.config import LaunchConfig
from train.engines.engine import Engine
from train.engines.ranks import Ranks
from train.engines.setup import Setup
from train.errors import DivergedError, Stopped
from train.plan import RunPlan
from train.state import RunState
from train.stepper import LocalBatch, Stepper, feed
from train.tracking import tracking

_log = logging.getLogger(__name__)


def loop(
    plan: RunPlan,
    launcher: LaunchConfig,
    setup: Setup,
    state: RunState,
    sharing: Sharing,
    start: int,
    stop: threading.Event,
) -> list[StepRecord]:
    """Train from step `start`, whose weights the engine has, and give the whole history.

    The history of a run that diverged ends before the step at which it did.
    """
    training, engine, ranks = plan.training, setup.engine, setup.engine.ranks
    first, last, resumes = plan.first_step, plan.last_step, start > plan.first_step
    trunk = plan.branch.state if plan.branch and plan.branch.optimizer else None
    # The steps that the optimiser has taken, less the number of the step.
    age = (KeptState.read(trunk).optimizer_steps if trunk else 0) - first
    stored = state.resume_checkpoint(start) if resumes else trunk
    # After a resume the first batch comes twice, the first time for _restore.
    steps = [*([start - first] if stored else []), *range(start - first, last - first)]
    rows, pin = engine.layout.rows(ranks.rank), ranks.device.type == "cuda"
    reports = tracking(plan, launcher, state, setup.throughput, start)
    with (
        closing(feed(plan.open_batches(), steps, rows, training.sequence_length, pin)) as batches,
        reports if ranks.writes else nullcontext(lambda history, is_whole: None) as report,
    ):
        if stored:
            _restore(engine, stored, start + age, batches)
        history = tensors.read_history(state.resume_checkpoint(start)) if resumes else []
        stepper, saved = Stepper(engine, plan, batches, history), start
        clock = SaveClock(launcher.save_minutes, ranks)
        measure = _measuring(plan, engine, state)
        try:
            while stepper.step < last and stepper.advance(stop):
                # First the checkpoint, since a resume checkpoint vouches for all up to its step.
                if stepper.step in plan.checkpoint_steps:
                    stepper.settle()
                    _checkpoint(plan, engine, state, stepper.step)
                if plan.probe and plan.probe.is_due(stepper.step):
                    stepper.settle()
                    history[-1] = measure(history[-1])
                if stepper.step in sharing.steps:
                    stepper.settle()
                    _keep(sharing, engine, state, history, stepper.step + age)
                is_due = stepper.step % training.save_every == 0 or clock.is_due()
                if is_due and stepper.step < last:
                    stepper.settle()
                    tensors.save_resume_checkpoint(state, engine, history)
                    saved = stepper.step
                    clock.restart()
                report(history, stepper.step == last)
            stepper.settle()
        except DivergedError as error:
            if not plan.divergence_is_result:
                raise
            if ranks.writes:
                _log.warning(f"{plan.name}: {error}")
            report(history, True)
            return history
        if stepper.step == last:
            return history

        if stepper.step > saved:
            tensors.save_resume_checkpoint(state, engine, history)
    if ranks.writes:
        state.note_progress(stepper.step, last)
        _log.warning(f"Stopped {plan.name} at step {stepper.step}. Run again to continue.")
    ranks.wait_for_all()
    raise Stopped


def _restore(engine: Engine, folder: Path, steps: int, batches: Iterator[LocalBatch]) -> None:
    # A step at a learning rate of 0 moves no weight. It makes the optimiser's state, and lets the
    # engine settle the order of its gradient buckets, and so of its sums, as it had before.
    batch = next(batches)
    engine.step(
        batch.tensors, sum(engine.ranks.gather(batch.counted)), learning_rate=0.0, seed=(steps,)
    )
    tensors.load_optimizer_state(folder, engine, steps)


def _keep(
    sharing: Sharing,
    engine: Engine,
    state: RunState,
    history: list[StepRecord],
    optimizer_steps: int,
) -> None:
    place = sharing.free_place(state, history) if engine.ranks.writes else None
    if engine.ranks.from_writer(place is not None):
        keeping = place and sharing.keeping(place, state, history, optimizer_steps)
        with keeping or nullcontext() as folder:
            tensors.write_state(folder, engine, history)


def _checkpoint(plan: RunPlan, engine: Engine, state: RunState, step: int) -> None:
    weights = engine.weights()
    if engine.ranks.writes:
        tensors.save_checkpoint(state, step, engine.model, weights, plan.tokenizer)


def _measuring(
    plan: RunPlan, engine: Engine, state: RunState
) -> Callable[[StepRecord], StepRecord]:
    """Give what adds the probe's rows to the writer's last record. It is collective."""
    probe = None
    if plan.probe and engine.ranks.writes:
        first, *_ = checkpoints_in(state.outputs).values()
        probe = plan.probe.open(first, str(engine.ranks.device))

    def measure(record: StepRecord) -> StepRecord:
        weights = engine.weights()
        return replace(record, measured=probe(record.step, weights)) if probe else record

    return measure


class SaveClock:
    """Resume checkpoints by the clock: a preempted job may be killed before its step has ended."""

    def __init__(self, minutes: float | None, ranks: Ranks) -> None:
        self._minutes, self._ranks = minutes, ranks
        self.restart()

    def restart(self) -> None:
        self._since = monotonic()

    def is_due(self) -> bool:
        """Collective. The writer's clock decides, since all ranks must save at one step."""
        if self._minutes is None:
            return False
        return self._ranks.from_writer(monotonic() - self._since >= 60 * self._minutes)
