"""One run, from its first weights or its last save to run.json, as each rank goes through it."""

import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Any

import transformers

from shadows_core.fingerprint import file_fingerprint, fingerprint
from train import hardware, saving
from train.config import LaunchConfig
from train.errors import Stopped
from train.feed import feed
from train.history import StepRecord, write_tables
from train.model import initial_model, weights_hash
from train.plan import RunPlan
from train.ranks import Ranks
from train.setup import Setup, set_up
from train.state import RUN, RunState
from train.stepper import Stepper
from train.tracking import Throughput, tracking

_log = logging.getLogger(__name__)


def run(plan: RunPlan, launcher: LaunchConfig, ranks: Ranks, stop: threading.Event) -> None:
    """Train to the end; or, once `stop` is set on any rank, save and raise Stopped."""
    transformers.logging.disable_progress_bar()
    with nullcontext() if launcher.engine == "deepspeed" else _deepspeed_hidden():
        _run(plan, launcher, ranks, stop)


@contextmanager
def _deepspeed_hidden() -> Iterator[None]:
    """Saving a model imports DeepSpeed wherever it is installed, which takes seconds, or fails."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("deepspeed", None)
    try:
        yield
    finally:
        if modules["deepspeed"] is None:
            del modules["deepspeed"]


def _run(plan: RunPlan, launcher: LaunchConfig, ranks: Ranks, stop: threading.Event) -> None:
    model = initial_model(plan, launcher.attention)
    tokenizer_files = sorted(path for path in plan.tokenizer.iterdir() if path.is_file())
    hashes = {
        "initial_weights": weights_hash(model),
        "tokenizer": fingerprint({path.name: file_fingerprint(path) for path in tokenizer_files}),
    }
    identity = fingerprint(
        [plan.settings, plan.condition, plan.seed, plan.data_fingerprint, hashes]
    )
    state = RunState(plan.state, ranks.from_writer(identity), plan.output)

    if ranks.from_writer(state.is_finished):
        if ranks.writes:
            _report_finished(plan, state)
    else:
        start = ranks.from_writer(_begin(plan, state, model) if ranks.writes else 0)
        if start:
            saving.load_weights(state.save_folder(start), model)
        setup = set_up(model, plan.training, launcher, ranks)
        history = _loop(plan, launcher, setup, state, start, stop)
        if ranks.writes:
            with saving.writing(state):
                saving.write_history(state.folder, history)
                write_tables(state.outputs, plan, history)
                record = _record(plan, setup, state, hashes, history)
                versions = hardware.versions(launcher)
                RUN.write(state.outputs / "run.json", {**record, "versions": versions})
    if ranks.writes:
        with saving.writing(state):
            state.finish()
    ranks.wait_for_all()


def _begin(plan: RunPlan, state: RunState, model: Any) -> int:
    with saving.writing(state):
        start = state.begin()
        if start:
            _log.warning(f"Resuming {plan.name} from step {start} of {plan.training.steps}.")
        state.note_attempt(start, plan.notes)
    saving.write_checkpoint(state, 0, model, model.state_dict(), plan.tokenizer)
    return start


def _report_finished(plan: RunPlan, state: RunState) -> None:
    """Whoever deleted the outputs may have deleted the trackers' files with them."""
    _log.warning(f"{plan.name} had finished already, so its outputs are only put back.")
    tokens_a_step = plan.training.batch_size * plan.training.sequence_length
    throughput, steps = Throughput(tokens_a_step, 0, None), plan.training.steps
    with tracking(plan, LaunchConfig(), state, throughput, steps) as report:
        report(saving.read_history(state.folder))


def _loop(
    plan: RunPlan,
    launcher: LaunchConfig,
    setup: Setup,
    state: RunState,
    start: int,
    stop: threading.Event,
) -> list[StepRecord]:
    training, engine, ranks = plan.training, setup.engine, setup.engine.ranks
    batches, rows = plan.open_batches(), engine.layout.rows(ranks.rank)
    with ExitStack() as stack:
        # After a resume the first batch comes twice: once for the rehearsal below.
        steps = [*([start] if start else []), *range(start, training.steps)]
        pin = ranks.device.type == "cuda"
        shares = stack.enter_context(
            closing(feed(batches, steps, rows, training.sequence_length, pin))
        )
        history = []
        if start:
            # A step at rate 0 moves no weight, but makes the optimiser's state and lets the engine
            # settle the order of its gradient buckets, as it had before the interruption.
            share = next(shares)
            engine.step(share.tensors, sum(ranks.gather(share.counted)), 0.0, (plan.seed, start))
            saving.load_moments(state.save_folder(start), engine, start)
            history = saving.read_history(state.save_folder(start))

        report = None
        if ranks.writes:
            with saving.writing(state):
                report = stack.enter_context(
                    tracking(plan, launcher, state, setup.throughput, start)
                )
        stepper, saved = Stepper(engine, training, plan.seed, shares, history), start
        while stepper.step < training.steps and stepper.advance(stop):
            if stepper.step in training.checkpoint_steps:
                stepper.settle()
                if weights := engine.weights():
                    saving.write_checkpoint(
                        state, stepper.step, engine.model, weights, plan.tokenizer
                    )
                del weights
            if stepper.step % training.save_every == 0 and stepper.step < training.steps:
                stepper.settle()
                saving.write_save(state, engine, history)
                saved = stepper.step
            if report:
                with saving.writing(state):
                    report(history)

        if stepper.step == training.steps:
            return history
        stepper.settle()
        if stepper.step > saved:
            saving.write_save(state, engine, history)
        if ranks.writes:
            state.note_progress(stepper.step, training.steps)
            _log.warning(f"Stopped {plan.name} at step {stepper.step}. Run again to continue.")
    ranks.wait_for_all()
    raise Stopped


def _record(
    plan: RunPlan,
    setup: Setup,
    state: RunState,
    hashes: dict[str, str],
    history: Sequence[StepRecord],
) -> dict[str, Any]:
    """The content of run.json."""
    attempts = state.attempts()
    return {
        "condition": plan.condition,
        "seed": plan.seed,
        **plan.notes,
        "settings": plan.settings,
        "hashes": {**hashes, "batches": fingerprint([record.batch_hash for record in history])},
        "steps": len(history),
        "tokens": plan.training.tokens,
        "checkpoints": plan.training.checkpoint_steps,
        "resumed_from": [attempt["step"] for attempt in attempts if attempt["step"]],
        "attempts": attempts,
        "parameters": setup.parameters,
        "flops_per_token": setup.throughput.flops_per_token,
        "hardware": setup.hardware,
        "seconds": sum(record.seconds for record in history),
        "seconds_waiting_for_data": sum(record.waited for record in history),
        **setup.throughput.over(history),
    }
