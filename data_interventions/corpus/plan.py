"""From a chain of conditions to a run's tokens.

Outside its window a condition keeps its control's tokens. Inside, its operations are offered the
control's own documents and then its reserve, less all text that the control uses outside. With a
target that text is offered too, last, since the real run would read it again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np

from data_interventions import arrays
from data_interventions.arrays import Array, Ints, Mask
from data_interventions.corpus.context import LACKED, Context, Event, Setting
from data_interventions.corpus.draw import Draw, ShortageError
from data_interventions.corpus.insertion import insert
from data_interventions.corpus.interleave import interleave, weighted_quotas
from data_interventions.corpus.recipe import Step
from data_interventions.corpus.shuffle import ranges_read
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.target import Epochs, is_sample, subset, unread_first
from data_interventions.corpus.view import Shape
from data_interventions.operations import selects
from data_interventions.tables import Row
from shadows_core.errors import InputError

_TOLERANCE = 0.01
_LARGEST_GROWTH = 16
#: Keeps the order of a target's passes apart from all other random numbers.
_RANDOM_STREAM = 2**31 + 2

_Result = tuple[Draw, list[tuple[Step, Event]]]


@dataclass(frozen=True)
class Layer:
    """A condition's operations and their window."""

    steps: tuple[Step, ...]
    window: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class CorpusPlan:
    #: Before its rows are shuffled, if they are.
    stream: Stream
    #: What each operation of the chain did, in order.
    events: list[tuple[Step, Event]]
    #: Each item that was inserted or withheld.
    insertions: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class _Window:
    """Layers with one window. They run as one chain, so a later one can ask an earlier for more."""

    start: int
    end: int
    layers: tuple[Layer, ...]
    #: The place of its first operation in the whole chain, which seeds it.
    position: int
    offer: Draw
    #: The control's documents outside the window.
    outside: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    #: Whether its offer has all the text that the run may read.
    is_offered_all: bool = True

    @property
    def steps(self) -> list[Step]:
        return [step for layer in self.layers for step in layer.steps]

    @property
    def leading(self) -> list[Step]:
        """The operations before the first that makes only as much text as it is asked for."""
        return list(takewhile(lambda step: not hasattr(step.operation, "needs"), self.steps))

    def with_step(self, place: int, step: Step) -> "_Window":
        """With one more operation after so many, in the layer of the one before it."""
        layers = list(self.layers)
        for number, layer in enumerate(layers):
            if place <= len(layer.steps):
                steps = (*layer.steps[:place], step, *layer.steps[place:])
                layers[number] = replace(layer, steps=steps)
                break
            place -= len(layer.steps)
        return replace(self, layers=tuple(layers))

    def spans(self, other: "_Window") -> bool:
        return self.start <= other.start < other.end <= self.end

    @property
    def is_sized(self) -> bool:
        """Whether an operation makes only as much text as it is asked for."""
        return len(self.leading) < len(self.steps)

    @property
    def gives_all(self) -> bool:
        """Whether its result, with the reserve, still has all the text that the run may read."""
        sized = (step.operation for step in self.steps if hasattr(step.operation, "needs"))
        return self.is_offered_all and all(isinstance(one, Epochs) for one in sized)


@dataclass(frozen=True)
class Base:
    """The main pool in the seed's order, with its sources at their weights and no test overlap."""

    def apply(self, draw: Draw, context: Context) -> Draw:
        pool = context.registry.main
        clean = context.decontaminate(draw, pool)
        if target := context.setting.target:
            return _at_their_weights(subset(clean, pool, target.sizes, context), context)
        # The order is drawn over the whole pool, so that dropping a document moves no other.
        order = arrays.permutation(len(draw), context.rng)
        if len(clean) < len(draw):
            order = arrays.compress(arrays.marks(len(draw), clean.documents)[order], order)
        return _at_their_weights(Draw(order, arrays.take(draw.lengths, order)), context)


