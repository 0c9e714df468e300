"""Choosing each next token, and knowing when an answer has ended."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from diagnostics.benchmarks.engine.requests import Decoding, Generated, Tokens


def choose(logits: torch.Tensor, decoding: Decoding, draws: torch.Tensor) -> torch.Tensor:
    """The next token of each row, where `draws` has one uniform number a row."""
    if decoding.temperature == 0:
        return logits.max(dim=-1).indices
    probabilities = torch.softmax(logits.float() / decoding.temperature, dim=-1)
    if decoding.top_k or decoding.top_p < 1:
        ranked = probabilities.sort(dim=-1, descending=True).values[:, : decoding.top_k or None]
        likelier = ranked.cumsum(dim=-1) - ranked
        kept = (likelier < decoding.top_p * ranked.sum(dim=-1, keepdim=True)).sum(-1, keepdim=True)
        probabilities = probabilities * (probabilities >= ranked.gather(1, (kept - 1).clamp(min=0)))
    cumulative = probabilities.cumsum(dim=-1)
    points = draws.to(cumulative)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, points)[:, 0].clamp(max=logits.shape[-1] - 1)


class Answers:
    """The answers of one batch of prompts, each with its seed, as they grow."""

    def __init__(
        self,
        decoding: Decoding,
        seeds: Sequence[Tokens],
        tokenizer: Any,
        end_tokens: Collection[int],
    ) -> None:
        self.decoding = decoding
        self._tokenizer, self._end_tokens = tokenizer, end_tokens
        steps = self.decoding.max_new_tokens
        # In (0, 1], so that a token of probability 0 is never drawn. The last is for ended rows.
        draws = 1 - np.stack([np.random.default_rng(seed).random(steps + 1) for seed in seeds])
        self._draws = torch.from_numpy(draws)
        self.tokens: list[list[int]] = [[] for _ in seeds]
        self._stopped = [False] * len(seeds)
        # A token has at least one byte, so this many tokens hold any stop string.
        self._tail = max((len(stop.encode()) for stop in self.decoding.stop), default=0) + 1

    def is_open(self, row: int) -> bool:
        return not self._stopped[row] and len(self.tokens[row]) < self.decoding.max_new_tokens

    def extend(self, logits: torch.Tensor, rows: list[int]) -> torch.Tensor:
        """Choose a token for each of `rows`, to which the rows of `logits` belong."""
        steps = [len(self.tokens[row]) for row in rows]
        chosen = choose(logits, self.decoding, self._draws[rows, steps])
        for row, token in zip(rows, chosen.tolist(), strict=True):
            if not self.is_open(row):
                continue
            self.tokens[row].append(token)
            tail = self._tokenizer.decode(self.tokens[row][-self._tail :])
            self._stopped[row] = token in self._end_tokens or any(
                stop in tail for stop in self.decoding.stop
            )
        return chosen

    def results(self) -> list[Generated]:
        results = []
        for tokens, stopped in zip(self.tokens, self._stopped, strict=True):
            text = self._tokenizer.decode(tokens, skip_special_tokens=True)
            for stop in self.decoding.stop:
                text = text.partition(stop)[0]
            results.append(Generated(text, unfinished=not stopped))
        return results
