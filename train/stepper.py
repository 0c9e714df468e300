"""Steps, one after another, without the host ever waiting for a batch or for the step in hand."""

import math
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from shadows_core.batches import batch_hash, row_digests
from shadows_core.errors import InputError
from train.checkpoints.history import StepRecord
from train.config import learning_rate
from train.engines.engine import Engine
from train.errors import DivergedError
from train.plan import IGNORED, Batches, RunPlan

_STEPS_AHEAD = 2


@dataclass(frozen=True)
class LocalBatch:
    """One process's rows of a global batch."""

    tensors: dict[str, torch.Tensor]
    #: How many positions carry a loss.
    counted: int
    row_digests: bytes


def feed(
    batches: Batches, steps: Sequence[int], rows: slice, sequence_length: int, pin: bool
) -> Generator[LocalBatch, None, None]:
    """The local batch of each step. `pin` puts it where a GPU can copy it while computing."""

    def read(step: int) -> LocalBatch:
        batch = batches.batch(step, rows)
        for key in ("input_ids", "targets"):
            if batch[key].shape != (wanted := (rows.stop - rows.start, sequence_length)):
                raise InputError(
                    f"The batch at step {step} has {key} of shape {batch[key].shape}, not "
                    f"{wanted}. Build it with the run's batch_size and sequence_length."
                )
        tensors = {key: torch.tensor(array) for key, array in batch.items()}
        return LocalBatch(
            {key: tensor.pin_memory() if pin else tensor for key, tensor in tensors.items()},
            counted=int(np.count_nonzero(batch["targets"] != IGNORED)),
            row_digests=row_digests(batch),
        )

    with ThreadPoolExecutor(1, "feed") as reader:
        reads = (reader.submit(read, step) for step in steps)
        ahead = deque(islice(reads, _STEPS_AHEAD))
        while ahead:
            local = ahead.popleft().result()
            ahead.extend(islice(reads, 1))
            yield local


@dataclass(frozen=True)
class _Queued:
    """A step that the device may still be working on."""

    learning_rate: float
    batch_hash: str
    waited: float
    loss_and_norm: torch.Tensor
    copied: torch.cuda.Event | None


class Stepper:
    """Reads each step's loss only after queueing the next step, so a GPU always has work."""

    def __init__(
        self,
        engine: Engine,
        plan: RunPlan,
        batches: Iterator[LocalBatch],
        history: list[StepRecord],
    ) -> None:
        self.history = history
        self.step = plan.first_step + len(history)
        self._engine, self._plan, self._batches = engine, plan, batches
        self._queued: _Queued | None = None
        self._clock: float | None = None

    def advance(self, stop: threading.Event) -> bool:
        """Take a step, unless any rank has been asked to stop."""
        start = time.perf_counter()
        self._clock = self._clock or start
        batch = next(self._batches)
        waited = time.perf_counter() - start
        message = (batch.counted, batch.row_digests, stop.is_set())
        counts, digests, stops = zip(*self._engine.ranks.gather(message), strict=True)
        if any(stops):
            return False

        rate = learning_rate(self._plan.training, self.step - self._plan.first_step)
        result = self._engine.step(batch.tensors, sum(counts), rate, (self._plan.seed, self.step))
        on_host = result.to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream().record_event() if result.is_cuda else None
        self._record_queued()
        self._queued = _Queued(rate, batch_hash(digests), waited, on_host, copied)
        if copied is None:
            self._record_queued()
        self.step += 1
        return True

    def settle(self) -> None:
        """Complete the history, and stop the clock until the next step."""
        self._record_queued()
        self._clock = None

    def _record_queued(self) -> None:
        queued, self._queued = self._queued, None
        if queued is None or self._clock is None:
            return
        if queued.copied is not None:
            queued.copied.synchronize()
        step = self._plan.first_step + len(self.history) + 1
        loss, norm = queued.loss_and_norm.tolist()
        # DeepSpeed reports a norm that is not finite as -1.
        if not (math.isfinite(loss) and 0 <= norm < math.inf):
            raise DivergedError(
                f"Training diverged at step {step}: the loss is {loss:.4g} and the gradient norm "
                f"{norm:.4g}, and both must be finite. Every checkpoint before that step is kept. "
                "Lower training.learning_rate, or raise training.warmup_fraction."
            )
        before, self._clock = self._clock, time.perf_counter()
        seconds = self._clock - before
        self.history.append(
            StepRecord(
                step, loss, queued.learning_rate, norm, queued.batch_hash, seconds, queued.waited
            )
        )
