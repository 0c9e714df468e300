"""One run, from its first weights or its resume checkpoint to run.json, as each rank sees it."""

import errno
import logging
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from functools import partial
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from shadows_core.fingerprint import file_fingerprint, fingerprint
from train.checkpoints import tensors
from train.checkpoints.history import StepRecord, write_tables
from train.checkpoints.prefixes import KeptState, Sharing
from train.config import LaunchConfig
from train.engines import hardware
from train.engines.ranks import Ranks
from train.engines.setup import Setup, set_up
from train.errors import Stopped, TrainingError
from train.loop import loop
from train.model import initial_model, weights_hash
from train.plan import RunPlan
from train.state import RunState, state_folder, state_lock, tidy, try_to_acquire
from train.tracking import Throughput, tracking

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

#: The launcher's settings that cannot change how a sum is rounded.
_OF_NO_CONSEQUENCE = (
    "main_address",
    "main_port",
    "timeout_minutes",
    "log_every",
    "trackers",
    "save_minutes",
)

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


def run(plan: RunPlan, launcher: LaunchConfig, ranks: Ranks, stop: threading.Event) -> None:
    """Train to the end; or, once `stop` is set on any rank, save and raise Stopped."""
    transformers.logging.disable_progress_bar()
    imports = nullcontext() if launcher.engine == "deepspeed" else _deepspeed_hidden()
    with imports, _shortages_explained(plan, launcher), run_lock(plan, launcher, ranks, stop):
        model = initial_model(plan)
        if plan.branch and plan.branch.state:
            tensors.load_weights(plan.branch.state, model)
        hashes = _initial_hashes(plan, model)
        state = _open_state(plan, hashes, ranks)

        if not ranks.from_writer(state.is_finished):
            sharing = Sharing(plan, hashes, _numerics(plan, launcher, ranks))
            start = ranks.from_writer(_begin(plan, state, sharing, model) if ranks.writes else 0)
            if start > plan.first_step:
                tensors.load_weights(state.resume_checkpoint(start), model)
            setup = set_up(model, plan.training, launcher, ranks)
            history = loop(plan, launcher, setup, state, sharing, start, stop)
            if ranks.writes:
                tensors.write_history(state.folder, history)
                write_tables(state.outputs, plan, history)
                state.write_record(_record(plan, launcher, setup, state, hashes, history))
        elif ranks.writes:
            _report_finished(plan, launcher, state)
        if ranks.writes:
            state.finish()
        ranks.wait_for_all()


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


@contextmanager
def _shortages_explained(plan: RunPlan, launcher: LaunchConfig) -> Iterator[None]:
    kept = "Every checkpoint is kept, and running again continues from the last resume checkpoint."
    try:
        yield
    except torch.OutOfMemoryError as error:
        remedy = (
            "Lower launcher.runs_per_gpu."
            if launcher.runs_per_gpu > 1
            else "Set launcher.activation_checkpointing=true, or divide the model among GPUs with "
            "launcher=deepspeed and launcher.zero_stage=3."
        )
        raise TrainingError(
            f"{str(error).partition(' GPU ')[0]} A smaller micro-batch cannot help. {remedy} {kept}"
        ) from None
    except (OSError, SafetensorError) as error:
        # safetensors gives the system's error number only within its message.
        number = getattr(error, "errno", None)
        if not any(number == n or f"(os error {n})" in str(error) for n in _DISK_ERRORS):
            raise
        raise TrainingError(
            f"Training stopped, as it cannot write to {plan.state} or {plan.output}: {error}. "
            f"If the disk or your quota is full, free some space. {kept}"
        ) from None


def _initial_hashes(plan: RunPlan, model: Any) -> dict[str, str]:
    tokenizer = {p.name: file_fingerprint(p) for p in tensors.tokenizer_files(plan.tokenizer)}
    hashes = {"initial_weights": weights_hash(model), "tokenizer": fingerprint(tokenizer)}
    if plan.branch and plan.branch.state and plan.branch.optimizer:
        hashes["initial_optimizer"] = KeptState.read(plan.branch.state).optimizer_hash
    return hashes


def _numerics(plan: RunPlan, launcher: LaunchConfig, ranks: Ranks) -> str:
    """A fingerprint of all that decides the rounding, besides the experiment."""
    keys = [key.name for key in fields(LaunchConfig) if key.name not in _OF_NO_CONSEQUENCE]
    machines = ranks.gather([hardware.device_name(ranks.device), torch.get_num_threads()])
    settings = {key: getattr(launcher, key) for key in keys}
    return fingerprint([settings, machines, hardware.versions(launcher), plan.code, plan.source])


