"""Tensors from PyTorch: a `.bin` file, or a live module."""

import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from diagnostics.weights.tensors import Checkpoint, Index, Tensor, Weights
from shadows_core.errors import InputError

_TYPE_NAMES = {
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
}


def read_torch_file(path: Path) -> dict[str, Tensor]:
    """The tensors of a saved state dict. Nothing in the file is run."""
    if not zipfile.is_zipfile(path):  # the format before PyTorch 1.6 can only be read whole
        return described(_load(path, mapped=False))
    # Each read maps the file anew, so that the pages that it touched are given back after it.
    return described(_load(path, mapped=True), lambda name: _load(path, mapped=True)[name])


def read_module(module: torch.nn.Module) -> Checkpoint:
    origin = type(module).__name__
    state = {k: v for k, v in module.state_dict().items() if isinstance(v, torch.Tensor)}
    if empty := next((name for name, tensor in state.items() if tensor.is_meta), None):
        raise InputError(
            f"{origin}: {empty} is on the meta device, and so has no values. "
            "Load the weights, or give the checkpoint's path."
        )
    if any(".lora_A." in name or ".lora_embedding_A." in name for name in state):
        raise InputError(
            f"{origin} has LoRA layers that are not merged. Pass `model.merge_and_unload()`, "
            "or the folder of the saved adapter."
        )
    config: Any = getattr(module, "config", None)
    return Checkpoint(
        origin, described(state), config.to_dict() if hasattr(config, "to_dict") else {}
    )


def _load(path: Path, mapped: bool) -> dict[str, torch.Tensor]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except Exception as error:  # a damaged pickle can raise nearly anything
        if "Unsupported global" in str(error):
            raise InputError(
                f"{path} holds Python objects besides tensors, and loading those could run code. "
                "If you trust it, load it yourself and save its state dict as safetensors."
            ) from None
        raise InputError(
            f"{path} is cut off, damaged or not a PyTorch file. Download or save it again."
        ) from None
    for wrapper in ("state_dict", "model_state_dict", "model", "module"):
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    items = content.items() if isinstance(content, Mapping) else ()
    return {str(name): value for name, value in items if isinstance(value, torch.Tensor)}


def described(
    state: Mapping[str, torch.Tensor], fetch: Callable[[str], torch.Tensor] | None = None
) -> dict[str, Tensor]:
    return {
        name: Tensor(
            name,
            tuple(tensor.shape),
            _TYPE_NAMES.get(tensor.dtype, str(tensor.dtype).removeprefix("torch.")),
            partial(_read, fetch or state.__getitem__, name),
        )
        for name, tensor in state.items()
    }


def _read(fetch: Callable[[str], torch.Tensor], name: str, index: Index) -> Weights:
    tensor = fetch(name) if index is None else fetch(name)[index]
    dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    return tensor.detach().to("cpu", dtype, copy=True).numpy()
