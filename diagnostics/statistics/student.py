"""Student's t test and interval, of numbers or of arrays."""

import numpy as np
import scipy  # its parts load when they are used, which spares `shadows inspect` their import
from numpy.typing import NDArray

LEVEL = 0.05

Numbers = float | NDArray[np.float64]


def critical_t(freedom: float, level: float = LEVEL) -> float:
    return float(t_interval(0.0, 1.0, freedom, level)[1])


def t_interval(
    mean: Numbers, error: Numbers, freedom: Numbers, level: float = LEVEL
) -> tuple[Numbers, Numbers]:
    half_width = -scipy.special.stdtrit(freedom, level / 2) * error
    return mean - half_width, mean + half_width


def t_test(mean: Numbers, error: Numbers, freedom: Numbers) -> Numbers:
    """The two-sided p. With no error it is 1 for a mean of 0, and 0 for any other."""
    with np.errstate(divide="ignore"):
        p: Numbers = 2 * scipy.special.stdtr(freedom, -np.divide(np.abs(mean), error + (mean == 0)))
    return p
