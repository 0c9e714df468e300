"""Loading a released model that an operation names, and embedding texts with one."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

from shadows_core.errors import InputError
from shadows_core.hub import model_folder
from shadows_core.models.attention import choose_attention_kernels
from shadows_core.models.gpus import best_device


def load_released(
    auto_class: Any, name: str, revision: str | None, precision: str, operation: str
) -> tuple[Any, Any]:
    """The tokenizer, and the model on a GPU if there is one."""
    folder = model_folder(name, revision)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        model = auto_class.from_pretrained(
            folder, dtype=getattr(torch, precision), use_safetensors=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f'{operation}: "{name}" does not load as {auto_class.__name__} ({cause}). '
            "Name another model."
        ) from None
    if (device := best_device()) == "cuda":
        choose_attention_kernels()
    return tokenizer, model.to(device).eval()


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
