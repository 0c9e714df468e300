"""A released model's score of a text: a classifier's output, or a language model's loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from data_interventions.text.models import load_released
from shadows_core.errors import InputError

#: A longer text is read in parts, however long the model's context is.
_LONGEST_PART = 1024


@dataclass(frozen=True)
class Scorer:
    tokenizer: Any
    model: Any
    #: The classifier's output that is the score. None for a language model.
    output: int | None

    @torch.inference_mode()
    def scores(self, texts: Sequence[str], batch_size: int) -> NDArray[np.float64]:
        """Bits per byte, or the classifier's output averaged over the parts by their tokens."""
        parts = sorted(self._parts(texts), key=lambda part: len(part[1]))
        values: list[float] = []
        for first in range(0, len(parts), batch_size):
            values += self._score([ids for _, ids in parts[first : first + batch_size]])
        owners, sizes = np.array([(owner, len(ids)) for owner, ids in parts]).T
        if self.output is None:
            lengths = [len(text.encode()) for text in texts]
            return np.asarray(np.bincount(owners, values, len(texts)) / math.log(2) / lengths)
        return np.asarray(np.bincount(owners, values * sizes) / np.bincount(owners, sizes))

    def _parts(self, texts: Sequence[str]) -> Iterator[tuple[int, list[int]]]:
        """The position of a text, and some of its tokens."""
        tokenizer = self.tokenizer
        positions = getattr(self.model.config, "max_position_embeddings", None) or _LONGEST_PART
        size = min(positions, tokenizer.model_max_length, _LONGEST_PART)
        # A text that spells a control token must not become one.
        options = {"split_special_tokens": True, "verbose": False}
        bodies = tokenizer(list(texts), add_special_tokens=False, **options)["input_ids"]
        before, after = self._frame()
        for owner, body in enumerate(bodies):
            if self.output is None:
                # Each part starts with the last token of the one before, so all are predicted.
                ids = before + body
                yield from ((owner, ids[at : at + size]) for at in range(0, len(body), size - 1))
            else:
                room = size - len(before) - len(after)
                starts = range(0, max(len(body), 1), room)
                yield from ((owner, before + body[at : at + room] + after) for at in starts)

    def _frame(self) -> tuple[list[int], list[int]]:
        """The special tokens before and after a text."""
        if self.output is None:
            return [_start(self.tokenizer)], []
        framed = self.tokenizer("a", return_special_tokens_mask=True)
        ids, is_special = framed["input_ids"], framed["special_tokens_mask"]
        return ids[: is_special.index(0)], ids[len(ids) - is_special[::-1].index(0) :]

    def _score(self, rows: list[list[int]]) -> list[float]:
        config, width = self.model.config, max(map(len, rows))
        padding = getattr(config, "pad_token_id", None)
        if self.output is not None and padding is None and len(rows) > 1:
            # Such a classifier could not tell where a padded text ends.
            return [value for row in rows for value in self._score([row])]
        filler = 0 if self.output is None else padding
        ids, mask = (
            torch.tensor(table, device=self.model.device)
            for table in (
                [row + [filler] * (width - len(row)) for row in rows],
                [[1] * len(row) + [0] * (width - len(row)) for row in rows],
            )
        )
        logits = self.model(input_ids=ids, attention_mask=mask).logits
        if self.output is None:
            loss = torch.nn.functional.cross_entropy
            return [
                loss(own[: len(row) - 1].float(), targets[1 : len(row)], reduction="sum").item()
                for own, targets, row in zip(logits, ids, rows, strict=True)
            ]
        logits = logits.float()
        if config.problem_type == "multi_label_classification":
            logits = logits.sigmoid()
        elif config.num_labels > 1 and config.problem_type != "regression":
            logits = logits.softmax(-1)
        return list(logits[:, self.output].tolist())


def _start(tokenizer: Any) -> Any:
    return tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id


@lru_cache(maxsize=1)
def load_scorer(name: str, revision: str | None, precision: str, output: int | None) -> Scorer:
    auto_class = AutoModelForCausalLM if output is None else AutoModelForSequenceClassification
    tokenizer, model = load_released(auto_class, name, revision, precision, "filter")
    if output is None:
        if _start(tokenizer) is None:
            raise InputError(f'filter: "{name}" has no end-of-text token. Name another model.')
        with torch.inference_mode():
            one, other = (
                model(input_ids=torch.tensor([[1, 2, last]], device=model.device)).logits[0, :2]
                for last in (3, 4)
            )
        # Rounding alone may differ, as when experts get other groups of tokens.
        if (one - other).abs().max() > 8 * torch.finfo(one.dtype).resolution * one.abs().max():
            raise InputError(
                f'filter: "{name}" sees the tokens that it should predict, so its loss means '
                "nothing. Name a causal language model."
            )
    return Scorer(tokenizer, model, output)
