"""The array types of this package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

#: Weights: float32, which holds float16 and bfloat16 exactly, or float64.
Weights: TypeAlias = NDArray[np.floating[Any]]
Float64: TypeAlias = NDArray[np.float64]
