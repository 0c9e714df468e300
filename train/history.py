"""What happened at each step, and the two tables made of it."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from shadows_core.atomic import atomic_file
from train.plan import RunPlan


@dataclass(frozen=True)
class StepRecord:
    #: The number of updates made, this one included.
    step: int
    loss: float
    learning_rate: float
    grad_norm: float
    batch_hash: str
    seconds: float
    #: The part of `seconds` spent waiting for the batch.
    waited: float


def write_tables(folder: Path, plan: RunPlan, history: Sequence[StepRecord]) -> None:
    """log.csv and batches.csv. They hold no timing, so equal runs give equal bytes."""

    def write(name: str, header: list[str], rows: Iterable[Iterable[object]]) -> None:
        with atomic_file(folder / name) as path, path.open("w", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["condition", "seed", *header])
            table.writerows([plan.condition, plan.seed, *row] for row in rows)

    tokens = plan.training.batch_size * plan.training.sequence_length
    write(
        "log.csv",
        ["step", "loss", "learning_rate", "grad_norm", "tokens"],
        ((r.step, r.loss, r.learning_rate, r.grad_norm, r.step * tokens) for r in history),
    )
    write("batches.csv", ["step", "hash"], ((r.step - 1, r.batch_hash) for r in history))