@dataclass(frozen=True)
class Unread:
    """Drops what a branch's trunk has read."""

    #: Whether the sources get their weights again, which no operation before it has changed.
    weighs: bool

    def apply(self, draw: Draw, context: Context) -> Draw:
        draw = context.drop(draw, context.setting.was_read(draw.documents), "the trunk has read it")
        return _at_their_weights(draw, context) if self.weighs and len(draw) else draw


@dataclass(frozen=True)
class UnreadFirst:
    """With a target, a branch reads its trunk's text again once the rest has run out."""

    #: Seeds the order of that text, which must not be the one that an earlier branch had.
    entropy: tuple[int, ...]

    def apply(self, draw: Draw, context: Context) -> Draw:
        is_read = context.setting.was_read(draw.documents)
        return unread_first(draw, is_read, context, np.random.default_rng(self.entropy))


def _at_their_weights(draw: Draw, context: Context) -> Draw:
    pool = context.registry.main
    weights = {name: notes["weight"] for name, notes in pool.manifest["sources"].items()}
    if len(weights) == 1:
        return draw
    of_domain = np.array([list(weights).index(source) for source, _ in pool.domains], np.int32)
    sources = arrays.take(of_domain, context.registry.domains(draw.documents))
    sizes = dict(zip(weights, arrays.bincount(sources, draw.lengths, len(weights)), strict=True))
    repeats = bool(context.setting.target)
    quotas = np.array(list(weighted_quotas(weights, sizes, context.tokens, repeats).values()))
    return interleave(draw, sources, quotas, quotas)


