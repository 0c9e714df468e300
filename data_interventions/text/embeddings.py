"""Embeddings of texts from a released encoder: the mean of its last hidden states."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel

from data_interventions.text.released import load_released

_TOKENS_READ = 256
_BATCH_SIZE = 32


def embed(texts: Sequence[str], name: str, revision: str | None) -> NDArray[np.float32]:
    tokenizer, model = _load(name, revision)
    vectors = []
    for first in range(0, len(texts), _BATCH_SIZE):
        batch = [text[: 16 * _TOKENS_READ] for text in texts[first : first + _BATCH_SIZE]]
        inputs = tokenizer(
            batch, padding=True, truncation=True, max_length=_TOKENS_READ, return_tensors="pt"
        ).to(model.device)
        with torch.inference_mode():
            states, mask = model(**inputs).last_hidden_state, inputs["attention_mask"][..., None]
            vectors.append(((states * mask).sum(1) / mask.sum(1)).cpu().numpy())
    return np.concatenate(vectors)


@cache
def _load(name: str, revision: str | None) -> tuple[Any, Any]:
    tokenizer, model = load_released(AutoModel, name, revision, "float32", "balance")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer, model
