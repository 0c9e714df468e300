"""From the tokens that a run reads back to text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions.corpus.stream import ConcatenatedPools, Stream
from data_interventions.pool.tokenizer import load_tokenizer


def span_texts(
    spans: Stream, dataset: ConcatenatedPools, tokens: NDArray[Any] | None = None
) -> list[str]:
    """The text of each span, without the separator before its document. `tokens` spares a read."""
    tokenizer, prefix = load_tokenizer(dataset.pools[0].folder / "tokenizer")
    pieces = np.split(dataset.read(spans) if tokens is None else tokens, spans.ends[:-1])
    bare = [
        piece[max(len(prefix) - skip, 0) :].tolist()
        for piece, skip in zip(pieces, spans.skips, strict=True)
    ]
    return list(tokenizer.decode_batch(bare, skip_special_tokens=False))
