"""Random removal: the control for any operation that drops text and refills the window."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from shadows_core.errors import InputError


def check_fraction(fraction: float) -> None:
    if not 0 < fraction <= 1:
        raise InputError(f"fraction is {fraction:g}, but should be above 0 and up to 1.")


def choose(
    among: NDArray[np.bool_], fraction: float, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """A random `fraction` of the places marked."""
    if fraction == 1:
        return among
    count, chosen = int(among.sum()), np.zeros(len(among), bool)
    chosen[among] = arrays.marks(count, rng.choice(count, round(fraction * count), replace=False))
    return chosen


@dataclass(frozen=True)
class RandomRemoval:
    fraction: float

    def __post_init__(self) -> None:
        check_fraction(self.fraction)

    def apply(self, draw: Draw, context: Context) -> Draw:
        # The window and the reserve are thinned apart, so that the window's fraction is exact.
        in_window = np.arange(len(draw)) < draw.count(context.tokens)
        unwanted = choose(in_window, self.fraction, context.rng)
        unwanted = unwanted | choose(~in_window, self.fraction, context.rng)
        return context.drop(draw, unwanted, "chosen at random")
