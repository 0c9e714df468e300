"""Bits per byte of plain text."""

from collections.abc import Sequence

import numpy as np

from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.likelihood import Workload
from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.frozen import Item
from diagnostics.benchmarks.scoring.choices import bits_per_byte
from diagnostics.benchmarks.scoring.outcomes import Outcome


class TextScorer:
    """Scores every token once, however long the text; or, of those, only `only_tokens`."""

    def __init__(
        self, items: Sequence[Item], encoder: Encoder, only_tokens: Sequence[int] | None
    ) -> None:
        self._items, self._vocabulary = items, encoder.vocabulary
        documents = encoder.documents([item.options[0] for item in items])
        self._workload = Workload([request for request, _ in documents], encoder.context)
        self._counted = []
        only = None if only_tokens is None else np.array(only_tokens)
        for request, sizes in documents:
            tokens = request.tokens[request.first :]
            counts = np.ones(len(tokens), bool) if only is None else np.isin(tokens, only)
            # A character's bytes belong to its first token, so its tokens count all or none.
            characters = np.cumsum(sizes > 0)
            counts = np.isin(characters, characters[counts])
            self._counted.append((counts, int(sizes[counts].sum())))

    def __call__(self, model: Model) -> list[Outcome]:
        outcomes = []
        likelihoods = self._workload.score(model)
        for item, likelihood, (counts, size) in zip(
            self._items, likelihoods, self._counted, strict=True
        ):
            if size:
                logprobs = likelihood.logprobs[counts].tolist()
                measures = {"bits_per_byte": bits_per_byte(logprobs, size, self._vocabulary)}
                details = {"loglikelihoods": [sum(logprobs)], "tokens": len(logprobs)}
                outcomes.append(Outcome(item.id, measures, item.kind, item.form, details=details))
        return outcomes
