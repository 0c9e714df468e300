"""Distributing rows among buckets, on which sorting and random access both rest.

Each block of rows is written once, ordered by bucket. A bucket is then one piece of each block. So
files are only ever appended to, and are read in long stretches.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from data_interventions.out_of_core.array import Array, blocks, pieces
from data_interventions.out_of_core.files import collect_columns


@dataclass(frozen=True)
class Buckets:
    columns: Sequence[Array]
    #: The rows that each block has in each bucket.
    counts: Array

    @classmethod
    def of(
        cls,
        columns: Sequence[Array],
        bucket_of: Callable[[Array], Array],
        count: int,
        rows: int | None = None,
        with_order: bool = False,
    ) -> "Buckets":
        """By the first column. `with_order` adds a last one: each row's place in its block."""
        counts = []

        def ordered() -> Iterator[list[Array]]:
            for block in blocks(*columns, rows=rows):
                numbers = bucket_of(block[0]).astype(np.min_scalar_type(count))
                order = np.argsort(numbers, kind="stable")  # by radix, for numbers this narrow
                ends = np.searchsorted(
                    numbers.take(order), np.arange(count + 1, dtype=numbers.dtype)
                )
                counts.append(np.diff(ends).astype(np.int32))
                moved = [column.take(order, axis=0) for column in block]
                yield [*moved, order.astype(np.int32)] if with_order else moved

        stored = collect_columns(ordered())
        return cls(stored, np.array(counts))

    def __iter__(self) -> Iterator[list[Array]]:
        """The columns of each bucket. Its rows are in the order in which they came."""
        sizes = self.counts.sum(axis=1, dtype=np.int64)
        starts = np.cumsum(sizes) - sizes
        for counts in self.counts.T:
            yield [pieces([column] * len(counts), starts, counts) for column in self.columns]
            starts = starts + counts
