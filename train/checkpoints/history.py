"""What happened at each step, and the tables made of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from shadows_core.tables import write_csv
from train.plan import Rows, RunPlan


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
    #: What the plan's probe found after this step.
    measured: Rows | None = None


def write_tables(folder: Path, plan: RunPlan, history: Sequence[StepRecord]) -> None:
    """log.csv, batches.csv and a probe's. They hold no timing, so equal runs give equal bytes."""

    def write(name: str, header: list[str], rows: Iterable[Iterable[object]]) -> None:
        leading = (plan.condition, plan.seed)
        write_csv(folder / name, ["condition", "seed", *header], ([*leading, *r] for r in rows))

    write(
        "log.csv",
        ["step", "loss", "learning_rate", "grad_norm", "tokens"],
        ((r.step, r.loss, r.learning_rate, r.grad_norm, plan.tokens_at(r.step)) for r in history),
    )
    write("batches.csv", ["step", "hash"], ((r.step - 1, r.batch_hash) for r in history))
    for name, columns in (plan.probe.columns if plan.probe else {}).items():
        rows = ((r.step, *row) for r in history if r.measured for row in r.measured[name])
        write(f"{name}.csv", ["step", *columns], rows)
