"""From a checkpoint's tensors to the matrices that are analysed."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from diagnostics.weights.checkpoint import refuse_quantised
from diagnostics.weights.families import FUSED, PARTS, Family, Names, Part, load_names
from diagnostics.weights.layouts import EXPERT_KEYS, unpacked
from diagnostics.weights.matrices import (
    Key,
    Matrix,
    general_name,
    holds_experts,
    layer_matrices,
    unfuse,
    unstack,
)
from diagnostics.weights.places import Place, place_tensors, shared_length
from diagnostics.weights.tensors import FLOAT_TYPES, Checkpoint, Tensor
from shadows_core.errors import InputError

_NOT_WEIGHTS = re.compile(r"(bias|mask|mask_token|inv_freq|_cached|position_ids)$")
_EMBEDDING_OR_HEAD = re.compile(
    r"embed(?!ding_projection)|patchifier|(^|\.)(wte|wpe|shared|output|score|cls|pooler)(\.|$)"
    r"|head|classifier"
)
#: Stacks of layers that stand beside the language model, and may use its names.
_SIDE_STACK = re.compile(r"audio|speech|encoder|mtp")
_SUBCONFIGS = {"decoder": ("text_config", "llm_config"), "vision": ("vision_config",)}
_HEAD_KEYS = ("num_attention_heads", "num_heads", "n_head", "n_heads")
#: The names that families give to a matrix with several roles.
_SAYS_FUSED = re.compile(
    r"(^|\.)(w_?qkv|qkv|qkv_proj|query_key_value|c_attn|w_pack|gate_up_proj)$", re.IGNORECASE
)
_CONVOLUTION = re.compile("conv|embed", re.IGNORECASE)


@dataclass(frozen=True)
class Model:
    #: The path, Hub name or class that it came from.
    origin: str
    #: In the order of the tables.
    matrices: Mapping[Key, Matrix]
    #: The number of attention heads, where the configuration gives it.
    heads: Mapping[Part, int]
    #: The tensors of two or more dimensions that are not analysed.
    left_out: tuple[str, ...]
    notes: tuple[str, ...]
    #: The tensors that hold several roles and were to be split, in a layout that is not known.
    unsplit: tuple[str, ...] = ()


def find_matrices(
    checkpoint: Checkpoint, names: Names | None = None, split: bool = True, embeddings: bool = False
) -> Model:
    """Name each matrix. Embeddings and output heads are left out unless the family is unknown."""
    refuse_quantised(checkpoint)
    names = names or load_names()
    stored = unpacked(checkpoint) if split else checkpoint.tensors
    places = place_tensors(stored.keys(), names.parts)
    configs = {part: _config_of(part, checkpoint.config) for part in PARTS}
    heads = {part: count for part in PARTS if (count := _count(configs[part], _HEAD_KEYS))}
    experts = {part: _count(configs[part], EXPERT_KEYS) for part in PARTS}
    named = {name for family in (*names.own, *names.families) for name in family.names}
    stacks: dict[tuple[Part, tuple[str, ...]], dict[Place, Tensor]] = defaultdict(dict)
    outside: list[Matrix] = []
    kernels = set()
    for name, tensor in sorted(stored.items()):
        place = places[name]
        is_stack = holds_experts(tensor, experts[place.part], general_name(place.name) in named)
        if not _is_matrix(tensor, is_stack):
            continue
        if len(tensor.shape) == 3 and place.layer is None and "layers" in name.split("."):
            raise InputError(
                f"{checkpoint.origin}: {name} holds all layers in one tensor, as Megatron saves "
                "them. Convert the checkpoint to a Hugging Face folder."
            )
        if len(tensor.shape) == 3 and not is_stack and not _CONVOLUTION.search(name):
            kernels.add(general_name(place.name))
        if place.layer is None:
            key = Key(place.part, None, place.name)
            whole = Matrix(key, tensor, stacked=-1 if is_stack else None)
            outside += unstack(whole) if split else [whole]
        else:
            stacks[place.part, place.stack][place] = tensor

    matrices: dict[Key, Matrix] = {}
    unknown, unsplit, any_known = set(), set[str](), False
    main: dict[Part, tuple[str, ...]] = {}
    for (part, stack), tensors in sorted(stacks.items(), key=lambda s: _rank(s[0][1], s[1])):
        families = _choose_families(tensors, names, configs[part].get("model_type"))
        by_head = [n for n, f in families.items() if f.interleaved and f.names[n] == "qkv_proj"]
        if split and by_head and part not in heads:
            raise InputError(
                f"{checkpoint.origin}: {by_head[0]} holds q, k and v head by head, and nothing "
                'says how many heads there are. Put a config.json with "num_attention_heads" into '
                "its folder, or analyse it whole with `shadows inspect --no-split`."
            )
        any_known |= bool(families)
        unknown |= {general_name(place.name) for place in tensors} - families.keys()
        found = _stack_matrices(tensors, families, heads.get(part), experts[part], split)
        unsplit |= {m.tensor.name for m in found if split and _SAYS_FUSED.search(m.key.role)}
        prefix = shared_length(stack, main.setdefault(part, stack))
        _add(matrices, found, ".".join(stack[prefix:]) or "outer")
    for matrix in outside:
        is_projection = matrix.key.part == "projector" or not _EMBEDDING_OR_HEAD.search(
            matrix.key.role
        )
        if is_projection or embeddings or not any_known:
            _add(matrices, [matrix], matrix.tensor.name.removesuffix(f".{matrix.key.role}.weight"))
    if not matrices:
        raise InputError(f"{checkpoint.origin} holds no weight matrix. Is it the right file?")

    used = {matrix.tensor.name for matrix in matrices.values()}
    left_out = {t.name for t in checkpoint.tensors.values() if len(t.shape) > 1} - used
    return Model(
        checkpoint.origin,
        {key: matrices[key] for key in sorted(matrices, key=Key.order)},
        heads,
        tuple(sorted(left_out)),
        (*checkpoint.notes, *_notes(any_known, unknown, kernels)),
        tuple(sorted(unsplit)),
    )


def _is_matrix(tensor: Tensor, is_stack: bool) -> bool:
    if tensor.dtype not in FLOAT_TYPES or 0 in tensor.shape or _NOT_WEIGHTS.search(tensor.name):
        return False
    is_kernel = tensor.name.endswith("weight") and len(tensor.shape) > 2
    return len(tensor.shape) == 2 or is_kernel or is_stack


def _rank(stack: tuple[str, ...], tensors: Mapping[Place, Tensor]) -> tuple[bool, int, int]:
    """The first stack of a part keeps the plain roles: the language model, or else the largest."""
    size = sum(math.prod(tensor.shape) for tensor in tensors.values())
    return bool(_SIDE_STACK.search(".".join(stack))), -size, len(stack)


def _choose_families(
    tensors: Mapping[Place, Tensor], names: Names, model_type: object
) -> dict[str, Family]:
    """The family that explains each name of a stack, for the names that any knows."""
    shapes = {general_name(place.name): tensor.shape for place, tensor in tensors.items()}

    def fits(family: Family) -> bool:
        """Some models have GPT-2's names, but ordinary linear layers in another order."""
        fused = [
            shapes[n] for n, role in family.names.items() if role == "qkv_proj" and n in shapes
        ]
        return not family.transposed or all(shape[0] < shape[1] for shape in fused)

    ranked = sorted(filter(fits, names.families), key=lambda f: -len(f.names.keys() & shapes))
    worst_first = [f for f in reversed([*names.own, *ranked]) if f.allows(model_type)]
    return {name: family for family in worst_first for name in family.names if name in shapes}


