"""From a folder, a file or a Hub name to a model's tensors."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diagnostics.weights.lora import merge_adapter
from diagnostics.weights.safetensors_file import read_safetensors
from diagnostics.weights.tensors import FLOAT_TYPES, Checkpoint, Tensor
from shadows_core.errors import InputError, nearest
from shadows_core.hub import model_folder

_ADAPTER_CONFIG = "adapter_config.json"
_TORCH_SUFFIXES = (".bin", ".pt", ".pth")
#: A model's weights, in order of preference. A folder may hold other copies under other names.
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
#: What is fetched from the Hub: each only if those before it gave no weights.
_HUB_FILES = (
    ("model.safetensors*", "model-*.safetensors", "adapter_model.safetensors"),
    ("*.safetensors", "*.safetensors.index.json"),
    ("pytorch_model*.bin*", "adapter_model.bin"),
)
_SHARD = re.compile(r"(.*-)(\d+)(-of-(\d+)\.\w+)")
_QUANTISED = re.compile(
    r"\.(qweight|qzeros|weight_packed|weight_scale(_inv)?|absmax|SCB)$|_blocks$"
)


def open_checkpoint(model: str | Path, base: str | Path | None = None) -> Checkpoint:
    """Find and check the files of `model`, and read none of its weights.

    `base` is the model to merge onto if `model` is a LoRA adapter; by default the one it names.
    """
    origin, path = str(model), _locate(model)
    folder = path if path.is_dir() else path.parent
    files = _weight_files(path, origin) if path.is_dir() else [path]
    tensors: dict[str, Tensor] = {}
    for file in files:
        found = _read_file(file)
        if repeated := tensors.keys() & found.keys():
            raise InputError(
                f"{file} repeats the tensor {min(repeated)} of another file beside it. "
                "Keep one model a folder, or name the file that you mean."
            )
        tensors |= found

    if files[0].stem == "adapter_model" or any(".lora_A." in name for name in tensors):
        if not (folder / _ADAPTER_CONFIG).is_file():
            raise InputError(
                f"{origin} holds LoRA weights, but no {_ADAPTER_CONFIG}, which says how to merge "
                "them. Put that file beside them, or save the model after `merge_and_unload()`."
            )
        adapter = Checkpoint(origin, tensors, _read_json(folder / _ADAPTER_CONFIG))
        return merge_adapter(adapter, _base_of(adapter, base))
    config = _read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    return Checkpoint(origin, tensors, config)


def refuse_quantised(checkpoint: Checkpoint) -> None:
    """Stored integers and scales are not the weights, so their spectra would mean nothing."""
    for name, tensor in sorted(checkpoint.tensors.items()):
        is_packed = name.endswith("weight") and len(tensor.shape) > 1
        if _QUANTISED.search(name) or (is_packed and tensor.dtype not in FLOAT_TYPES):
            raise InputError(
                f"{checkpoint.origin} is quantised: it has {name}, of type {tensor.dtype}. "
                "Use the float32, float16 or bfloat16 release of the model."
            )
    if checkpoint.config.get("quantization_config"):
        raise InputError(
            f"{checkpoint.origin} is quantised: its config.json has a quantization_config. Use the "
            "float32, float16 or bfloat16 release, or remove that key if it is out of date."
        )


def _locate(model: str | Path) -> Path:
    path = Path(model).expanduser()
    if path.exists():
        return path
    name, _, revision = str(model).partition("@")
    beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    try:
        for patterns in _HUB_FILES:
            folder = model_folder(
                name, revision or None, ("config.json", _ADAPTER_CONFIG, *patterns)
            )
            if any(file.suffix in (".safetensors", ".bin") for file in folder.glob("*")):
                break
    except InputError as error:
        raise InputError(f"{error}{nearest(path.name, beside)}") from None
    return folder


def _weight_files(folder: Path, origin: str) -> list[Path]:
    for name in ("adapter_model.safetensors", "adapter_model.bin", *_WEIGHT_FILES):
        if (file := folder / name).exists() or file.is_symlink():
            return _indexed(file) if file.suffix == ".json" else [file]
    for pattern in ("*.safetensors", "pytorch_model*.bin"):
        if files := sorted(f for f in folder.glob(pattern) if not f.name.startswith(".")):
            for file in files:
                if shard := _SHARD.fullmatch(file.name):
                    numbers = range(1, min(int(shard[4]), 100_000) + 1)
                    names = (f"{shard[1]}{n:0{len(shard[2])}}{shard[3]}" for n in numbers)
                    _require([folder / name for name in names], file.name)
            return files
    if any(folder.glob("*.gguf")):
        return sorted(folder.glob("*.gguf"))
    inside = sorted({file.parent for file in folder.glob("*/*.safetensors")})
    hint = f"Did you mean {inside[0]}?" if inside else "Give the folder of a saved model."
    raise InputError(f"{origin} has no *.safetensors file and no pytorch_model.bin. {hint}")


def _indexed(index: Path) -> list[Path]:
    shard_of = _read_json(index).get("weight_map")
    if not shard_of or not isinstance(shard_of, dict):
        raise InputError(f'{index} has no "weight_map". Download it again, or delete it.')
    files = sorted({index.parent / str(name) for name in shard_of.values()})
    _require(files, index.name)
    if absent := shard_of.keys() - {name for file in files for name in _read_file(file)}:
        name = min(absent)
        raise InputError(
            f"{index} lists {name} in {shard_of[name]}, which does not hold it. "
            "The files may be of different versions: download the model again."
        )
    return files


def _require(shards: list[Path], named_by: str) -> None:
    if missing := [shard for shard in shards if not shard.is_file()]:
        raise InputError(
            f"The shard {missing[0]} is missing ({len(missing)} of the {len(shards)} that "
            f"{named_by} names). Download or copy the model again."
        )


def _read_file(path: Path) -> dict[str, Tensor]:
    start = _read_bytes(path, 64)
    if start.startswith(b"GGUF"):
        raise InputError(f"{path} is a GGUF file, as for quantised models. Use the safetensors.")
    if path.suffix == ".safetensors":
        return read_safetensors(path)
    if path.suffix not in _TORCH_SUFFIXES:
        raise InputError(f"{path} is not a .safetensors or .bin file. Give the model's folder.")
    from diagnostics.weights.torch_tensors import read_torch_file

    return read_torch_file(path)


def _read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the file.") from None
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull` there.")
    return content


def _read_json(path: Path) -> Mapping[str, Any]:
    text = _read_bytes(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Mend or download it.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object. Mend or download it.")
    return content


def _base_of(adapter: Checkpoint, given: str | Path | None) -> Checkpoint:
    base = given or adapter.config.get("base_model_name_or_path")
    try:
        if not isinstance(base, str | Path) or not base:
            raise InputError(f"Its {_ADAPTER_CONFIG} names none.")
        if not given and (revision := adapter.config.get("revision")) and not Path(base).exists():
            base = f"{base}@{revision}"
        path = _locate(base)
        if ((path if path.is_dir() else path.parent) / _ADAPTER_CONFIG).exists():
            raise InputError(f"{base} is an adapter too.")
        checkpoint = dataclasses.replace(open_checkpoint(path), origin=str(base))
        refuse_quantised(checkpoint)
        return checkpoint
    except InputError as error:
        raise InputError(
            f"{adapter.origin} is an adapter, and its base model cannot be read. {error} "
            "Name the base with --base."
        ) from None
