"""What to compare with what, and how to judge it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from diagnostics.effects.config import MetricRule, NoiseModel, Stopping
from diagnostics.runs.design import DoseLevel
from diagnostics.runs.metrics import is_loss
from diagnostics.statistics.pairing import Controls, lineage


@dataclass(frozen=True)
class GridCell:
    #: The condition that the grid crossed.
    base: str
    #: By factor.
    levels: Mapping[str, str]

    @property
    def setting(self) -> str:
        return ", ".join(f"{factor}={level}" for factor, level in self.levels.items())


@dataclass(frozen=True)
class Divergence:
    """A run whose values stopped being finite."""

    condition: str
    seed: int
    step: int
    #: The one that ends in NaN; None if its training diverged.
    metric: str | None = None

    @cached_property
    def ends_run(self) -> bool:
        """A model whose loss is NaN still has an accuracy, but that means nothing."""
        return self.metric is None or is_loss(self.metric)


@dataclass(frozen=True)
class AnalysisPlan:
    controls: Controls
    #: With none, every metric that has a direction and is not measured on training data.
    primary: tuple[MetricRule, ...] = ()
    rules: tuple[MetricRule, ...] = ()
    #: Conditions that change the learning rate or its schedule, and not the data.
    rate_controls: tuple[str, ...] = ()
    #: The scores to relate the diagnostics to; by default those on held-out text.
    outcomes: tuple[MetricRule, ...] = ()
    power: float = 0.8
    #: Conditions that change training in any other way.
    mixed: tuple[str, ...] = ()
    #: Further contrasts, each as a condition and the one that it is set against.
    pairs: tuple[tuple[str, str], ...] = ()
    noise: NoiseModel = "pooled"
    #: Runs of one seed share their initial weights and their order of data.
    paired: bool = True
    #: By condition, in the order of the levels.
    cells: Mapping[str, GridCell] = field(default_factory=dict)
    #: The score that chooses each condition's best level; by default one on held-out text.
    choose_by: str | None = None
    diverged: tuple[Divergence, ...] = ()
    #: The fine-tuning conditions, and the rules that take the place of `primary` for them.
    fine_tuning: tuple[str, ...] = ()
    fine_tuning_primary: tuple[MetricRule, ...] = ()
    #: Conditions of another trainer, and those that are paired with none.
    imported: tuple[str, ...] = ()
    unpaired: tuple[str, ...] = ()
    stopping: Stopping = "anytime"
    #: The step up to which a condition is its control. Where none is given, the values show it.
    parts_at: Mapping[str, int] = field(default_factory=dict)
    doses: Mapping[str, tuple[DoseLevel, ...]] = field(default_factory=dict)
    #: Placebos and known harms, which are not ranked.
    checks: tuple[str, ...] = ()
    #: Metrics that are primary only if `primary` names them.
    exploratory: tuple[str, ...] = ()

    def contrast_pairs(self) -> list[tuple[str, str]]:
        """Each condition with its control, and then the further pairs."""
        own = [(condition, control) for condition, control in self.controls.items() if control]
        return list(dict.fromkeys([*own, *self.pairs]))

    def diverged_at(self, metric: str, condition: str) -> list[int]:
        return [
            one.step
            for one in self.diverged
            if one.condition == condition and (one.ends_run or one.metric == metric)
        ]

    def base(self, condition: str) -> str:
        """The condition that a grid crossed to make this one; itself if none did."""
        return self.cells[condition].base if condition in self.cells else condition

    def changes_only_data(self, condition: str) -> bool:
        """It trains under its baseline's settings."""
        _baseline, *others = reversed(lineage(condition, self.controls))
        return {*self.rate_controls, *self.mixed}.isdisjoint(others)

    def training_of(self, condition: str) -> tuple[str, bool]:
        """The same for conditions that have one trainer, optimiser and schedule."""
        *descendants, baseline = lineage(condition, self.controls)
        changed = {*self.rate_controls, *self.mixed}.difference(self.imported)
        source = next((name for name in descendants if name in changed), baseline)
        return source, condition in self.imported

    def rate_contrast_pairs(self) -> list[tuple[str, str]]:
        """Each data condition with each learning-rate control that has the same control."""
        rates = [name for name in self.controls if name in self.rate_controls]
        return [
            (condition, rate)
            for condition, control in self.controls.items()
            if control and condition not in (*rates, *self.mixed)
            for rate in rates
            if self.controls[rate] == control
        ]
