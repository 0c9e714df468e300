"""From a folder, a file or a Hub name to a model's tensors."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from diagnostics.weights.lora import holds_lora, holds_merged, merge_adapter
from diagnostics.weights.places import unwrapped
from diagnostics.weights.steps import step_folders, step_in
from diagnostics.weights.tensors import FLOAT_TYPES, Checkpoint, Tensor, read_safetensors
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
    # torch.distributed.checkpoint: alone, from OLMo-core, and from Accelerate's FSDP.
    ".metadata",
    "model_and_optim/.metadata",
    "pytorch_model_fsdp_0/.metadata",
)
_ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
#: What is fetched from the Hub: each only if those before it gave no weights.
_HUB_FILES = (
    ("model.safetensors*", "model-*.safetensors", "adapter_model.safetensors"),
    ("*.safetensors", "*.safetensors.index.json"),
    ("pytorch_model*.bin*", "adapter_model.bin"),
)
#: What an adapter that is scored takes from its base, besides the weights.
_FOR_SCORING = (
    "*config.json",
    "*token*.json",
    "tokenizer.model",
    "vocab.*",
    "merges.txt",
    "*.jinja",
)
_SHARD = re.compile(r"(.*-)(\d+)(-of-(\d+)\.\w+)")
#: Files that hold one rank's slices of the matrices, or one stage's layers, by who writes them.
_OF_ONE_RANK = {
    "nanotron": re.compile(r"(pp|tp)-rank-\d+-of-\d+[^/]*$|/pp_block/"),
    "Megatron": re.compile(r"/mp_rank_\d+[^/]*/[^/]+$"),
    "DeepSpeed or GPT-NeoX": re.compile(r"/(layer_\d+-model_\d+-|zero_pp_rank_)[^/]*states\.pt$"),
}
#: These are slices only if a second rank's file lies beside them.
_OF_SEVERAL_RANKS = {
    "Meta's Llama code": (re.compile(r"/consolidated\.\d+\.pth$"), "consolidated.01.pth"),
    "DeepSpeed": (re.compile(r"/mp_rank_\d+_model_states\.pt$"), "mp_rank_01_model_states.pt"),
}
_QUANTISED = re.compile(
    r"\.(qweight|qzeros|weight_packed|weight_scale(_inv)?|absmax|SCB)$|_blocks$"
)


def open_checkpoint(model: str | Path, base: str | Path | None = None) -> Checkpoint:
    """Find and check the files of `model`, and read none of its weights.

    `base` is the model to merge onto if `model` is a LoRA adapter; by default the one it names.
    """
    origin, path = str(model), locate(model)
    if not path.is_dir():
        _refuse_slices(origin, [path])
        return _open(origin, path.parent, [path], base)
    adapter, whole = _first_of(path, _ADAPTER_FILES), _first_of(path, _WEIGHT_FILES)
    if adapter and whole:
        return _beside_an_adapter(_open(origin, path, whole, base), path, adapter, base)
    return _open(origin, path, adapter or whole or _other_weight_files(path, origin), base)


def checkpoints_of(model: str | Path) -> dict[str, Path]:
    """The step folders of a run by their paths; nothing if `model` is one checkpoint."""
    path = Path(model).expanduser()
    is_run = path.is_dir() and not any((path / n).exists() for n in _ADAPTER_FILES + _WEIGHT_FILES)
    return {str(folder): folder for folder in step_folders(path).values()} if is_run else {}


def _open(origin: str, folder: Path, files: list[Path], base: str | Path | None) -> Checkpoint:
    tensors = _read_files(files)
    if files[0].stem == "adapter_model" or holds_lora(tensors):
        adapter = _adapter(origin, folder, files, tensors)
        return merge_adapter(adapter, _base_of(adapter, base))
    config = _read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    notes: tuple[str, ...] = ()
    if files[0].name == "model.safetensors" and any(folder.glob("model-*-of-*.safetensors")):
        notes = ("It also has shards, which were not read: model.safetensors comes first.",)
    return Checkpoint(origin, tensors, config, notes, tuple(files), (folder,))


def _read_files(files: list[Path]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for file in files:
        for tensor in _read_file(file).values():
            if (name := unwrapped(tensor.name)) in tensors:
                raise InputError(
                    f"{file} repeats the tensor {name}, which it or a file beside it already has. "
                    "Keep one model a folder, or name the file that you mean."
                )
            if tensor.shape == (0,) and name.endswith("weight"):
                raise InputError(
                    f"{file}: {name} is empty, as when ZeRO-3 or FSDP saves weights that it has "
                    "not gathered. Gather them, and save again."
                )
            tensors[name] = tensor
    return tensors


def _adapter(
    origin: str, folder: Path, files: list[Path], tensors: Mapping[str, Tensor]
) -> Checkpoint:
    if not (folder / _ADAPTER_CONFIG).is_file():
        raise InputError(
            f"{origin} holds LoRA weights, but no {_ADAPTER_CONFIG}, which says how to merge "
            "them. Put that file beside them, or save the model after `merge_and_unload()`."
        )
    config = _read_json(folder / _ADAPTER_CONFIG)
    return Checkpoint(origin, tensors, config, (), tuple(files), (folder,))


def _beside_an_adapter(
    whole: Checkpoint, folder: Path, files: list[Path], given: str | Path | None
) -> Checkpoint:
    """The whole model may have the adapter merged in, or be its base. That base tells which."""
    adapter = _adapter(whole.origin, folder, files, _read_files(files))
    if given and locate(given).resolve() == folder.resolve():
        return merge_adapter(adapter, whole)
    try:
        base = _base_of(adapter, given)
    except InputError:
        is_merged = None
    else:
        is_merged = holds_merged(whole, adapter, base)
    if is_merged is None:
        raise InputError(
            f"{whole.origin} holds both a whole model and an adapter ({files[0].name}), and no "
            "base model shows whether the adapter is merged in already. If it is, move "
            f"{files[0].name} and {_ADAPTER_CONFIG} away; if not, add --base {whole.origin}."
        )
    if not is_merged:
        return merge_adapter(adapter, whole)
    note = "The adapter in its folder is merged in already, and was not applied again."
    return dataclasses.replace(whole, notes=(*whole.notes, note))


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


def locate(model: str | Path, also: tuple[str, ...] = ()) -> Path:
    """The path itself, or the folder to which a Hub model's weights were fetched."""
    path = Path(model).expanduser()
    if path.exists():
        return path
    name, _, revision = str(model).partition("@")
    beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    try:
        for patterns in _HUB_FILES:
            folder = model_folder(
                name, revision or None, ("config.json", _ADAPTER_CONFIG, *patterns, *also)
            )
            if any(file.suffix in (".safetensors", ".bin") for file in folder.glob("*")):
                break
    except InputError as error:
        raise InputError(f"{error}{nearest(path.name, beside)}") from None
    return folder


