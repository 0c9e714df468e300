"""The table of runs: all that the stages, the planner, the audit and the report know of a study."""

from dataclasses import dataclass, field
from typing import Any, Literal

from diagnostics.runs.readers.manifest import ImportedRun
from pipeline.layout import TRIAL, Layout, Run
from train.config import ModelConfig, TrainingConfig


@dataclass(frozen=True)
class Scratch:
    """Random weights, drawn from the run's seed."""


@dataclass(frozen=True)
class Released:
    """A model on the Hub or in a folder."""

    name: str
    revision: str | None


@dataclass(frozen=True)
class Branch:
    """A point of another condition's run, its trunk."""

    condition: str
    step: int
    #: Whether the optimiser's state goes on too.
    optimizer: bool = False
    #: Whether it reads the data from the beginning, whatever the trunk has read.
    repeat: bool = False
    #: The one seed of the trunk that all seeds leave from; with None, each leaves from its own.
    seed: int | None = None
    #: The folder of the study that has the trunk, if that is another.
    study: str | None = None

    def run(self, seed: int) -> Run:
        return Run(self.condition, seed if self.seed is None else self.seed)


Start = Scratch | Released | Branch


@dataclass(frozen=True)
class Condition:
    """What the runs of one condition share: a row of the table for each of its seeds."""

    name: str
    label: str
    seeds: tuple[int, ...]
    model: ModelConfig
    training: TrainingConfig
    #: The pool's tokens, or instruction examples.
    reads: Literal["tokens", "examples"]
    start: Start
    #: Its own operations, which apply within its window to the data of its base.
    data: tuple[dict[str, Any], ...]
    window: tuple[float, float]
    #: The training keys that it sets itself.
    declared: tuple[str, ...]
    #: The condition whose data and settings it inherits.
    base: str | None
    #: The condition that it is tested against.
    compare_to: str | None
    #: The condition of which this is a cell, or else itself.
    origin: str
    #: Its place in the configuration, which all doses and cells of one entry share.
    key: str
    #: Its level of each factor of the grid.
    factors: dict[str, str] = field(default_factory=dict)
    check: Literal["placebo", "harm"] | None = None
    #: For a matched placebo, the `origin` of the condition that it is matched to.
    placebo_of: str | None = None
    #: The fractions of its steps at which its state is kept, for branches that come later.
    keep_states: tuple[float, ...] = ()

    @property
    def reported(self) -> bool:
        """False for a trial of `shadows tune`, which neither DVC nor any table of results has."""
        return TRIAL not in self.name

    @property
    def is_question(self) -> bool:
        """Placebos and known harms test the instrument, and sampled mixtures serve a fit."""
        return not (self.check or self.placebo_of or self.key == "mixtures")

    @property
    def needs_seeds_of(self) -> list[str]:
        """The conditions that must have a run with each of its seeds."""
        trunk = self.trunk_here
        names = (self.compare_to, trunk.condition if trunk and trunk.seed is None else None)
        return [name for name in names if name]

    @property
    def first_step(self) -> int:
        """A branch's steps go on from its trunk's. Those of fine-tuning count from 0."""
        return self.start.step if isinstance(self.start, Branch) and self.reads == "tokens" else 0

    @property
    def last_step(self) -> int:
        return self.first_step + self.training.steps

    @property
    def checkpoint_steps(self) -> tuple[int, ...]:
        return tuple(self.first_step + step for step in self.training.checkpoint_steps)

    @property
    def trunk_here(self) -> Branch | None:
        """Its start, if that is a run of this study."""
        return self.start if isinstance(self.start, Branch) and not self.start.study else None

    def step_at(self, fraction: float) -> int:
        return self.first_step + round(fraction * self.training.steps)

    @property
    def window_steps(self) -> tuple[int, int]:
        return self.step_at(self.window[0]), self.step_at(self.window[1])

    @property
    def runs(self) -> list[Run]:
        return [Run(self.name, seed) for seed in self.seeds]


@dataclass(frozen=True)
class ImportedCondition:
    """A condition whose runs another trainer made. Only the comparison and the report see it."""

    name: str
    label: str
    runs: tuple[ImportedRun, ...]
    compare_to: str | None
    #: Its runs share neither initial weights nor data order with any others.
    unpaired: bool
    #: Globs of the scores to keep from its files; with none, all.
    metrics: tuple[str, ...]
    #: The checks of the audit that may fail.
    waive: tuple[str, ...]
    #: Its checkpoints are scored on the study's benchmarks.
    evaluate: bool

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(run.seed for run in self.runs)


@dataclass(frozen=True)
class PlannedContrast:
    """An effect to test: a condition less its control, seed by seed."""

    condition: str
    control: str
    #: The conditions whose operations one side has and the other lacks.
    interventions: tuple[str, ...]
    #: The training keys in which the two may differ.
    declared: tuple[str, ...]


@dataclass(frozen=True)
class RunTable:
    #: Each comes after its base, its control and the condition that it starts from.
    conditions: dict[str, Condition]
    #: Each condition against its own control, and then the further pairs.
    contrasts: tuple[PlannedContrast, ...] = ()
    #: The condition of each trial in the ledger's open round.
    trials: tuple[str, ...] = ()
    imported: dict[str, ImportedCondition] = field(default_factory=dict)
    #: Each contrast that has an imported side, as a condition and its control.
    imported_contrasts: tuple[tuple[str, str], ...] = ()

    @property
    def runs(self) -> list[Run]:
        return [run for condition in self.conditions.values() for run in condition.runs]

    @property
    def reported(self) -> list[Condition]:
        return [condition for condition in self.conditions.values() if condition.reported]

    def lineage(self, name: str) -> list[Condition]:
        """The chain of bases from the root down to this condition, itself included."""
        condition = self.conditions[name]
        return [*(self.lineage(condition.base) if condition.base else []), condition]

    def trunks(self, name: str) -> list[Condition]:
        """The conditions of this study that a branch has been through, the latest first."""
        start = self.conditions[name].trunk_here
        return [self.conditions[start.condition], *self.trunks(start.condition)] if start else []


def matrix_of(table: RunTable) -> dict[str, Any]:
    """What `dvc.yaml` loops over: an item a run, with the folders that its stages depend on."""
    rows = {str(run): _item(one, run) for one in table.reported for run in one.runs}
    return {"rows": {"all": rows}}


def _item(condition: Condition, run: Run) -> dict[str, Any]:
    layout = Layout.relative()
    data = start = layout.pool
    if condition.reads == "examples":
        data, start = layout.instructions, layout.examples
    # DVC wants as many dependencies for each item. A view names its data by their content, so a
    # trunk can take their place.
    if trunk := condition.trunk_here:
        start = layout.run(trunk.run(run.seed))
    folders = {"data": data.as_posix(), "start": start.as_posix()}
    return {"condition": run.condition, "seed": run.seed, **folders}