def _stack_matrices(
    tensors: Mapping[Place, Tensor],
    families: Mapping[str, Family],
    heads: int | None,
    experts: int | None,
    split: bool,
) -> list[Matrix]:
    layers: dict[int | None, dict[Place, Tensor]] = defaultdict(dict)
    for place, tensor in tensors.items():
        layers[place.layer][place] = tensor
    found: list[Matrix] = []
    for layer in layers.values():
        wholes = list(layer_matrices(layer, families, experts))
        query_rows = next((m.shape[1] for m, _ in wholes if m.key.role == "o_proj"), None)
        for whole, family in wholes:
            for matrix in unstack(whole) if split else [whole]:
                if split and family and matrix.key.role in FUSED:
                    found += unfuse(matrix, family, query_rows, heads) or [matrix]
                else:
                    found.append(matrix)
    return found


def _add(matrices: dict[Key, Matrix], found: list[Matrix], qualifier: str) -> None:
    """Add all of `found`, with `qualifier` before each role if any would take another's place."""
    while any(matrix.key in matrices for matrix in found):
        found = [_qualified(matrix, qualifier) for matrix in found]
    for matrix in found:
        while matrix.key in matrices:  # a layer that is stored both fused and apart
            matrix = _qualified(matrix, "second")
        matrices[matrix.key] = matrix


def _qualified(matrix: Matrix, qualifier: str) -> Matrix:
    role = f"{qualifier}.{matrix.key.role}"
    return dataclasses.replace(matrix, key=matrix.key._replace(role=role))


def _config_of(part: Part, config: Mapping[str, Any]) -> Mapping[str, Any]:
    own = next((config[key] for key in _SUBCONFIGS.get(part, ()) if config.get(key)), config)
    return own if isinstance(own, Mapping) else {}


def _count(config: Mapping[str, Any], keys: Iterable[str]) -> int | None:
    for key in keys:
        if isinstance(count := config.get(key), int) and count > 0:
            return count
    return None


def _notes(any_known: bool, unknown: set[str], kernels: set[str]) -> Iterable[str]:
    if not any_known:
        yield (
            "Its family is unknown, so every matrix, embeddings included, is analysed whole and "
            "under its own name. A mapping file (--mapping) gives them their roles."
        )
    elif unknown:
        listed = ", ".join(sorted(unknown)[:6]) + (", ..." if len(unknown) > 6 else "")
        yield (
            f"Some names are unknown, and are analysed whole under those names: {listed}. "
            "A mapping file (--mapping) gives them their roles."
        )
    if kernels:
        yield (
            f"{', '.join(sorted(kernels)[:6])}: each has three dimensions and is read as a "
            "convolution. If it is a stack of experts, give it a role in a mapping file."
        )
