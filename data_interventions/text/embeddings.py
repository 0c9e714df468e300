"""Embeddings of texts from a released encoder: the mean of its last hidden states."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadows_core.errors import InputError
from shadows_core.hub import model_folder

_TOKENS_READ = 256
_BATCH_SIZE = 32


def embed(texts: Sequence[str], name: str, revision: str | None) -> NDArray[np.float32]:
    import torch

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
    import torch
    from transformers import AutoModel, AutoTokenizer

    folder = model_folder(name, revision)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        model = AutoModel.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f'balance: "{name}" does not load ({cause}). Name another model.'
        ) from None
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer, model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
