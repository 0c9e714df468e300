"""Starting a run again with half the micro-batch, once a GPU's memory has run out.

A rank that fails in mid-step leaves the others inside a collective, so all of them start anew. It
tells the launcher, which may be on another node, by an empty file in the run's state. The file
stays until the run ends, so that a resumed run takes the micro-batch that it had.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shadows_core.fingerprint import fingerprint
from train.config import LaunchConfig
from train.errors import MicroBatchTooLarge, RankError, TrainingError
from train.plan import RunPlan

_PREFIX = "most-rows"

_log = logging.getLogger(__name__)


def with_retries(
    plan: RunPlan, launcher: LaunchConfig, attempt: Callable[[LaunchConfig], None], retry: bool
) -> None:
    """Call `attempt` until it does not fail for lack of memory. Without `retry`, only once."""
    while True:
        fitting = _fitting(plan, launcher)
        try:
            attempt(fitting)
            break
        except (TrainingError, RankError):
            smaller = _fitting(plan, launcher)
            if smaller == fitting or not retry:
                raise
        _log.warning(
            f"{plan.name} ran out of GPU memory, and goes on with at most "
            f"{smaller.micro_batch_size} rows in a micro-batch."
        )
    for path in plan.state.glob(f"{_PREFIX}-*"):
        path.unlink(missing_ok=True)


@contextmanager
def shortage_noted(plan: RunPlan, launcher: LaunchConfig) -> Iterator[None]:
    """Around the work of a rank."""
    try:
        yield
    except MicroBatchTooLarge as error:
        (plan.state / f"{_stem(plan, launcher)}-{error.rows // 2}").touch()
        raise


def _fitting(plan: RunPlan, launcher: LaunchConfig) -> LaunchConfig:
    noted = [int(p.name.rpartition("-")[2]) for p in plan.state.glob(f"{_stem(plan, launcher)}-*")]
    rows = min(filter(None, [*noted, launcher.micro_batch_size]), default=None)
    return dataclasses.replace(launcher, micro_batch_size=rows)


def _stem(plan: RunPlan, launcher: LaunchConfig) -> str:
    """A limit holds only under the settings that it was found with."""
    keys = (
        "engine",
        "zero_stage",
        "world_size",
        "activation_checkpointing",
        "attention",
        "compile",
        "runs_per_gpu",
    )
    return f"{_PREFIX}-{fingerprint([plan.settings, [getattr(launcher, key) for key in keys]])}"
