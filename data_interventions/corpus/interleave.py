"""Orders in which each group of documents keeps its share from start to end."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Floats, Ints
from data_interventions.corpus.draw import Draw, ShortageError


def interleave(draw: Draw, groups: NDArray[Any], quotas: Floats, later: Floats) -> Draw:
    """First each group's quota of tokens, spread evenly; then the rest, at the rates `later`.

    Within a group the order stays as it is.
    """
    parts = zip(draw.grouped(groups, len(quotas)), quotas, later, strict=True)
    return Draw.merge((part, _times(part, quota, rate)) for part, quota, rate in parts)


def _times(part: Draw, quota: float, later: float) -> Floats:
    times = arrays.blockwise(_point_inside, part.documents, part.lengths, part.ends)
    within, beyond = np.split(times, [times.searchsorted(quota)])
    within /= quota
    beyond -= quota
    beyond /= later
    beyond += 1
    return times


def _point_inside(documents: Ints, lengths: NDArray[np.int32], ends: Ints) -> Floats:
    """Placing each document by an arbitrary point inside it favours neither short nor long ones."""
    inside = (documents.astype(np.uint16) * np.uint16(40503)).astype(np.float32)
    inside *= np.float32(2**-16)
    np.multiply(inside, lengths, out=inside, dtype=np.float32)
    return np.asarray(np.subtract(ends, inside, dtype=np.float64))


def scheduled(parts: Iterable[Draw], first: Floats, last: Floats) -> Draw:
    """All of each part, at a rate that moves in a straight line from `first` to `last`."""

    def timed(part: Draw, start: float, end: float) -> tuple[Draw, Floats]:
        def times(progress: Floats) -> Floats:
            # By time t, a part has given start * t + (end - start) * t**2 / 2. This solves for t.
            given = progress * (start + end) / 2
            return 2 * given / (start + np.sqrt(start**2 + 2 * (end - start) * given))

        return part, arrays.blockwise(times, part.progress)

    return Draw.merge(timed(*each) for each in zip(parts, first, last, strict=True))


def apportion(total: int, shares: Floats) -> Ints:
    """Whole numbers that add up to `total`, each less than 1 from its share."""
    whole, remainders = np.divmod(total * shares, 1)
    counts: Ints = whole.astype(np.int64)
    counts[np.argsort(-remainders, kind="stable")[: total - counts.sum()]] += 1
    return counts


def equal_quotas(sizes: Floats, total: float) -> Floats:
    """Equal parts of `total`, except that none exceeds its size."""
    ascending = np.sort(sizes)
    levels = (total - np.cumsum(ascending) + ascending) / np.arange(len(sizes), 0, -1)
    reachable = levels[levels <= ascending]
    return np.minimum(sizes, reachable[0]) if len(reachable) else sizes


def weighted_quotas(
    weights: Mapping[str, float], sizes: Mapping[str, float], total: float, repeats: bool
) -> dict[str, float]:
    """Each source's part of `total` by weight. Without `repeats`, it must have that much."""
    quotas = {name: total * weight / sum(weights.values()) for name, weight in weights.items()}
    for name, quota in quotas.items():
        if len(quotas) > 1 and not repeats and sizes[name] < quota:
            key = name if name == "source" else f"source.mix.{name}"
            raise ShortageError(
                f"{key} is too small for its weight: it needs {quota:,.0f} tokens and has "
                f"{sizes[name]:,.0f}. Add text, or lower {key}.weight or training.steps."
            )
    return quotas
