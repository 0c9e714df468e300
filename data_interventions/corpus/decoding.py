"""From the tokens that a run reads back to text."""

import numpy as np

from data_interventions.corpus.stream import Shelf, Stream
from data_interventions.pool.tokenizer import load_tokenizer


def span_texts(spans: Stream, shelf: Shelf) -> list[str]:
    """The text of each span, without the separator before its document."""
    tokenizer, prefix = load_tokenizer(shelf.pools[0].folder / "tokenizer")
    pieces = np.split(shelf.read(spans), spans.ends[:-1])
    bare = [
        piece[max(len(prefix) - skip, 0) :].tolist()
        for piece, skip in zip(pieces, spans.skips, strict=True)
    ]
    return list(tokenizer.decode_batch(bare, skip_special_tokens=False))
