"""Checks of the instrument: a placebo must not differ, a harm must, and no baseline may stall."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from diagnostics.effects.verdicts import APART, Verdict
from diagnostics.runs.design import Declaration
from diagnostics.runs.metrics import HELD_OUT, Metric, is_loss
from diagnostics.statistics.outliers import Outlier

Status = Literal["passed", "failed", "undecided"]


@dataclass(frozen=True)
class InstrumentCheck:
    condition: str
    control: str | None
    check: Literal["placebo", "harm", "baseline"]
    metric: str
    #: Undecided where nothing was tested, as with one seed.
    status: Status


def baseline_checks(
    design: Sequence[Declaration], outliers: Sequence[Outlier]
) -> list[InstrumentCheck]:
    """Only failures have a row: a few steady seeds do not show that none would stall."""
    baselines = {one.name for one in design if one.control is None}
    unsteady = dict.fromkeys((o.condition, o.metric) for o in outliers if is_loss(o.metric))
    return [
        InstrumentCheck(name, None, "baseline", metric, "failed")
        for name, metric in unsteady
        if name in baselines
    ]


def instrument_checks(
    design: Sequence[Declaration], verdicts: Sequence[Verdict], metrics: Sequence[Metric]
) -> Iterator[InstrumentCheck]:
    """A placebo is held to every primary metric, and a harm to the loss on held-out text."""
    scores = {metric.name for metric in metrics if not metric.spectral}
    for one in design:
        if not (one.check and one.control):
            continue
        own = [v for v in verdicts if (v.condition, v.control) == (one.name, one.control)]
        judged = [verdict for verdict in own if verdict.primary]
        if one.check == "harm":
            held_out = [verdict for verdict in own if verdict.metric == HELD_OUT]
            judged = held_out or [verdict for verdict in judged if verdict.metric in scores]
        for verdict in judged:
            holds = (
                verdict.ending == "below" if one.check == "harm" else verdict.ending not in APART
            )
            status: Status = "passed" if holds else "failed"
            if verdict.descriptive or verdict.stopped or verdict.hangs_on:
                status = "undecided"
            yield InstrumentCheck(one.name, one.control, one.check, verdict.metric, status)
