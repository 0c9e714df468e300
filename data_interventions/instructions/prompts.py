"""Which prompts are the same: equal but for case, spacing and Unicode form, or nearly equal."""

import re
from collections.abc import Sequence

import numpy as np

from data_interventions.arrays import Ints
from data_interventions.text.words import normalised

_SHINGLE = 3
_PERMUTATIONS = 128
# Bands of two propose nearly every pair from a similarity of 0.3; the exact one then decides.
_BANDS = 64
# From this similarity on, bands of four do as well, and propose fewer pairs in vain.
_STRICT_FROM, _STRICT_BANDS = 0.7, 32


class Prompts:
    """Numbers prompts in the order of their first appearance."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        #: Each prompt as it was first written.
        self.texts: list[str] = []

    def number(self, prompt: str) -> int:
        number = self._numbers.setdefault(normalised(prompt), len(self.texts))
        if number == len(self.texts):
            self.texts.append(prompt)
        return number


def near_groups(texts: Sequence[str], counts: Ints, threshold: float) -> Ints:
    """For each prompt, the commonest one to which it is nearly equal; often itself.

    The similarity is Jaccard's over character trigrams. A prompt is held against a group's head
    alone, so no chain of small steps joins unlike prompts. Other numbers make another prompt.
    """
    from rensa import RMinHash, RMinHashLSH

    bands = _STRICT_BANDS if threshold >= _STRICT_FROM else _BANDS
    index = RMinHashLSH(threshold, _PERMUTATIONS, bands)
    order = np.argsort(-counts, kind="stable").tolist()
    heads = np.arange(len(texts))
    known: dict[int, tuple[frozenset[str], list[str]]] = {}
    for rank, number in enumerate(order):
        text = normalised(texts[number])
        starts = range(max(1, len(text) - _SHINGLE + 1))
        ours, figures = frozenset(text[at : at + _SHINGLE] for at in starts), _figures(text)
        sketch = RMinHash(_PERMUTATIONS, 0)
        sketch.update(list(ours))
        for other in sorted(index.query(sketch)):
            theirs, their_figures = known[other]
            if figures == their_figures and len(ours & theirs) >= threshold * len(ours | theirs):
                heads[number] = order[other]
                break
        else:
            index.insert(rank, sketch)
            known[rank] = ours, figures
    return heads


def _figures(text: str) -> list[str]:
    return re.findall(r"\d+", text)
