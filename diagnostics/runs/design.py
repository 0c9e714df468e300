"""What each condition declares, as far as the audit, the analysis and the report need it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from shadows_core.errors import InputError

#: The training settings that a learning-rate control may change.
SCHEDULE_KEYS = frozenset(
    {"learning_rate", "schedule", "warmup_fraction", "decay_fraction", "final_rate_fraction"}
)
#: Among runs from elsewhere, a condition of this name changes the learning rate and not the data.
RATE_CONTROL = "lr_control"


@dataclass(frozen=True)
class Dose:
    """A share of the tokens in a benchmark's own format."""

    benchmark: str
    share: float
    #: The same for conditions that differ in nothing but the share.
    series: str = ""
    #: The text is the benchmark's test split.
    contaminated: bool = False


@dataclass(frozen=True)
class DoseLevel:
    """A condition's place among those that differ in one number alone."""

    #: The condition that was given several values of the setting.
    base: str
    setting: str
    value: float


@dataclass(frozen=True)
class Insertion:
    """A benchmark's items, each shown so many times. Several windows count as one."""

    benchmark: str
    times: int
    window_steps: tuple[int, int]


@dataclass(frozen=True)
class Declaration:
    """A condition's declared difference from its control."""

    name: str
    #: None for a baseline.
    control: str | None = None
    #: The names of its data operations.
    operations: tuple[str, ...] = ()
    #: The steps in which they apply: the first, and one past the last, counted from 0.
    window_steps: tuple[int, int] = (0, 0)
    #: The training settings that it overrides.
    declared: tuple[str, ...] = ()
    doses: tuple[Dose, ...] = ()
    kind: Literal["pretraining", "fine_tuning"] = "pretraining"
    #: The condition whose data and settings it inherits, if that is not its control.
    base: str | None = None
    #: For a cell of a grid, the condition that the grid crossed.
    crossed: str | None = None
    #: For a cell of a grid, its level of each factor. Cells come in the order of their levels.
    factors: dict[str, str] = field(default_factory=dict)
    #: It checks the instrument: a placebo must not be found different, and a known harm must.
    check: Literal["placebo", "harm"] | None = None
    #: Where the two sides' operations have several windows; `window_steps` then spans them all.
    windows: tuple[tuple[int, int], ...] = ()
    #: Those that it has and its control lacks.
    insertions: tuple[Insertion, ...] = ()
    #: It is a row of a study whose runs another trainer made, of which the fields above are silent.
    imported: bool = False
    #: For a matched placebo, the condition that it is matched to; in a grid, the one crossed.
    placebo_of: str | None = None
    #: Its runs share neither initial weights nor data order with any others.
    unpaired: bool = False
    #: The checks of the audit that it may fail.
    waived: tuple[str, ...] = ()
    #: One for each setting of its operations that was given as a list of numbers.
    dose_levels: tuple[DoseLevel, ...] = ()

    @property
    def window(self) -> range:
        """The steps at which its data may differ from its control's."""
        return range(*self.window_steps) if self.operations else range(0)

    def may_differ_at(self, step: int) -> bool:
        return any(a <= step < b for a, b in self.windows) if self.windows else step in self.window

    @property
    def is_rate_control(self) -> bool:
        """It changes its control's learning rate or schedule, and nothing else."""
        return self.changes_training and not self.operations and {*self.declared} <= SCHEDULE_KEYS

    @property
    def changes_training(self) -> bool:
        return bool(self.control and self.declared)

    @property
    def is_mixed(self) -> bool:
        """A difference from its control can be laid neither to the data nor to the rate alone."""
        return self.imported or (self.changes_training and not self.is_rate_control)


def with_runs(design: Sequence[Declaration], started: Collection[str]) -> tuple[Declaration, ...]:
    """Without the conditions of which no run started. What had one as its control now has none."""
    kept = {one.name: one for one in design if one.imported or one.name in started}
    return tuple(
        one if one.control in kept else replace(one, control=None) for one in kept.values()
    )


def against_control(
    conditions: Mapping[str, tuple[str, Mapping[str, str]]],
    control: str,
    rate_controls: Collection[str] = (),
) -> tuple[Declaration, ...]:
    """The design of runs from elsewhere: each against the control's cell at the same levels.

    `conditions` has, by name, the condition that a grid crossed and its levels, if there are any.
    """
    baselines = {(*at.items(),): name for name, (base, at) in conditions.items() if base == control}
    design = []
    for name, (base, levels) in conditions.items():
        if (baseline := baselines.get((*levels.items(),))) is None:
            setting = ", ".join(f"{factor}={level}" for factor, level in levels.items())
            raise InputError(
                f'"{base}" has rows with {setting}, and the control "{control}" has none. '
                "Add the control's, or leave those rows out."
            )
        design.append(
            Declaration(
                name,
                None if name == baseline else baseline,
                declared=("learning_rate",) if base in rate_controls else (),
                crossed=base if levels else None,
                factors=dict(levels),
            )
        )
    return tuple(sorted(design, key=lambda one: one.control is not None))


def controls_of(design: Sequence[Declaration]) -> dict[str, str | None]:
    return {declaration.name: declaration.control for declaration in design}


def matched_placebos(design: Sequence[Declaration], pairs: Sequence[Declaration]) -> dict[str, str]:
    """By condition, the name of the placebo that it is set against."""
    by_name = {one.name: one for one in design}
    return {
        one.name: str(one.control)
        for one in pairs
        if by_name[str(one.control)].placebo_of == (by_name[one.name].crossed or one.name)
    }
