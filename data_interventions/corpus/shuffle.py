"""Which rows of a run's text each step reads, when rows are shuffled across steps.

Rows are shuffled within blocks of steps. The order depends on the seed and the shape alone, so all
conditions share it, and one that is added later cannot move another's rows. A condition's own text
takes the place of exactly those rows that its window's steps read.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.view import Shape

#: Blocks end at every twentieth of training, so that the usual windows cut none.
_PARTS = 20
_LONGEST_BLOCK = 128
#: Keeps these random numbers apart from those of the operations, which count from 0.
_RANDOM_STREAM = 2**31


def blocks(steps: int) -> list[tuple[int, int]]:
    """The first step of each block, and the first after it."""
    edges = [0]
    for first, end in pairwise(round(part / _PARTS * steps) for part in range(_PARTS + 1)):
        count = math.ceil((end - first) / _LONGEST_BLOCK)
        edges += [first + (end - first) * (block + 1) // count for block in range(count)]
    return list(pairwise(edges))


def in_training_order(text: Stream, shape: Shape, seed: int) -> Stream:
    """A run's text as its batches hold it."""
    if not shape.shuffle_rows:
        return text
    width, size = shape.sequence_length, shape.step_tokens

    def shuffled(first: int, end: int, *whole: int) -> Stream:
        starts = _rows(shape, seed, first, end, *whole) * width - first * size
        ranges = np.stack([starts, starts + width], axis=1)
        return text.between(first * size, end * size).select(ranges)

    return Stream.join(shuffled(*block) for block in _own_blocks(shape))


def ranges_read(shape: Shape, seed: int, first: int, end: int) -> Ints:
    """The ranges of a run's text that these steps read: a start and an end each, ascending."""
    size = shape.batch_size
    if not shape.shuffle_rows or first == end:
        return np.array([[first * shape.step_tokens, end * shape.step_tokens]])
    pieces = []
    for low, high, *whole in _own_blocks(shape):
        if first <= low and high <= end:
            pieces.append(np.array([[low, high]]) * size)
        elif low < end and first < high:
            rows = _rows(shape, seed, low, high, *whole)
            rows = np.sort(rows[max(first - low, 0) * size : (end - low) * size])
            pieces.append(np.stack([rows, rows + 1], axis=1))
    starts, ends = np.concatenate(pieces).T * shape.sequence_length
    is_gap = starts[1:] != ends[:-1]
    return np.stack([starts[np.r_[True, is_gap]], ends[np.r_[is_gap, True]]], axis=1)


def _own_blocks(shape: Shape) -> Iterator[tuple[int, int, int, int]]:
    """Each block's edges within the run, and its edges before a branch's ends cut it."""
    period = shape.period or shape.steps
    for start in range(-(shape.offset % period), shape.steps, period):
        for low, high in ((start + low, start + high) for low, high in blocks(period)):
            if high > 0 and low < shape.steps:
                yield max(low, 0), min(high, shape.steps), low, high


def _rows(shape: Shape, seed: int, first: int, end: int, low: int, high: int) -> Ints:
    size, rng = shape.batch_size, np.random.default_rng([seed, _RANDOM_STREAM, low + shape.offset])
    order = arrays.permutation((high - low) * size, rng)
    if (first, end) != (low, high):
        order = order[(first - low) * size : (end - low) * size].argsort().argsort()
    rows: Ints = first * size + order
    return rows
