"""Which matrices of two models belong together, and a check that they really do."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from diagnostics.weights.matrices import Key, Matrix
from diagnostics.weights.tensors import Weights

_SAMPLE_SIZE = 2048
#: Standard errors by which another layer must lead in the sample to be measured in full.
_LEAD = 3.0


@dataclass(frozen=True)
class Unpaired:
    matrix: Matrix
    reason: str


def pair(
    own: Mapping[Key, Matrix], reference: Mapping[Key, Matrix]
) -> tuple[list[Key], list[Unpaired]]:
    """The keys that both models have with one shape, and every other matrix of either."""
    paired, unpaired = [], []
    for key, matrix in own.items():
        if key not in reference:
            unpaired.append(Unpaired(matrix, "only in the model"))
        elif matrix.shape != (other := reference[key].shape):
            shapes = "{} × {} in the model, {} × {} in the reference".format(*matrix.shape, *other)
            unpaired.append(Unpaired(matrix, f"another shape: {shapes}"))
        else:
            paired.append(key)
    unpaired += [Unpaired(m, "only in the reference") for k, m in reference.items() if k not in own]
    return paired, unpaired


def sample(matrix: Weights) -> NDArray[np.float32]:
    """Entries from the same places in every matrix of this size, centred and of length 1.

    The dot product of two samples estimates their matrices' correlation, which spares reading
    every layer against every other.
    """
    entries = matrix.ravel()[_sample_places(matrix.size)].astype(np.float64)
    entries -= entries.mean()
    return np.asarray(entries / (np.linalg.norm(entries) or 1.0), np.float32)


@cache
def _sample_places(size: int) -> NDArray[np.int64]:
    return np.sort(np.random.default_rng(0).choice(size, min(size, _SAMPLE_SIZE), replace=False))


def rival(
    own: NDArray[np.float32], layers: Mapping[Key, NDArray[np.float32]], partner: Key
) -> Key | None:
    """The layer whose sample is clearly closer to `own` than its partner's is, if there is one."""
    correlations = np.clip(np.stack(list(layers.values())) @ own, -0.999999, 0.999999)
    # In standard errors of Fisher's z, which are the same at any correlation.
    scores = np.arctanh(correlations) * np.sqrt(max(len(own) - 3, 1))
    keys, best = list(layers), int(scores.argmax())
    # The best of many unrelated layers leads by chance, so it must also be far from zero.
    leads = scores[best] - scores[keys.index(partner)] > _LEAD and scores[best] > 2 * _LEAD
    return keys[best] if leads else None
