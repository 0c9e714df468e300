"""Wall and CPU time together, since other work on the machine distorts the first."""

import os
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

#: On the wall, and of CPU in this process and its finished children.
Seconds = NDArray[np.float64]


def clocks() -> Seconds:
    return np.array([time.perf_counter(), time.process_time() + sum(os.times()[2:4])])


def timed(function: Callable[..., object], *arguments: object) -> Seconds:
    start = clocks()
    function(*arguments)
    return clocks() - start


def shown(seconds: Seconds) -> str:
    return f"{seconds[0]:.2f} s ({seconds[1]:.2f} s of CPU)"


def ratio(seconds: Seconds, other: Seconds) -> str:
    return "{:.3g} ({:.3g} by CPU)".format(*(seconds / other))
