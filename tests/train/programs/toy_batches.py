"""Batches for tests. They stand in a module of their own, as the ranks must import them."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

VOCABULARY = 67


@dataclass(frozen=True)
class ToyBatches:
    """Rows that count upwards in a stride of their own; each masks another number of targets."""

    batch_size: int = 8
    length: int = 16
    seed: int = 0

    def __call__(self):
        return self

    def batch(self, step, rows=slice(None)):
        random = np.random.default_rng([self.seed, step])
        first, stride, masked = (
            random.integers(low, high, (self.batch_size, 1))
            for low, high in [(0, VOCABULARY), (1, 4), (0, self.length + 1)]
        )
        tokens = (first + stride * np.arange(self.length + 1)) % VOCABULARY
        targets = np.where(np.arange(self.length) < masked, -100, tokens[:, 1:])
        return {"input_ids": tokens[rows, :-1], "targets": targets[rows]}


@dataclass(frozen=True)
class Mishap(ToyBatches):
    """The same batches, but something happens when the rank with the last row reads one."""

    step: int = 0
    kind: str = "raise"
    #: Each rank leaves its process id here.
    pids: Path | None = None

    def __call__(self):
        if self.pids:
            (self.pids / str(os.getpid())).touch()
        return self

    def batch(self, step, rows=slice(None)):
        if step == self.step and rows.stop == self.batch_size:
            if self.kind == "raise":
                raise ZeroDivisionError("planted in the last rank")
            if self.kind == "hang":
                time.sleep(600)
            os.kill(os.getpid(), getattr(signal, self.kind))
        return super().batch(step, rows)
