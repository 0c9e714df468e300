"""What a branch has of the runs before it: their position in the data, and what they have read.

A branch goes on with the very tokens that its trunk would have read next. Past the trunk's end, and
under another seed or shape of batch, it reads text that is new, under the trunk's operations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Ints
from data_interventions.corpus.context import Setting
from data_interventions.corpus.plan import CorpusPlan, Layer, plan_corpus
from data_interventions.corpus.recipe import Recipe, Trunk
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.shuffle import ranges_read
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.view import Shape, open_corpus


@dataclass(frozen=True)
class Past:
    """Spans that earlier runs read. A text is known by its hash, whichever pool held it."""

    hashes: NDArray[np.uint64]
    #: For rewritten text, the hash of the document that it came from.
    originals: NDArray[np.uint64]
    skips: NDArray[np.int32]
    lengths: Ints

    @classmethod
    def of(cls, spans: Stream, registry: PoolRegistry) -> "Past":
        documents = spans.documents
        originals = registry.hashes(registry.unwritten(documents))
        return cls(registry.hashes(documents), originals, spans.skips, spans.lengths)

    @classmethod
    def of_view(cls, view: Path, pool: Path, steps: int) -> "Past":
        """The first steps of a stored corpus, which does not say what was rewritten from what."""
        corpus = open_corpus(view, pool)
        spans = corpus.stream.between(0, steps * corpus.shape.step_tokens)
        hashes = corpus.dataset.gather(spans.documents, lambda own: own.column("hashes"))
        return cls(hashes, hashes, spans.skips, spans.lengths)

    @classmethod
    def join(cls, *parts: "Past") -> "Past":
        return cls(*arrays.collect_columns([*vars(part).values()] for part in parts))


@dataclass(frozen=True)
class Position:
    """Where in the data a run begins. The default is that of a run from its first step."""

    past: Past | None = None
    #: Whether it starts from the beginning of the data, whatever was read.
    repeats: bool = False
    #: The trunk's operations, with their windows in this run's steps.
    layers: tuple[Layer, ...] = ()
    #: What the trunk would have read in this run's first steps.
    carried: Stream | None = None
    #: What the trunks in this study have read.
    read: tuple[Stream, ...] = ()

    def plan(
        self, layers: Sequence[Layer], shape: Shape, seed: int, setting: Setting
    ) -> CorpusPlan:
        """The tokens of a run from here, with these operations of its own and of its bases."""
        if self.past and not self.repeats:
            setting = replace(setting, read=_union(self.past.hashes, self.past.originals))
        if self.carried is None:
            return plan_corpus([*self.layers, *layers], shape, seed, setting)
        inherited = self._inherited(self.carried, shape, seed, setting)
        return plan_corpus(layers, shape, seed, setting, (inherited, self.layers))

    def _inherited(self, carried: Stream, shape: Shape, seed: int, setting: Setting) -> CorpusPlan:
        steps = carried.tokens // shape.step_tokens
        if steps == shape.steps:
            return CorpusPlan(carried, [])
        rest = replace(shape, steps=shape.steps - steps, offset=shape.offset + steps)
        layers = _from_step(self.layers, shape, steps, rest.steps)
        if not steps:
            return plan_corpus(layers, rest, seed, setting)
        ahead = Past.of(carried, setting.registry)
        read = _union(setting.read, ahead.hashes, ahead.originals)
        new = plan_corpus(layers, rest, seed, replace(setting, read=read))
        stream = Stream.join([carried, new.stream])
        for part, edges in ((carried, (0, steps)), (new.stream, (steps, shape.steps))):
            stream = stream.replaced(ranges_read(shape, seed, *edges), part)
        return CorpusPlan(stream, new.events)


def position_after(
    trunks: Sequence[Trunk], shape: Shape, seed: int, setting: Setting, first: Position
) -> Position:
    """That of a run which leaves the last of these trunks; `first` is that of the first trunk."""
    position = first
    followers = [*((one.shape, one.seed) for one in trunks[1:]), (shape, seed)]
    for trunk, (next_shape, next_seed) in zip(trunks, followers, strict=False):
        own = layers_of(trunk.lineage, setting)
        text = position.plan(own, trunk.shape, trunk.seed, setting).stream
        read = text.select(ranges_read(trunk.shape, trunk.seed, 0, trunk.steps))
        past = Past.join(*filter(None, [position.past]), Past.of(read, setting.registry))
        end = min(trunk.steps + next_shape.steps, trunk.shape.steps)
        goes_on = next_seed == trunk.seed and next_shape.has_batches_of(trunk.shape)
        ahead = ranges_read(trunk.shape, trunk.seed, trunk.steps, end if goes_on else trunk.steps)
        layers = _from_step([*position.layers, *own], trunk.shape, trunk.steps, next_shape.steps)
        carried = None if trunk.repeats else text.select(ahead)
        position = Position(past, trunk.repeats, layers, carried, (*position.read, read))
    return position


def layers_of(lineage: Sequence[Recipe], setting: Setting) -> list[Layer]:
    return [Layer(one.steps(setting.registry.execution.files), one.window) for one in lineage]


def _union(*hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return arrays.unique(arrays.collect(hashes))


def _from_step(layers: Sequence[Layer], shape: Shape, step: int, steps: int) -> tuple[Layer, ...]:
    """The layers for so many steps from `step` on. A window that reaches the end stays open."""
    later = []
    for layer in layers:
        first, end = shape.window_steps(layer.window)
        first, end = max(first - step, 0), steps if end == shape.steps else min(end - step, steps)
        # An insertion is a count of exposures, which making it again would double.
        going_on = tuple(one for one in layer.steps if one.name != "insert")
        if first < end and going_on:
            later.append(Layer(going_on, (first / steps, end / steps)))
    return tuple(later)
