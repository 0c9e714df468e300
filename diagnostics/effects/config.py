"""The settings of a comparison."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from shadows_core.errors import InputError
from shadows_core.schema import added_later

Direction = Literal["higher", "lower"]
FigureFormat = Literal["svg", "pdf"]
NoiseModel = Literal["own", "pooled", "equal"]
Stopping = Literal["anytime", "fixed"]


@dataclass(frozen=True)
class MetricRule:
    """How to judge a metric. What is None keeps the metric's default."""

    #: A full name, or the part after the last "/", which stands for that metric of every benchmark.
    #: In a full name, "*" stands for any text.
    metric: str
    #: The better direction.
    direction: Direction | None = None
    #: The smallest difference that matters.
    tolerance: float | None = None
    #: The effect for which to work out the seeds needed; twice the tolerance by default.
    effect: float | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None and self.tolerance < 0:
            raise InputError(f"the tolerance of {self.metric} is negative. Give 0 or more.")
        if self.effect is not None and self.effect <= 0:
            raise InputError(f"the effect of {self.metric} is a size. Give a number above 0.")

    def covers(self, name: str) -> bool:
        if "*" in self.metric:
            return bool(re.fullmatch(".*".join(map(re.escape, self.metric.split("*"))), name))
        return self.metric in (name, name.rpartition("/")[2])


@dataclass(frozen=True)
class ComparisonConfig:
    #: The metrics that the study is about. Their tests are corrected together. A study names
    #: them; for runs from elsewhere, none stands for the default choice.
    primary: tuple[MetricRule, ...] = (
        MetricRule("well_conditioned_pct"),
        MetricRule("heldout_in_domain/bits_per_byte"),
    )
    #: Rules for any other metrics.
    exploratory: tuple[MetricRule, ...] = ()
    #: The chance of detection behind the detectable effects and the seeds needed.
    power: float = 0.8
    figure_formats: tuple[FigureFormat, ...] = ("svg",)
    #: `own`: each contrast goes by its own noise. `pooled`: contrasts that are alike share theirs,
    #: as far as is safe if one condition is noisier. `equal`: all runs are declared equally noisy.
    noise: NoiseModel = "pooled"
    #: Further contrasts, each as a condition and the one that it is set against.
    pairs: tuple[tuple[str, str], ...] = ()
    #: The primary metrics of fine-tuning runs. If these match none, `primary` applies.
    fine_tuning_primary: tuple[MetricRule, ...] = ()
    #: `anytime`: seeds may be added after any look. `fixed`: their number was chosen beforehand.
    stopping: Stopping = "anytime"
    #: Freeze and score items' own text. It changes `work/tasks`, on which every corpus depends.
    leak_test: bool = added_later(False)

    def __post_init__(self) -> None:
        if not 0.5 < self.power <= 0.99:
            raise InputError(f"power is {self.power}, but should be above 0.5 and at most 0.99.")
        uses = Counter(rule.metric for rule in (*self.primary, *self.exploratory))
        if twice := sorted(name for name, count in uses.items() if count > 1):
            raise InputError(f'"{twice[0]}" has two rules. Keep one.')
        if same := [first for first, second in self.pairs if first == second]:
            raise InputError(f'pairs sets "{same[0]}" against itself. Name two conditions.')
