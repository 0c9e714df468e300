"""A PEFT LoRA adapter, merged onto its base model one tensor at a time."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from diagnostics.weights.families import load_names
from diagnostics.weights.places import place_tensors
from diagnostics.weights.tensors import Checkpoint, Float64, Index, Tensor
from shadows_core.errors import InputError

#: The state dict of a PEFT model has the adapter's name after each factor; its saved file has not.
_FACTOR = re.compile(
    r"(?P<module>.+)\.lora_(?:embedding_)?(?P<factor>A|B|magnitude_vector)"
    r"(?:\.(?!weight$|bias$)[^.]+)?(?:\.(?P<kind>weight|bias))?"
)
_INNER_NAMES = re.compile(r"^base_model\.model\.|base_layer\.|modules_to_save\.([^.]+\.)?")
_EMBEDDING = re.compile(r"(embed_tokens|wte|word_embeddings|embed_in)\.weight$")
_HEAD = "lm_head.weight"
#: Ways to start an adapter that leave the base model's weights as they are.
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")
_OTHER_MERGES = ("layer_replication", "target_parameters", "use_qalora", "alora_invocation_tokens")


def holds_lora(names: Iterable[str]) -> bool:
    return any(_FACTOR.fullmatch(name) for name in names)


def merge_adapter(adapter: Checkpoint, base: Checkpoint) -> Checkpoint:
    """`base`, with each adapted tensor replaced by one that is merged when it is read."""
    _check_kind(adapter)
    factors, replacements = _contents(adapter)
    if not adapter.config.get("ensure_weight_tying"):
        base = _untied(base, [*factors, *replacements])
    target = _targets([*factors, *replacements], base)
    tensors = dict(base.tensors)
    for name, tensor in replacements.items():
        own = target.get(name, name)
        if own not in tensors and place_tensors([name], {})[name].layer is not None:
            raise _mismatch(adapter, base, f"it replaces {name}, which the base does not have")
        tensors[own] = dataclasses.replace(tensor, name=own)
    applies = bool(replacements)
    for name, pair in factors.items():
        if name not in target and name.endswith(_HEAD):
            continue  # it stays tied to the embedding, which has the same update
        if name not in target:
            raise _mismatch(adapter, base, f"it adapts {name}, which the base does not have")
        if not {"A", "B"} <= pair.keys():
            raise InputError(f"{adapter.origin} has only one factor for {name}. Save it again.")
        old, a, b = tensors[target[name]], pair["A"], pair["B"]
        shape = (b.shape[0], math.prod(a.shape[1:]))
        stored_as = (old.shape[0], math.prod(old.shape[1:]))
        # PEFT keeps one flag for all layers, so it is trusted only where the shape cannot tell.
        flagged = "lora_embedding" in a.name or bool(adapter.config.get("fan_in_fan_out"))
        transposed = flagged if shape[0] == shape[1] else shape != stored_as
        if stored_as != (shape[::-1] if transposed else shape) or b.shape[1] != a.shape[0]:
            raise _mismatch(adapter, base, f"its update of {name} is {shape}, not {old.shape}")
        scale = _scale(adapter, name.removesuffix(".weight"), rank=a.shape[0])
        tensors[target[name]] = dataclasses.replace(
            old, read=partial(_merged, old, pair, scale, transposed)
        )
        if added := pair.get("bias"):
            own = f"{target[name].removesuffix('weight')}bias"
            if own not in tensors:
                raise _mismatch(adapter, base, f"it adds to {own}, which the base does not have")
            read = partial(_shifted, tensors[own], added, scale)
            tensors[own] = dataclasses.replace(tensors[own], read=read)
        applies = (
            applies or len(pair) > 2 or bool(scale and b.read(None).any() and a.read(None).any())
        )
    if not applies:
        state = "its update is zero, as before training" if factors else "it is empty"
        raise InputError(
            f"{adapter.origin} is an adapter that changes nothing: {state}. Save the trained "
            "adapter again, or give its base model."
        )
    note = f"It is an adapter for {len(factors)} tensors, merged onto its base."
    places = (adapter.files + base.files, adapter.folders + base.folders)
    return Checkpoint(adapter.origin, tensors, base.config, (note,), *places)


def holds_merged(whole: Checkpoint, adapter: Checkpoint, base: Checkpoint) -> bool | None:
    """Whether `whole` is `base` with the adapter or without it; None if it is neither."""
    merged = merge_adapter(adapter, base).tensors
    adapted = [name for name, tensor in base.tensors.items() if merged[name] is not tensor]
    from_base = from_merged = 0.0
    for name, own in _targets(adapted, whole).items():
        if not whole.tensors[own].shape == merged[name].shape == base.tensors[name].shape:
            continue
        weights = whole.tensors[own].read(None)
        from_base += float(np.square(weights - base.tensors[name].read(None)).sum())
        from_merged += float(np.square(weights - merged[name].read(None)).sum())
    if from_base == 0 < from_merged:
        return False
    # The merged weights were rounded when they were saved.
    return True if from_merged < from_base / 2 else None


def _contents(adapter: Checkpoint) -> tuple[dict[str, dict[str, Tensor]], dict[str, Tensor]]:
    """The factors of each adapted tensor, and the tensors that were trained whole."""
    factors: dict[str, dict[str, Tensor]] = defaultdict(dict)
    replacements = {}
    for stored, tensor in adapter.tensors.items():
        name = _INNER_NAMES.sub("", stored)
        if 0 in tensor.shape:
            raise InputError(f"{adapter.origin}: {stored} is empty. Gather it, and save again.")
        if found := _FACTOR.fullmatch(name):
            pair = factors[f"{found['module']}.weight"]
            role = "bias" if found["kind"] == "bias" else found["factor"]
            if pair.setdefault(role, tensor) is not tensor:
                raise InputError(f"{adapter.origin} holds several adapters. Save each by itself.")
        elif "lora_" in name or "token_adapter" in name:
            raise _unmergeable(adapter, f"has {stored}, which is no factor of plain LoRA")
        elif "original_module." not in name:
            replacements[name] = tensor
    return factors, replacements


def _untied(base: Checkpoint, adapted: list[str]) -> Checkpoint:
    """PEFT adapts an embedding and the head that is tied to it apart, so each needs its copy."""
    embeddings = [name for name in base.tensors if _EMBEDDING.search(name)]
    touched = any(_EMBEDDING.search(name) or name.endswith(_HEAD) for name in adapted)
    if not touched or len(embeddings) != 1:
        return base
    tensors = dict(base.tensors)
    if not any(name.endswith((_HEAD, "embed_out.weight")) for name in tensors):
        tensors[_HEAD] = dataclasses.replace(tensors[embeddings[0]], name=_HEAD)
    config = {**base.config, "tie_word_embeddings": False}
    return dataclasses.replace(base, tensors=tensors, config=config)


def _shifted(bias: Tensor, added: Tensor, scale: float, index: Index) -> Float64:
    return bias.read(index).astype(np.float64) + scale * added.read(index)


def _merged(
    base: Tensor, factors: Mapping[str, Tensor], scale: float, transposed: bool, index: Index
) -> Float64:
    """In float64, so that W - R has the adapter's rank, and no rounding noise beside it."""
    stored, a, b = (
        tensor.read(None).astype(np.float64).reshape(tensor.shape[0], -1)
        for tensor in (base, factors["A"], factors["B"])
    )
    weights = stored.T if transposed else stored
    weights += (scale * b) @ a
    if magnitude := factors.get("magnitude_vector"):  # DoRA sets the length of each row
        weights *= magnitude.read(None).reshape(-1, 1) / np.linalg.norm(weights, axis=1)[:, None]
    merged = stored.reshape(base.shape)
    return merged if index is None else merged[index]