def plan_corpus(
    layers: Sequence[Layer],
    shape: Shape,
    seed: int,
    setting: Setting,
    inherited: tuple[CorpusPlan, Sequence[Layer]] | None = None,
) -> CorpusPlan:
    """The tokens of the last condition in a chain of controls.

    The chain of a branch acts on what it has `inherited`: its trunk's tokens, and their layers.
    """
    pool = setting.registry.add(setting.registry.main)
    chain = [(step, layer.window) for layer in layers for step in layer.steps]
    layers = _without_inserts(layers)
    earlier = _without_inserts(inherited[1]) if inherited else layers
    first, *others = _windows(earlier, shape, pool)
    entropy = (seed, _RANDOM_STREAM, shape.first_step, shape.offset)
    if setting.target:
        if len(setting.read):
            first = first.with_step(
                len(first.leading), Step("start", UnreadFirst(entropy), "start")
            )
        first = _with_epochs(first, Epochs((*entropy, 1)))
    elif len(setting.read):
        first = _without_read(first)
    if inherited:
        stream, events = inherited[0].stream, list(inherited[0].events)
        position = 2 + sum(len(layer.steps) for layer in earlier)
        others = _with_layers([], layers, shape, position, pool)
        done = [(first, _run(first, shape.tokens, seed, setting)[0])] if others else []
    else:
        draw, events = _fill(first, seed, setting)
        stream, done = draw.stream(shape.tokens), [(first, draw)]
    for number, window in enumerate(others):
        steps = (edge // shape.step_tokens for edge in (window.start, window.end))
        ranges = ranges_read(shape, seed, *steps)
        own = (*entropy, 2, window.start)
        window, draw, more = _fill_inside(window, ranges, stream, done, own, setting)
        later = others[number + 1 :]
        done = [one for one in (*done, (window, draw)) if any(map(one[0].spans, later))]
        events += more
        inside = draw.stream(window.end - window.start)
        # Operations that changed nothing leave the control as it is, so the audit can say so.
        if not _begins_with(window.offer, inside):
            stream = stream.replaced(ranges, inside)
    inserted = insert(stream, chain, shape, seed, setting)
    return CorpusPlan(inserted.stream, events + inserted.events, inserted.items)


def _without_inserts(layers: Sequence[Layer]) -> list[Layer]:
    return [replace(x, steps=tuple(s for s in x.steps if s.name != "insert")) for x in layers]


def _windows(layers: Sequence[Layer], shape: Shape, pool: Draw) -> list[_Window]:
    base = Layer((Step("source", Base(), key="source"),))
    return _with_layers([_Window(0, shape.tokens, (base,), 0, pool)], layers, shape, 1, pool)


def _with_layers(
    windows: list[_Window], layers: Sequence[Layer], shape: Shape, position: int, pool: Draw
) -> list[_Window]:
    for number, layer in enumerate(layers):
        start, end = (step * shape.step_tokens for step in shape.window_steps(layer.window))
        if windows and (start, end) == (windows[-1].start, windows[-1].end):
            # The base belongs to the baseline, whose operations may make a small pool suffice.
            earlier = windows[-1].layers
            merged = (*earlier, layer) if number else (Layer(earlier[0].steps + layer.steps),)
            windows[-1] = replace(windows[-1], layers=merged)
        elif layer.steps:
            windows.append(_Window(start, end, (layer,), position, offer=pool[:0]))
        position += len(layer.steps)
    return windows


def _without_read(window: _Window) -> _Window:
    """Drop read text after the filters, which then judge it as they did for the trunk."""
    leading = window.leading
    last = max((n for n, step in enumerate(leading) if selects(step.name)), default=0)
    weighs = all(step.name in ("source", "dedup") for step in leading[: last + 1])
    return window.with_step(last + 1, Step("start", Unread(weighs), key="start"))


def _with_epochs(window: _Window, epochs: Epochs) -> _Window:
    """Repeat what the filters leave, unless an operation that follows them sets the weights."""
    place = len(window.leading)
    if window.is_sized and getattr(window.steps[place].operation, "is_exact", False):
        return window
    return window.with_step(place, Step("target", epochs, key="target"))


def _run(window: _Window, tokens: int, seed: int, setting: Setting) -> _Result:
    steps, demands = [], []
    for layer in reversed(window.layers):
        demand = tokens  # a control's operations work as they do in its own run
        for step in reversed(layer.steps):
            steps.append(step)
            demands.append(demand)
            demand = getattr(step.operation, "needs", int)(demand)
    if getattr(steps[0].operation, "is_exact", False):
        # Only those before it need give more. A surplus, once cut off, would spoil its counts.
        demands[0] = window.end - window.start
    draw, events = window.offer, []
    for position, (step, demand) in enumerate(zip(steps[::-1], demands[::-1], strict=True)):
        rng = np.random.default_rng([seed, window.position + position])
        has_all = window.is_offered_all and position <= len(window.leading)
        context = Context(
            setting, step.key, step.fingerprint, demand, rng, window.outside, [], has_all
        )
        draw = step.apply(draw, context) if len(draw) else draw
        if not isinstance(draw, Draw):
            raise InputError(
                f"{step.key}: {step.name} returned {type(draw).__name__}. Return a Draw, such as "
                "draw[mask] or context.drop(draw, mask, reason)."
            )
        events += [(step, event) for event in context.events]
    return draw, events


def _fill(window: _Window, seed: int, setting: Setting) -> _Result:
    """Run a window's operations. If one loses what another made to measure, ask for more."""
    budget = window.end - window.start
    asked, draw, events = budget, *_run(window, budget, seed, setting)
    too_few, margin = asked, _TOLERANCE / 2
    best_asked, most = asked, draw.tokens
    lacking = [f"{step.key}: {event.reason}" for step, event in events if event.action == LACKED]
    while draw.tokens < budget:
        if draw.tokens > most:
            best_asked, most = asked, draw.tokens
        if not window.is_sized or asked >= 2 * best_asked:
            if lacking:
                raise ShortageError(lacking[0])
            raise _shortage(window, most, events, setting)
        growth = min(budget / max(draw.tokens, 1) * (1 + margin), _LARGEST_GROWTH)
        too_few, asked, margin = asked, math.ceil(asked * growth), 4 * margin
        draw, events = _run(window, asked, seed, setting)
    # A surplus is cut off the end, where it would cost a repetition its last pass.
    while draw.tokens > (1 + _TOLERANCE) * budget and asked - too_few > 1 + _TOLERANCE * asked:
        middle = (too_few + asked) // 2
        result = _run(window, middle, seed, setting)
        if result[0].tokens < budget:
            too_few = middle
        else:
            asked, (draw, events) = middle, result
    return draw, events


def _fill_inside(
    window: _Window,
    ranges: Ints,
    control: Stream,
    done: list[tuple[_Window, Draw]],
    entropy: tuple[int, ...],
    setting: Setting,
) -> tuple[_Window, Draw, list[tuple[Step, Event]]]:
    """`entropy` begins with the run's seed."""
    registry, seed = setting.registry, entropy[0]

    def may_repeat(documents: Ints) -> Mask | bool:
        return ~is_sample(documents, registry) if setting.target else False

    inside, outside = control.select(ranges), control.select(control.gaps(ranges)).documents
    originals = registry.originals(inside.documents)
    taken = arrays.marks(registry.size, registry.originals(outside))
    is_free = ~taken[originals]
    lengths: Array = inside.lengths
    if len(setting.read):  # a branch's ends cut documents, whose other rows it does not have
        is_free = is_free & ~setting.was_read(inside.documents)
        lengths = registry.lengths(inside.documents)
    is_free = (is_free | may_repeat(inside.documents)) & (inside.skips == 0)
    free = Draw(inside.documents, arrays.blockwise(lambda n: n.astype(np.int32), lengths))[is_free]
    taken[originals] = True
    # The reserve is that of the nearest control whose operations span this window.
    donor, draw = next((w, d) for w, d in done[::-1] if w.spans(window))
    used = donor.end - donor.start
    reserve = draw[draw.count(used) :]
    window = replace(window, outside=outside, is_offered_all=donor.gives_all)
    if setting.target and donor.gives_all:
        # The reserve comes first, and then one more pass over all that has been read.
        is_taken = taken[registry.originals(reserve.documents)]
        again = Draw.join(draw[: draw.count(used)], reserve[is_taken]).distinct()
        again = again[~is_sample(again.documents, registry)]
        offer = Draw.join(free, reserve[~is_taken], again.shuffled(np.random.default_rng(entropy)))
        epochs = Epochs((*entropy, 1), offer.cut(window.end - window.start))
        window = _with_epochs(replace(window, offer=offer), epochs)
        return window, *_fill(window, seed, setting)
    for growth in (2, 4, 8, *(16, 32, 64) * bool(setting.target), None):
        is_new = ~taken[registry.originals(reserve.documents)]
        offer = Draw.join(free, reserve[is_new | may_repeat(reserve.documents)])
        window = replace(window, offer=offer)
        try:
            return window, *_fill(window, seed, setting)
        except ShortageError as shortage:
            if growth is None or not donor.is_sized:
                raise
            try:
                size = growth * used
                reserve, _ = _run(replace(donor, end=donor.start + size), size, seed, setting)
                reserve = reserve[reserve.count(used) :] if setting.target else reserve
            except ShortageError:
                raise shortage from None
    raise AssertionError("unreachable")


def _begins_with(draw: Draw, stream: Stream) -> bool:
    is_alike = np.array_equal(draw.documents[: len(stream.documents)], stream.documents)
    return is_alike and np.array_equal(draw.stream(stream.tokens).ends, stream.ends)


def _shortage(
    window: _Window, most: int, events: list[tuple[Step, Event]], setting: Setting
) -> ShortageError:
    facts = [f"The pool has {setting.registry.main.tokens:,} tokens."]
    if len(window.outside):
        facts.append(f"Of those, {window.offer.tokens:,} are not used outside the window.")
    facts += [
        f"{step.name} dropped {event.tokens:,} ({event.reason})."
        for step, event in events
        if event.action == "dropped" and event.tokens
    ]
    is_branch = bool(len(setting.read))
    what = "its window" if len(window.outside) else "the run"
    return ShortageError(
        f"too little text: {what} needs {window.end - window.start:,} tokens, and only {most:,} "
        f"are available. {' '.join(facts)} Add text to the source, lower training.steps, or ask "
        "for repetition with {op: repeat, times: N}."
        + " To let a branch read its trunk's text again, set start.repeat=true."
        * is_branch
    )
