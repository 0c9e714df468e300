"""Whether a transformers model predicts each token from the earlier ones alone.

`AutoModelForCausalLM` also loads BERT, which then sees the token that it is asked for, and BART,
which then lacks its encoder. Their losses look like any other.
"""

from typing import Any

from shadows_core.errors import InputError

_PROBE_LENGTH = 8


def require_causal_config(config: Any, where: object) -> None:
    """Refuse what the configuration alone gives away."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as MASKED

    if getattr(config, "is_encoder_decoder", False):
        raise _not_causal(where, "is an encoder-decoder model")
    is_decoder = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    if config.model_type in MASKED and not is_decoder:
        raise _not_causal(where, "is a masked language model, which attends in both directions")


def require_causal(module: Any, where: object) -> None:
    """Also try it: changing later tokens must not change the predictions at earlier ones."""
    import torch

    require_causal_config(module.config, where)
    vocabulary = module.get_input_embeddings().weight.shape[0]
    half = _PROBE_LENGTH // 2
    tokens = torch.arange(_PROBE_LENGTH, device=module.device).repeat(2, 1) + vocabulary // 4
    tokens[1, half:] += _PROBE_LENGTH
    was_training = module.training
    with torch.no_grad():
        logits = module.eval()(input_ids=tokens % vocabulary, use_cache=False).logits.float()
    module.train(was_training)
    moved = (logits[0] - logits[1]).abs()
    # Rounding may differ between the rows of a batch, as when experts take unequal numbers of them.
    rounding = torch.finfo(module.dtype).eps ** 0.5
    if moved[:half].max() > rounding * moved[half:].max():
        raise _not_causal(where, "attends to later tokens")


def _not_causal(where: object, cause: str) -> InputError:
    return InputError(
        f"{where} {cause}, so its loss is not that of predicting the next token. "
        "Give a causal language model."
    )
