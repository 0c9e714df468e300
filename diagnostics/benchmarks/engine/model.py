"""A checkpoint, loaded for scoring."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from diagnostics.benchmarks.config import Precision
from shadows_core.errors import InputError
from shadows_core.onednn import onednn_linear, prefers_onednn
from shadows_core.process import keep_freed_memory

#: Families whose layers see other tokens only through the mask and the positions that they are
#: given. The tests hold each against its own plain forward pass. Any other takes the plain route.
MASKABLE = frozenset(
    {
        *("gemma", "gpt2", "gpt_neox", "granite", "llama", "mistral", "mixtral"),
        *("olmo", "olmo2", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3"),
    }
)
_CONTEXT_KEYS = ("n_positions", "max_position_embeddings", "n_ctx")
_USUAL_CONTEXT = 2048
_NO_LIMIT = 10**9  # tokenizers mark "no limit" with a huge number


@dataclass(frozen=True, eq=False)
class Model:
    module: Any
    #: The most sequences in one forward pass; None leaves it to their length and the device.
    batch_size: int | None = None
    #: Answers already computed, for benchmarks that ask the same thing.
    memo: dict[Any, Any] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return torch.device(self.module.device)

    @property
    def maskable(self) -> bool:
        """Whether it is safe to pack, pad and share prefixes by a mask of our own."""
        config = self.module.config
        rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
        return (
            config.model_type in MASKABLE
            and not getattr(config, "sliding_window", None)
            # These scale every position by the longest in the batch.
            and rope not in ("dynamic", "longrope")
        )


def load_tokenizer(folder: Path) -> Any:
    if not any(folder.glob("tokenizer*")) and not any(folder.glob("vocab.*")):
        # transformers would build an empty one, and every text would become unknown tokens.
        raise InputError(f"{folder} has no tokenizer. Save the model's tokenizer into it.")
    return _load(transformers.AutoTokenizer, folder)


def context_length(folder: Path, tokenizer: Any) -> int:
    """How many tokens the model sees at once, found where the harness looks for it."""
    config = _load(transformers.AutoConfig, folder).get_text_config()
    stated = (getattr(config, key, None) for key in _CONTEXT_KEYS)
    fallback = tokenizer.model_max_length if tokenizer.model_max_length < _NO_LIMIT else None
    return int(next(filter(None, (*stated, fallback, _USUAL_CONTEXT))))


def load_model(
    folder: Path, precision: Precision, device: str | None = None, batch_size: int | None = None
) -> Model:
    """On a GPU when there is one. Reads safetensors only, and runs no code from the folder."""
    sees = hasattr(_load(transformers.AutoConfig, folder), "vision_config")
    module, loaded = _load(
        transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM,
        folder,
        dtype=getattr(torch, precision),
        use_safetensors=True,
        output_loading_info=True,
    )
    if missing := sorted(loaded["missing_keys"]):
        raise InputError(
            f"{folder} lacks {len(missing)} weights of a causal language model, such as "
            f"{missing[0]}, and they would be scored at random values. Give a complete checkpoint."
        )
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        module.to(device).eval()
    except (RuntimeError, AssertionError) as error:
        raise InputError(f'Cannot put {folder} on the device "{device}": {error}') from None
    if module.device.type == "cpu":
        keep_freed_memory()
        if precision == "float32" and prefers_onednn():
            _multiply_with_onednn(module)
    return Model(module, batch_size)


def _load(auto_class: Any, folder: Path, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    try:
        return auto_class.from_pretrained(folder, trust_remote_code=False, **options)
    except (OSError, ValueError, KeyError, RuntimeError, ImportError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"{folder} does not load as a causal language model: {cause} It needs config.json, "
            "whole safetensors weights and a tokenizer, of a family that transformers includes."
        ) from None


def _multiply_with_onednn(module: torch.nn.Module) -> None:
    for layer in module.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(onednn_linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]
