"""The model at step 0: random from the seed, or loaded from a folder."""

import hashlib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoTokenizer

from shadows_core.errors import InputError, nearest
from train.architecture import family_errors, model_class, stored_config, transformers_config
from train.plan import RunPlan


def initial_model(plan: RunPlan) -> Any:
    """In float32 and on the CPU, whose generator gives the same weights under any launcher."""
    tokenizer = AutoTokenizer.from_pretrained(plan.tokenizer, trust_remote_code=False)
    context = plan.training.sequence_length
    torch.default_generator.manual_seed(plan.seed)
    if plan.start is not None:
        model = load_checkpoint(plan.start, context)
        if (rows := model.get_input_embeddings().num_embeddings) < len(tokenizer):
            raise InputError(
                f"The tokenizer has {len(tokenizer)} tokens, but the model in {plan.start} only "
                f"{rows}. Use the model's own tokenizer."
            )
    elif plan.model.pretrained:
        raise InputError(f"Give the folder of {plan.model.pretrained} as the plan's start.")
    else:
        ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
        config = transformers_config(plan.model, len(tokenizer), context, **ids)
        with family_errors(config.model_type):
            model = model_class(config).from_config(config, dtype=torch.float32)
    _check_causal(model, min(context, 4))
    _freeze(model, plan.training.freeze)
    return model


def _check_causal(model: Any, length: int) -> None:
    """A model that sees the next token trains to a splendid loss that means nothing."""
    family = model.config.model_type
    tokens = torch.arange(2, 2 + length).repeat(2, 1)
    tokens[1, -1] += 1
    with family_errors(family), torch.no_grad():
        one, other = model.eval()(input_ids=tokens, use_cache=False).logits[:, :-1]
    if (one - other).norm() > 1e-4 * one.norm():
        raise InputError(
            f"This {family} model looks at later tokens, so it cannot learn to predict them. "
            "Choose another model.architecture or model.pretrained."
        )


def load_checkpoint(folder: Path, context: int) -> Any:
    """A whole model in float32, from safetensors, that takes at least `context` tokens."""
    config = stored_config(folder, context)
    if not any(folder.glob("*.safetensors")):
        raise InputError(
            f"{folder} holds no .safetensors file, and pickled weights can run code. Load the "
            "model once yourself, and give the folder that save_pretrained writes."
        )
    try:
        model, report = model_class(config).from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"The weights in {folder} do not load ({error}). Download or save the model again."
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{folder} lacks {len(missing)} of the model's weights, such as {missing[0]}, which "
            "would start at random. Give a whole checkpoint."
        )
    return model


def _freeze(model: Any, patterns: tuple[str, ...]) -> None:
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for pattern in patterns:
        matched = [name for name in parameters if fnmatchcase(name, pattern)]
        if not matched:
            raise InputError(
                f'training.freeze: "{pattern}" matches no parameter.{nearest(pattern, parameters)} '
                "A pattern must match the whole name; * stands for any text."
            )
        for name in matched:
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise InputError("training.freeze matches every parameter. Leave some to train.")


def weights_hash(model: Any) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]
