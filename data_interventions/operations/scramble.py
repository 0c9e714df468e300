"""A known harm: the same words, in a random order."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from data_interventions import arrays
from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.corpus.rewriting import rewrite
from data_interventions.operations.random_removal import check_fraction
from data_interventions.sources.documents import Document

# Thai, Lao, Japanese and Chinese are written without spaces, so each character counts as a word.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"([{_UNSPACED}]|[^\s{_UNSPACED}]+)")


@dataclass(frozen=True)
class Scramble:
    #: The part of each document's words that are shuffled among themselves.
    fraction: float = 1.0

    def __post_init__(self) -> None:
        check_fraction(self.fraction)

    def needs(self, tokens: int) -> int:
        return tokens

    def apply(self, draw: Draw, context: Context) -> Draw:
        return rewrite(draw, context, self._texts)

    def _texts(self, documents: Sequence[Document]) -> Iterator[str]:
        return (scrambled(document.text, self.fraction) for document in documents)


def scrambled(text: str, fraction: float) -> str:
    """The order depends on the text alone, so that runs can share it. White space stays put."""
    parts = np.array(_WORD.split(text), object)
    words, rng = parts[1::2], np.random.default_rng(xxh3_64_intdigest(text.encode()))
    moved = arrays.permutation(len(words), rng)[: round(fraction * len(words))]
    words[np.sort(moved)] = words[moved]
    return "".join(parts)