def _check_kind(adapter: Checkpoint) -> None:
    config, cause = adapter.config, None
    if config.get("peft_type", "LORA") != "LORA":
        cause = f"is a {config['peft_type']} adapter, not a LoRA one"
    elif config.get("init_lora_weights") not in _PLAIN_STARTS:
        cause = f"was started by {config['init_lora_weights']}, which changes the base's weights"
    elif used := next((key for key in _OTHER_MERGES if config.get(key)), None):
        cause = f"uses {used}"
    if cause:
        raise _unmergeable(adapter, cause)


def _unmergeable(adapter: Checkpoint, cause: str) -> InputError:
    return InputError(
        f"{adapter.origin} {cause}. Merge it with PEFT's `merge_and_unload()`, and save that."
    )


def _targets(names: list[str], base: Checkpoint) -> dict[str, str]:
    """The base's name for each of these. An adapter has the names that the model has in memory."""
    places = place_tensors({*names, *base.tensors}, load_names().parts)
    at_place = defaultdict(list)
    for name in base.tensors:
        at_place[dataclasses.replace(places[name], stack=())].append(name)
    targets = {}
    for name in names:
        same = [name] if name in base.tensors else []
        same = same or at_place[dataclasses.replace(places[name], stack=())]
        if len(same) == 1:
            targets[name] = same[0]
    return targets


def _scale(adapter: Checkpoint, module: str, rank: int) -> float:
    alpha: Any = adapter.config.get("lora_alpha", 8)
    try:
        patterns = (adapter.config.get("alpha_pattern") or {}).items()
        alpha = next((a for key, a in patterns if re.match(rf"(.*\.)?({key})$", module)), alpha)
        return float(alpha) / (math.sqrt(rank) if adapter.config.get("use_rslora") else rank)
    except (TypeError, ValueError, AttributeError, re.error) as error:
        raise InputError(
            f"{adapter.origin}: lora_alpha or alpha_pattern in adapter_config.json cannot be used "
            f"({error}). Mend it, or save the adapter again."
        ) from None


def _mismatch(adapter: Checkpoint, base: Checkpoint, cause: str) -> InputError:
    return InputError(
        f"{adapter.origin} does not fit {base.origin}: {cause}. Name the right base with --base."
    )