def _open_state(plan: RunPlan, hashes: dict[str, str], ranks: Ranks) -> RunState:
    probe = [plan.probe.fingerprint] if plan.probe else []
    parts = [plan.settings, plan.condition, plan.seed, plan.data_fingerprint, hashes, *probe]
    if plan.branch or plan.until:
        parts.append([plan.first_step, plan.last_step])
    identity = fingerprint(parts)
    folder = plan.state
    if ranks.writes:
        tidy(plan.state, plan.output, identity)
        folder = state_folder(plan.state, identity, plan.code, plan.keep_other_code)
    return RunState(plan.state / ranks.from_writer(folder.name), plan.output, plan.first_step)


def _begin(plan: RunPlan, state: RunState, sharing: Sharing, model: Any) -> int:
    start = state.begin() or plan.first_step
    note = partial(
        state.note_attempt, code=plan.code, source=plan.source, numerics=sharing.numerics
    )
    if kept := sharing.furthest_beyond(start):
        start = kept.step
        _log.warning(f"{plan.name} equals {kept.condition} up to step {start}, and starts there.")
        state.start_over()
        note(start, shared_with=kept.condition)  # first, so that no kill leaves the state unnamed
        state.take(start, kept.folder, kept.files, kept.checkpoints)
    else:
        if start > plan.first_step:
            _log.warning(f"Resuming {plan.name} from step {start} of {plan.last_step}.")
        note(start)
    state.note_progress(start, plan.last_step)
    tensors.save_checkpoint(state, plan.first_step, model, model.state_dict(), plan.tokenizer)
    return start


def _report_finished(plan: RunPlan, launcher: LaunchConfig, state: RunState) -> None:
    """Whoever deleted the outputs may have deleted the trackers' files with them."""
    _log.warning(f"{plan.name} had finished already, so its outputs are only put back.")
    throughput = Throughput(plan.training.batch_size * plan.training.sequence_length, 0, None)
    own_trackers_only = LaunchConfig(log_every=launcher.log_every)
    with tracking(plan, own_trackers_only, state, throughput, plan.last_step) as report:
        report(tensors.read_history(state.folder), True)


def _record(
    plan: RunPlan,
    launcher: LaunchConfig,
    setup: Setup,
    state: RunState,
    hashes: dict[str, str],
    history: Sequence[StepRecord],
) -> dict[str, Any]:
    """The content of run.json."""
    attempts, first = state.attempts(), plan.first_step
    reached = first + len(history)
    divergence = {"diverged_at": reached + 1} if reached < plan.last_step else {}
    origin: dict[str, Any] = {}
    if plan.branch:
        origin = {"first_step": first}
        origin["branched_from"] = {"condition": plan.branch.condition, "step": first}
    own = history
    if attempts and "shared_with" in attempts[0]:
        shared = {"condition": attempts[0]["shared_with"], "step": attempts[0]["step"]}
        origin = {"branched_from": shared} | origin | {"shared_prefix": shared}
        own = history[attempts[0]["step"] - first :]
    return {
        "condition": plan.condition,
        "seed": plan.seed,
        "code": plan.code,
        "source": plan.source,
        **plan.notes,
        "settings": plan.settings,
        "hashes": {**hashes, "batches": fingerprint([record.batch_hash for record in history])},
        "steps": plan.last_step,
        "tokens": plan.tokens_at(plan.last_step),
        **origin,
        **divergence,
        "checkpoints": [step for step in plan.checkpoint_steps if step <= reached],
        "checkpoint_files": dict(sorted(state.checkpoint_files.items())),
        "resumed_from": [
            a["step"] for a in attempts if a["step"] > first and "shared_with" not in a
        ],
        "attempts": attempts,
        "parameters": setup.parameters,
        "flops_per_token": setup.throughput.flops_per_token,
        "hardware": setup.hardware,
        "versions": hardware.versions(launcher),
        "seconds": sum(record.seconds for record in own),
        "seconds_waiting_for_data": sum(record.waited for record in own),
        **setup.throughput.over(own),
    }


@contextmanager
def run_lock(
    plan: RunPlan, launcher: LaunchConfig, ranks: Ranks, stop: threading.Event
) -> Iterator[None]:
    """Collective. Wait for any other trainer of this run, which can outlive what started it."""
    lock = state_lock(plan.state)
    deadline = time.monotonic() + 60 * launcher.timeout_minutes
    other = f"Another process is training {plan.name}, and holds {lock.lock_file}."
    try:
        has_warned = not ranks.writes
        while not ranks.from_writer(ranks.writes and try_to_acquire(lock)):
            if any(ranks.gather(stop.is_set())):
                raise Stopped
            if ranks.from_writer(time.monotonic() > deadline):
                raise TrainingError(
                    f"{other} It has not ended within launcher.timeout_minutes. Let it finish, or "
                    "stop it with SIGTERM, on which it saves. Then run again."
                )
            if not has_warned:
                _log.warning(f"{other} Waiting for it to end.")
                has_warned = True
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        lock.release()
