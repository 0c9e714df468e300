"""What each condition of a study declares, as far as the comparison and the report need it."""

from collections.abc import Sequence
from dataclasses import dataclass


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

    @property
    def window(self) -> range:
        """The steps at which its data may differ from its control's."""
        return range(*self.window_steps) if self.operations else range(0)

    @property
    def is_rate_control(self) -> bool:
        """It changes how its control's data is learnt, and not the data."""
        return bool(self.control and self.declared and not self.operations)

    @property
    def is_mixed(self) -> bool:
        """It changes both, so that a difference from its control cannot be laid to the data."""
        return bool(self.control and self.declared and self.operations)


def controls_of(design: Sequence[Declaration]) -> dict[str, str | None]:
    return {declaration.name: declaration.control for declaration in design}