def _first_of(folder: Path, names: tuple[str, ...]) -> list[Path]:
    for name in names:
        if (file := folder / name).exists() or file.is_symlink():
            return _indexed(file) if file.suffix == ".json" else [file]
    return []


def _other_weight_files(folder: Path, origin: str) -> list[Path]:
    for pattern in ("*.safetensors", "pytorch_model*.bin"):
        if files := sorted(f for f in folder.glob(pattern) if not f.name.startswith(".")):
            _refuse_slices(origin, files)
            for file in files:
                if shard := _SHARD.fullmatch(file.name):
                    numbers = range(1, min(int(shard[4]), 100_000) + 1)
                    names = (f"{shard[1]}{n:0{len(shard[2])}}{shard[3]}" for n in numbers)
                    _require([folder / name for name in names], file.name)
            return files
    if any(folder.glob("*.gguf")):
        return sorted(folder.glob("*.gguf"))
    _refuse_slices(origin, islice(folder.rglob("*.*"), 10_000))
    inside = sorted({file.parent for file in folder.glob("*/*.safetensors")})
    inside += sorted(file for suffix in (".pt", ".pth") for file in folder.glob(f"*{suffix}"))
    of_runs = (file for file in folder.glob("*/*/*.safetensors") if step_in(file.parent.name))
    inside += sorted({file.parents[1] for file in of_runs})  # such as a condition's seeds
    hint = f"Did you mean {inside[0]}?" if inside else "Give the folder of a saved model."
    raise InputError(f"{origin} has no *.safetensors file and no pytorch_model.bin. {hint}")


def _refuse_slices(origin: str, files: Iterable[Path]) -> None:
    """A slice of a matrix has another spectrum, and only its trainer knows how slices join."""
    for file in files:
        name = file.absolute().as_posix()
        writers = [writer for writer, pattern in _OF_ONE_RANK.items() if pattern.search(name)]
        for writer, (pattern, second) in _OF_SEVERAL_RANKS.items():
            writers += [writer] if pattern.search(name) and file.with_name(second).exists() else []
        if writers:
            raise InputError(
                f"{origin} was saved by {writers[0]}, in pieces for parallel ranks such as "
                f"{file.name}. Convert it to a Hugging Face folder with that trainer's script."
            )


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
    if path.name == ".metadata":
        from diagnostics.weights.distributed_checkpoint import read_distributed

        return read_distributed(path)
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
        path = locate(base, _FOR_SCORING)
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
