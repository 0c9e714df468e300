"""Held-out text token by token, and each token's loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from diagnostics.benchmarks.frozen import Frozen, Item

if TYPE_CHECKING:
    from diagnostics.benchmarks.engine.encoder import Encoder
    from diagnostics.benchmarks.engine.model import Model

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Text:
    """Passages end to end. Each array has an entry a token."""

    items: Sequence[Item]
    tokens: Ints
    #: Its bytes. Of tokens that share a character, the first has all.
    sizes: Ints
    #: Its passage, as a place in `items`.
    passages: Ints
    #: How many tokens of its passage the model sees before it.
    contexts: Ints

    @cached_property
    def opens_passage(self) -> NDArray[np.bool_]:
        return np.diff(self.passages, prepend=-1) > 0

    @cached_property
    def opens_piece(self) -> NDArray[np.bool_]:
        """A piece is a token, or the tokens that share a character."""
        return (self.sizes > 0) | self.opens_passage

    def spelt(self, opens: NDArray[np.bool_]) -> list[str]:
        """The text from each marked token, which opens a piece, up to the next."""
        content = "".join(item.options[0] for item in self.items).encode()
        edges = [*(np.cumsum(self.sizes) - self.sizes)[opens].tolist(), len(content)]
        return [content[start:end].decode() for start, end in pairwise(edges)]


class TokenScorer:
    """Scores a benchmark of plain text as the study did, and keeps every token's loss."""

    def __init__(self, frozen: Frozen, encoder: "Encoder") -> None:
        from diagnostics.benchmarks.engine.likelihood import Workload

        context = encoder.context
        encoded = encoder.documents([item.options[0] for item in frozen.items])
        items = [item for item, (_, sizes) in zip(frozen.items, encoded, strict=True) if len(sizes)]
        requests, sizes = zip(*(one for one in encoded if len(one[1])), strict=True)
        self._workload = Workload(requests, context)
        self.text = Text(
            items,
            np.concatenate([request.tokens[1:] for request in requests]),
            np.concatenate(sizes),
            np.repeat(np.arange(len(items)), list(map(len, sizes))),
            np.concatenate([tokens_in_context(len(own), context) for own in sizes]),
        )

    def bits(self, model: "Model") -> Floats:
        return -np.concatenate([one.logprobs for one in self._workload.score(model)]) / math.log(2)


def tokens_in_context(length: int, context: int) -> Ints:
    """A long text is scored `context` tokens at a time, with as much as fits before their end."""
    places = np.arange(length)
    ends = np.minimum((places // context + 1) * context, length)
    return np.asarray(places - np.maximum(ends - context - 1, 0))
