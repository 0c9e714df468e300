"""A LLaVA model from a decoder: a new SigLIP encoder and projector, and the decoder's weights."""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from shadows_core.errors import InputError
from train.architecture import stored_config
from train.config import VisionConfig
from train.model import load_checkpoint

_IMAGE_MARK = "<image>"
_EVERY_PATCH = "full"
_GAIN = 4


def write_vision_model(
    decoder: Path, tokenizer: Path, vision: VisionConfig, seed: int, folder: Path
) -> None:
    """Write `model/`, and `processor/` with all else that a checkpoint needs to see images.

    The tokenizer is the decoder's, with a token `<image>` added.
    """
    transformers.logging.disable_progress_bar()
    words = transformers.AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=False)
    torch.default_generator.manual_seed(seed)
    text = _decoder(decoder)
    if text.get_input_embeddings().num_embeddings < len(words):
        text.resize_token_embeddings(len(words), mean_resizing=False)
    config = transformers.LlavaConfig(
        vision_config=transformers.SiglipVisionConfig(
            image_size=vision.image_size,
            patch_size=vision.patch_size,
            num_hidden_layers=vision.layers,
            hidden_size=vision.hidden_size,
            intermediate_size=vision.intermediate_size,
            num_attention_heads=vision.heads,
            vision_use_head=False,
        ),
        text_config=text.config,
        image_token_index=words.convert_tokens_to_ids(_IMAGE_MARK),
        image_seq_length=vision.tokens_an_image,
        vision_feature_layer=-1,
        vision_feature_select_strategy=_EVERY_PATCH,
        tie_word_embeddings=text.config.tie_word_embeddings,
    )
    model = transformers.LlavaForConditionalGeneration(config)
    _strengthen_images(model)
    model.model.language_model.load_state_dict(text.base_model.state_dict())
    model.lm_head.weight.data.copy_(text.get_output_embeddings().weight.data)
    _check_decoder(model, text)
    # Not save_pretrained, which imports DeepSpeed wherever it is installed.
    model.config.save_pretrained(folder / "model")
    weights = model.state_dict()
    if config.tie_word_embeddings:
        del weights["lm_head.weight"]
    save_file(weights, folder / "model" / "model.safetensors", {"format": "pt"})

    shutil.copytree(tokenizer, folder / "processor", copy_function=shutil.copyfile)
    side = {"height": vision.image_size, "width": vision.image_size}
    transformers.LlavaProcessor(
        transformers.SiglipImageProcessorPil(size=side),
        words,
        patch_size=vision.patch_size,
        vision_feature_select_strategy=_EVERY_PATCH,
    ).save_pretrained(folder / "processor")


def _decoder(folder: Path) -> Any:
    if hasattr(stored_config(folder, 1), "vision_config"):
        raise InputError(f"{folder} has a vision encoder already. Start from a decoder alone.")
    return load_checkpoint(folder, 1)


@torch.no_grad()
def _strengthen_images(model: Any) -> None:
    """Start the path from pixels to the decoder at a scale that early updates cannot swamp.

    Those updates all teach the form of an answer. At transformers' own scale they turn the image
    tokens into constants, and the decoder settles on answering from the question alone.
    """
    for name, weight in model.named_parameters():
        if "multi_modal_projector" in name and weight.ndim == 2:
            torch.nn.init.kaiming_normal_(weight).mul_(_GAIN)
        elif "vision_tower" in name and ".embeddings." in name:
            weight.mul_(_GAIN)


@torch.no_grad()
def _check_decoder(model: torch.nn.Module, text: torch.nn.Module) -> None:
    ids = torch.arange(4)[None]
    ours, theirs = (each.eval()(input_ids=ids, use_cache=False).logits for each in (model, text))
    if not torch.allclose(ours, theirs, atol=1e-4):
        raise InputError(
            f"{type(text).__name__} scales, caps or shifts its logits, which LLaVA's head does "
            "not. Give the images another decoder."
        )
