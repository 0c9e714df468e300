"""What a run would read with no operation at all."""

from dataclasses import dataclass

import numpy as np

from data_interventions import out_of_core as ooc
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.interleave import interleave, weighted_quotas


@dataclass(frozen=True)
class Base:
    """The main pool in the seed's order, with its sources at their weights and no test overlap."""

    def apply(self, draw: Draw, context: Context) -> Draw:
        pool = context.registry.main
        clean = context.decontaminate(draw, pool)
        # The order is drawn over the whole pool, so that dropping a document moves no other.
        order = ooc.permutation(len(draw), context.rng)
        if len(clean) < len(draw):
            order = ooc.compress(ooc.take(ooc.marks(len(draw), clean.documents), order), order)
        return _at_their_weights(Draw(order, ooc.take(draw.lengths, order)), context)


@dataclass(frozen=True)
class Unread:
    """Drops what a branch's trunk has read."""

    #: Whether the sources get their weights again, which no operation before it has changed.
    weighs: bool

    def apply(self, draw: Draw, context: Context) -> Draw:
        draw = context.drop(draw, context.setting.was_read(draw.documents), "the trunk has read it")
        return _at_their_weights(draw, context) if self.weighs and len(draw) else draw


def _at_their_weights(draw: Draw, context: Context) -> Draw:
    pool = context.registry.main
    weights = {name: notes["weight"] for name, notes in pool.manifest["sources"].items()}
    if len(weights) == 1:
        return draw
    of_domain = np.array([list(weights).index(source) for source, _ in pool.domains])
    sources = ooc.take(of_domain, context.registry.domains(draw.documents))
    sizes = dict(zip(weights, ooc.bincount(sources, draw.lengths, len(weights)), strict=True))
    quotas = np.array(list(weighted_quotas(weights, sizes, context.tokens).values()))
    return interleave(draw, sources, quotas, quotas)
