"""A PEFT LoRA adapter, merged onto its base model one tensor at a time."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from diagnostics.weights.arrays import Float64
from diagnostics.weights.families import load_names
from diagnostics.weights.places import place_tensors
from diagnostics.weights.tensors import Checkpoint, Tensor
from shadows_core.errors import InputError

_FACTOR = re.compile(r"(.+)\.lora_(?:embedding_)?(A|B|magnitude_vector)(?:\.weight)?")
#: Ways to start an adapter that leave the base model's weights as they are.
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")
_OTHER_MERGES = ("layer_replication", "target_parameters", "use_qalora", "alora_invocation_tokens")


def merge_adapter(adapter: Checkpoint, base: Checkpoint) -> Checkpoint:
    """`base`, with each adapted tensor replaced by one that is merged when it is read."""
    _check_kind(adapter)
    factors: dict[str, dict[str, Tensor]] = defaultdict(dict)
    replacements = {}
    for stored, tensor in adapter.tensors.items():
        name = stored.removeprefix("base_model.model.").replace(".base_layer.", ".")
        if factor := _FACTOR.fullmatch(name):
            factors[f"{factor[1]}.weight"][factor[2]] = tensor
        elif len(tensor.shape) > 1:  # a module that was trained whole
            replacements[name] = tensor

    target = _targets([*factors, *replacements], base)
    tensors = dict(base.tensors)
    for name, tensor in replacements.items():
        tensors[target.get(name, name)] = dataclasses.replace(tensor, name=target.get(name, name))
    for name, pair in factors.items():
        if name not in target and name.endswith("lm_head.weight"):
            continue  # tied to the embedding, and so not stored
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
        tensors[old.name] = dataclasses.replace(
            old, read=partial(_merged, old, pair, scale, transposed)
        )
    note = f"It is an adapter for {len(factors)} tensors, merged onto its base."
    return Checkpoint(adapter.origin, tensors, base.config, (note,))


def _merged(
    base: Tensor, factors: Mapping[str, Tensor], scale: float, transposed: bool, index: int | None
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
        raise InputError(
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
