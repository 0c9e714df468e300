"""Frequency, by selection: the documents that are richest in frequent tokens."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.pool.store import Pool


@dataclass(frozen=True)
class SelectFrequent:
    """Fills the window with the documents of highest mean log token frequency in the pool."""

    def needs(self, tokens: int) -> int:
        return tokens

    def apply(self, draw: Draw, context: Context) -> Draw:
        main = context.registry.main
        key = [context.fingerprint, main.identity]
        scores = context.registry.measure(draw.documents, key, partial(_scores, main))
        ranked = arrays.argsort(-scores)
        unwanted = arrays.marks(len(draw), ranked[draw[ranked].count(context.tokens) :])
        return context.drop(draw, unwanted, "poorer in frequent tokens")


def _scores(main: Pool, pool: Pool, shard: int) -> NDArray[np.float64]:
    frequencies = np.log1p(np.load(main.folder / "token_counts.npy"))
    frequencies[pool.separator] = 0
    tokens, offsets = pool.shard(shard)
    sums = np.add.reduceat(frequencies[tokens], offsets[:-1])
    return np.asarray(sums / np.maximum(np.diff(offsets) - 1, 1))
