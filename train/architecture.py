"""From our model settings to a configuration of transformers, and what each family can do."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shadows_core.errors import InputError, nearest
from shadows_core.models.causality import require_causal_config
from train.config import ModelConfig

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

#: What the families call each size. Most also answer to the first name, as an alias.
_NAMES = {
    "layers": ("decoder_layers", "num_hidden_layers", "num_layers", "n_layers"),
    "hidden_size": ("hidden_size", "d_model"),
    "intermediate_size": ("intermediate_size", "n_inner", "decoder_ffn_dim", "ffn_dim", "d_ff"),
    "heads": ("decoder_attention_heads", "num_attention_heads", "num_heads"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads"),
    "head_size": ("head_dim",),
    "context": ("max_position_embeddings", "max_seq_len"),
}

#: Families that start a new sequence wherever `position_ids` go back to 0. The tests hold each
#: against its examples taken one by one.
PACKABLE = frozenset(
    {
        *("gemma", "gemma2", "gpt2", "gpt_neox", "granite", "llama", "mistral", "olmo2"),
        *("phi", "phi3", "qwen2", "qwen3", "smollm3"),
    }
)
#: Flash attention looks for those starts only in a batch of one row.
PACKING_ATTENTION = (None, "eager", "sdpa")


def transformers_config(
    model: ModelConfig, vocabulary: int, context: int, **token_ids: int | None
) -> "PreTrainedConfig":
    """The configuration of a model that is trained from scratch."""
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL

    if model.architecture not in CAUSAL:
        raise InputError(
            f'model.architecture is "{model.architecture}", which is no causal language model of '
            f"transformers.{nearest(model.architecture, CAUSAL)} Give the model_type that stands "
            "in such a model's config.json."
        )
    family = CONFIG_MAPPING[model.architecture]
    with family_errors(model.architecture):
        defaults = family()
        decoder = defaults.get_text_config()
    if decoder is not defaults:
        raise InputError(
            f'model.architecture "{model.architecture}" wraps several models. Name its decoder: '
            f"model.architecture={decoder.model_type}."
        )
    settings = {
        **_sizes(model, defaults, context),
        "vocab_size": vocabulary,
        "tie_word_embeddings": model.tie_embeddings,
        # A padding id would freeze that token's embedding at zero.
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
        **token_ids,
    }
    if hasattr(defaults, "is_decoder"):  # BERT and its kin attend both ways unless told
        settings["is_decoder"] = True
    _check_options(model, defaults)
    with family_errors(model.architecture):
        return family(**settings | model.options)


@contextmanager
def family_errors(family: str) -> Iterator[None]:
    """Each family has rules of its own for its sizes, and raises errors of any kind for them."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{family} refuses these model settings ({type(error).__name__}: {error}). Change the "
            "sizes, or set the family's own keys to suit them in model.options."
        ) from None


def _sizes(model: ModelConfig, defaults: "PreTrainedConfig", context: int) -> dict[str, int]:
    values = {
        "layers": model.layers,
        "hidden_size": model.hidden_size,
        "intermediate_size": model.intermediate_size,
        "heads": model.heads,
        "kv_heads": model.kv_heads or model.heads,
        "head_size": model.head_size or model.hidden_size // model.heads,
        "context": context,
    }
    known = _keys(defaults)
    if "qk_rope_head_dim" in known:  # latent attention, where head_dim is only the rotary part
        known.discard("head_dim")
    sizes = {}
    for ours, value in values.items():
        if name := next((name for name in _NAMES[ours] if name in known), None):
            sizes[defaults.attribute_map.get(name, name)] = value
        elif ours in ("kv_heads", "head_size") and getattr(model, ours) is not None:
            raise InputError(
                f"{model.architecture} has no setting for model.{ours}. Set it to null."
            )
    return sizes


def _keys(defaults: "PreTrainedConfig") -> set[str]:
    return {*defaults.to_dict(), *defaults.attribute_map}


def _check_options(model: ModelConfig, defaults: "PreTrainedConfig") -> None:
    # transformers stores any key without complaint, so a misspelt one would do nothing.
    known = _keys(defaults)
    for key in model.options:
        if key == "vocab_size":
            raise InputError("model.options.vocab_size: set pool.tokenizer.vocab_size instead.")
        if key not in known:
            raise InputError(
                f'Unknown key "model.options.{key}".{nearest(key, known)} The valid keys are '
                f"those of {type(defaults).__name__} in transformers."
            )


def stored_config(folder: Path, context: int) -> "PreTrainedConfig":
    """The configuration of a model to continue from."""
    from transformers import AutoConfig

    if (folder / "adapter_config.json").exists():
        raise InputError(
            f"{folder} holds an adapter, and training starts from whole weights only. Merge it "
            "with peft's merge_and_unload, and give the folder that save_pretrained then writes."
        )
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{folder} holds no model that transformers itself defines "
            f"({str(error).splitlines()[0]}). Check model.pretrained."
        ) from None
    require_causal_config(config, f"The model in {folder}")
    longest = getattr(config.get_text_config(), "max_position_embeddings", None)
    if longest is not None and context > longest:
        raise InputError(
            f"training.sequence_length is {context}, but the model in {folder} takes at most "
            f"{longest} tokens. Lower it."
        )
    return config


def model_class(config: "PreTrainedConfig") -> Any:
    """The class that builds or loads a model of this configuration, with its head."""
    import transformers

    has_vision = hasattr(config, "vision_config")
    if has_vision and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(
            f"A model of type {config.model_type} does not predict the next token. "
            "Set model.pretrained to a causal language model."
        )
    return transformers.AutoModelForCausalLM
