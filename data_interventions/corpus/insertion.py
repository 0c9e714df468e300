"""Writing inserted texts over a run's finished stream.

Every other token stays where it was, so a run and its control differ in the inserted texts alone,
and no other operation can change how often those are seen. Only `remove` can take some out.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.corpus.context import Context, Event, Setting
from data_interventions.corpus.draw import Draw, ShortageError
from data_interventions.corpus.recipe import Step
from data_interventions.corpus.shuffle import ranges_read
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.view import Shape
from data_interventions.tables import Row
from shadows_core.errors import InputError

if TYPE_CHECKING:
    from data_interventions.operations.insert import Insert

#: Keeps these random numbers apart from those of the operations and of the rows' order.
_RANDOM_STREAM = 2**31 + 1

_Windowed = tuple[Step, tuple[float, float]]


@dataclass(frozen=True)
class Inserted:
    stream: Stream
    events: list[tuple[Step, Event]]
    #: For each item, how often the stream holds it.
    items: list[Row]


def insert(
    stream: Stream,
    chain: Sequence[_Windowed],
    shape: Shape,
    seed: int,
    setting: Setting,
) -> Inserted:
    """Carry out the `insert` steps, each in its window. A later one moves no earlier one."""
    width, events, offered = shape.sequence_length, [], {}
    used = Counter[int]()
    places = [at for at, (step, _) in enumerate(chain) if step.name == "insert"]
    for number, at in enumerate(places):
        step, window = chain[at]
        operation = cast("Insert", step.operation)
        ranges = ranges_read(shape, seed, *shape.window_steps(window))
        taken = _Rows(ranges // width, used)
        size = len(taken) * width
        # The seed alone decides what is withheld, so that all doses and windows agree on it.
        rng = np.random.default_rng([seed, _RANDOM_STREAM])
        context = Context(setting, step.key, step.fingerprint, size, rng, np.empty(0, np.int64))
        items, texts = operation.choose(context)
        offered[items.documents.tobytes()] = (operation, items, context)
        texts = _not_removed(texts, window, chain[at:], context)
        if not len(texts):
            events += [(step, event) for event in context.events]
            continue

        rng = np.random.default_rng([seed, _RANDOM_STREAM, number + 1])
        if texts.tokens * operation.times > (free := size - taken.total()):
            raise _no_room(step.key, texts, operation.times, free)
        shown = texts.passes(operation.times, rng)
        if (starts := place(shown.lengths.astype(np.int64), taken, width)) is None:
            raise _no_room(step.key, texts, operation.times, free)
        order = np.argsort(-starts)
        shown, ends = shown[order], size - starts[order]
        spans = np.stack([ends - shown.lengths, ends], axis=1)
        inside = stream.select(ranges).replaced(spans, shown.stream(shown.tokens))
        stream = stream.replaced(ranges, inside)

        context.note("added", f"times each text is shown: {operation.times}", shown)
        if len(long := texts[texts.lengths > width]):
            context.note("split", "longer than a row", long)
        events += [(step, event) for event in context.events]
    counts = [row for each in offered.values() for row in _counts(stream, *each)]
    return Inserted(stream, events, counts)


def _not_removed(
    texts: Draw, window: tuple[float, float], later: Sequence[_Windowed], context: Context
) -> Draw:
    for step, (start, end) in later:
        if step.name == "remove" and start < window[1] and window[0] < end and len(texts):
            kept = step.apply(texts, context)
            if len(kept) < len(texts) and (start > window[0] or end < window[1]):
                raise InputError(
                    f"{step.key} lists texts that {context.key} inserts in {list(window)}, and "
                    "cannot take them out of a part of that. Widen its window."
                )
            texts = kept
    return texts


class _Rows:
    """The tokens taken in each row of a window, from its last to its first.

    Backwards, so that texts lie at the ends of rows: a document begins with its separator, and the
    text that it would otherwise be followed by has none.
    """

    def __init__(self, ranges: Ints, used: Counter[int]) -> None:
        """`used` is by the row's number in the run, and lacks the rows that are empty."""
        self._used, self._ranges = used, ranges
        self._ends: list[int] = ranges[::-1, 1].tolist()
        self._firsts: list[int] = [0, *np.cumsum(np.diff(ranges[::-1])).tolist()]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, row: int) -> int:
        return self._used[self._in_run(row)]

    def __setitem__(self, row: int, tokens: int) -> None:
        self._used[self._in_run(row)] = tokens

    def total(self) -> int:
        inside = np.searchsorted(self._ranges.ravel(), list(self._used), side="right") % 2
        return int(inside @ list(self._used.values()))

    def _in_run(self, row: int) -> int:
        which = bisect_right(self._firsts, row) - 1
        return self._ends[which] - 1 - (row - self._firsts[which])


def place(sizes: Ints, used: Ints | _Rows, width: int) -> Ints | None:
    """Where each text starts, spread evenly over rows of which `used` has the tokens taken.

    A text that fits in a row is never divided between two, since the model would then see an
    answer without its question. `used` is brought up to date. None if there is too little room.
    """
    rows, ends = len(used), np.cumsum(sizes)
    due = ((ends - sizes) / ends[-1] * rows).astype(np.int64)
    starts, reached = [], 0
    for size, earliest in zip(sizes.tolist(), due.tolist(), strict=True):
        first = max(reached, earliest)
        for reached in range(first, first + rows):  # past the last row, it fills earlier gaps
            row = reached % rows
            start = row * width + int(used[row])
            last = (start + size - 1) // width
            if last == row or (
                size > width and last < rows and not any(used[n + 1] for n in range(row, last))
            ):
                break
        else:
            return None
        for filled in range(row, last):
            used[filled] = width
        used[last] = start + size - last * width
        starts.append(start)
    return np.array(starts)


def _no_room(key: str, texts: Draw, times: int, free: int) -> ShortageError:
    wanted = texts.tokens * times
    cause = " That is too few, since no text is divided between rows that would fit in one."
    return ShortageError(
        f"{key}: showing {len(texts):,} texts {times:,} times takes {wanted:,} tokens, and its "
        f"window has {free:,}.{cause * (wanted <= free)} Widen the window, lower times, or take "
        "fewer texts: a benchmark has `limit`, and a source `max_records`."
    )


def _counts(stream: Stream, operation: "Insert", items: Draw, context: Context) -> Iterator[Row]:
    """Measured on the stream, and not taken from the settings."""
    firsts = context.registry.copies(items.documents)
    low, high = firsts.min(), firsts.max()
    own = (low <= stream.documents) & (stream.documents <= high)
    documents, lengths = (arrays.compress(own, one) for one in (stream.documents, stream.lengths))
    tokens = arrays.bincount(documents - low, lengths, high - low + 1)
    times = tokens[firsts - low].astype(np.int64) // items.lengths
    for number, document in enumerate(context.read(items)):
        yield {
            "benchmark": operation.benchmark,
            "split": operation.benchmark and operation.split,
            "item": document.fields.get("id", number),
            "tokens": items.lengths[number],
            "times": times[number],
        }
