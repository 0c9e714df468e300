"""From a chain of conditions to a run's tokens.

Outside its window a condition keeps its control's tokens. Inside, its operations are offered the
control's own documents and then its reserve, less all text that the control uses outside.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from data_interventions.corpus.base import Base
from data_interventions.corpus.context import Context, Event, Setting
from data_interventions.corpus.draw import Draw, ShortageError
from data_interventions.corpus.recipe import Step
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.view import Shape
from data_interventions.pool.store import Ints

_ATTEMPTS = 12
_NOTHING = np.empty(0, np.int64)


@dataclass(frozen=True)
class Layer:
    """A condition's operations and their window."""

    steps: tuple[Step, ...]
    window: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class Plan:
    stream: Stream
    #: What each operation of the chain did, in order.
    events: list[tuple[Step, Event]]


@dataclass(frozen=True)
class _Window:
    """Layers with one window. They run as one chain, so a later one can ask an earlier for more."""

    start: int
    end: int
    layers: tuple[Layer, ...]
    #: The place of its first operation in the whole chain, which seeds it.
    position: int
    offer: Draw | None = None
    outside: Ints | None = None

    @property
    def is_sized(self) -> bool:
        """Whether an operation makes only as much text as it is asked for."""
        return any(hasattr(s.operation, "needs") for layer in self.layers for s in layer.steps)


def plan_corpus(layers: Sequence[Layer], shape: Shape, seed: int, setting: Setting) -> Plan:
    """The tokens of the last condition in a chain of controls."""
    first, *others = _windows(layers, shape)
    first = replace(first, offer=setting.library.add(setting.library.main))
    draw, events = _fill(first, seed, setting)
    stream, done = draw.stream(shape.tokens), [(first, draw)]
    for window in others:
        window, draw, more = _fill_inside(window, stream, done, seed, setting)
        done.append((window, draw))
        events += more
        assert window.offer is not None
        inside = draw.stream(window.end - window.start)
        # Operations that changed nothing leave the control as it is, so the audit can say so.
        if not _same(inside, window.offer.stream(inside.tokens)):
            before, after = (
                stream.between(0, window.start),
                stream.between(window.end, shape.tokens),
            )
            stream = Stream.join(before, inside, after)
    return Plan(stream, events)


def _windows(layers: Sequence[Layer], shape: Shape) -> list[_Window]:
    windows, position = (
        [_Window(0, shape.tokens, (Layer((Step("source", Base(), key="source"),)),), 0)],
        1,
    )
    for layer in layers:
        start, end = (step * shape.step_tokens for step in shape.window_steps(layer.window))
        if (start, end) == (windows[-1].start, windows[-1].end):
            # The base belongs to the baseline, whose operations may make a small pool suffice.
            held = windows[-1].layers
            merged = (Layer(held[0].steps + layer.steps),) if layer is layers[0] else (*held, layer)
            windows[-1] = replace(windows[-1], layers=merged)
        elif layer.steps:
            windows.append(_Window(start, end, (layer,), position))
        position += len(layer.steps)
    return windows


def _run(
    window: _Window, tokens: int, seed: int, setting: Setting
) -> tuple[Draw, list[tuple[Step, Event]]]:
    steps, demands = [], []
    for layer in reversed(window.layers):
        demand = tokens  # a control's operations work as they do in its own run
        for step in reversed(layer.steps):
            steps.append(step)
            demands.append(demand)
            demand = getattr(step.operation, "needs", int)(demand)
    assert window.offer is not None
    draw, events = window.offer, []
    outside = _NOTHING if window.outside is None else window.outside
    for position, (step, demand) in enumerate(zip(steps[::-1], demands[::-1], strict=True)):
        rng = np.random.default_rng([seed, window.position + position])
        context = Context(setting, step.key, step.fingerprint, demand, rng, outside)
        draw = step.operation.apply(draw, context) if len(draw) else draw
        events += [(step, event) for event in context.events]
    return draw, events


def _fill(window: _Window, seed: int, setting: Setting) -> tuple[Draw, list[tuple[Step, Event]]]:
    budget = window.end - window.start
    asked, most = budget, 0
    for _ in range(_ATTEMPTS):
        draw, events = _run(window, asked, seed, setting)
        if draw.tokens >= budget:
            return draw, events
        is_stuck, most = draw.tokens <= most, max(most, draw.tokens)
        if is_stuck or not window.is_sized:
            break
        asked = math.ceil(1.01 * asked * budget / draw.tokens)
    raise _shortage(window, most, events, setting)


def _fill_inside(
    window: _Window, control: Stream, done: list[tuple[_Window, Draw]], seed: int, setting: Setting
) -> tuple[_Window, Draw, list[tuple[Step, Event]]]:
    library = setting.library
    inside = control.between(window.start, window.end)
    outside = Stream.join(
        control.between(0, window.start), control.between(window.end, control.tokens)
    ).documents
    own = Draw(inside.documents, inside.lengths.astype(np.int32))[inside.skips == 0]
    # The reserve is that of the nearest control whose operations span this window.
    donor, draw = next(
        (w, d) for w, d in done[::-1] if w.start <= window.start < window.end <= w.end
    )
    reserve = draw[draw.count(donor.end - donor.start) :]
    for growth in (2, 4, 8, None):
        taken = np.zeros(library.size, bool)
        taken[library.originals(outside)] = True
        free = own[~taken[library.originals(own.documents)]]
        taken[library.originals(inside.documents)] = True
        offer = Draw.join(free, reserve[~taken[library.originals(reserve.documents)]])
        window = replace(window, offer=offer, outside=outside)
        try:
            return window, *_fill(window, seed, setting)
        except ShortageError as shortage:
            if growth is None or not donor.is_sized:
                raise
            try:
                reserve, _ = _run(donor, growth * (donor.end - donor.start), seed, setting)
            except ShortageError:
                raise shortage from None
    raise AssertionError("unreachable")


def _same(one: Stream, other: Stream) -> bool:
    return np.array_equal(one.documents, other.documents) and np.array_equal(one.ends, other.ends)


def _shortage(
    window: _Window, most: int, events: list[tuple[Step, Event]], setting: Setting
) -> ShortageError:
    facts = [f"The pool has {setting.library.main.tokens:,} tokens."]
    if window.outside is not None and window.offer is not None:
        facts.append(f"Besides what the control uses outside the window, {window.offer.tokens:,}.")
    facts += [
        f"{step.name} dropped {event.tokens:,} ({event.reason})."
        for step, event in events
        if event.action == "dropped" and event.tokens
    ]
    what = "the run" if window.outside is None else "its window"
    return ShortageError(
        f"too little text: {what} needs {window.end - window.start:,} tokens, and only {most:,} "
        f"are available. {' '.join(facts)} Add text to the source, lower training.steps, or ask "
        "for repetition with {op: repeat, times: N}."
    )
