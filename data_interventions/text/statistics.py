"""How varied a sequence of tokens or words is, and how often its text is seen."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.text.words import Spans, scramble

NGRAM_SIZES = (2, 3, 4)
#: Ranks past this are left out of the Zipf fit: a tail of ones says only how long the text is.
_ZIPF_RANKS = 1000


def entropy(counts: NDArray[Any]) -> float:
    """In nats."""
    shares = counts[counts > 0] / counts.sum()
    return abs(math.fsum(shares * np.log(shares)))


def zipf_slope(counts: NDArray[Any]) -> float | None:
    """The least-squares slope of log count on log rank, which is -1 under Zipf's law."""
    ranked = np.sort(counts[counts > 0])[::-1][:_ZIPF_RANKS]
    if len(ranked) < 2:
        return None
    ranks = np.log(np.arange(1, len(ranked) + 1))
    ranks -= ranks.mean()
    return math.fsum(ranks * np.log(ranked)) / math.fsum(ranks**2)


def distinct_share(hashes: NDArray[np.uint64]) -> float | None:
    ordered = np.sort(hashes)
    return (1 + int(np.count_nonzero(np.diff(ordered)))) / len(ordered) if len(ordered) else None


def distinct_ngrams(tokens: NDArray[Any]) -> dict[str, float | None]:
    """For each size, the different n-grams as a share of all."""
    spans, starts = Spans(scramble(tokens.astype(np.uint64) + np.uint64(1))), np.arange(len(tokens))
    return {
        f"distinct_{size}grams": distinct_share(
            spans.hashes(starts[: 1 - size], starts[size - 1 :] + 1)
        )
        for size in NGRAM_SIZES
    }


def exposures(starts: Ints, lengths: Ints, own: int | None = None) -> Ints:
    """At each index n, how many positions lie in exactly n of these intervals; 0 at index 0.

    Given `own`, only positions that lie in one of the first so many intervals are counted.
    """

    # An edge is its position, then whether it opens an interval, then whether that one counts.
    def both_edges(at: Ints) -> Ints:
        counted = 1 if own is None else at < own
        return np.concatenate(
            [4 * starts[at] + 2 + counted, 4 * (starts[at] + lengths[at]) + counted]
        )

    edges = arrays.collect(map(both_edges, arrays.positions(0, len(starts))))
    edges.sort()
    histogram, depth, own_depth = np.zeros(1, np.int64), 0, 0
    for here, following in arrays.blocks(edges[:-1], edges[1:]) if len(edges) else ():
        steps = (here & 2) - 1
        depths, own_depths = depth + np.cumsum(steps), own_depth + np.cumsum(steps * (here & 1))
        depth, own_depth = depths[-1], own_depths[-1]
        widths = ((following >> 2) - (here >> 2)) * (own_depths > 0)
        more = np.bincount(depths, widths, len(histogram)).astype(np.int64)
        more[: len(histogram)] += histogram
        histogram = more
    histogram[0] = 0
    return histogram[: np.flatnonzero(histogram).max(initial=0) + 1]
