"""The type of most arrays here: documents, examples, positions and counts."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
