"""How families pack several matrices into one tensor: fused roles, and stacked or flat experts."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diagnostics.weights.tensors import Checkpoint, Index, Tensor, Weights
from shadows_core.errors import InputError

EXPERT_KEYS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")

#: As MegaBlocks stores them, and with it OLMo-core and DBRX.
_FLAT_EXPERTS = re.compile(r"(.+)\.experts\.mlp\.(w1|v1|w2|w3)")
#: Under `experts`, with no expert's number after it.
_OF_ALL_EXPERTS = re.compile(r"\.experts\.(?!(.*[._])?\d+\.|.*(router|norm|bias|gate\.))")
_GATE_AND_UP = re.compile(r"(.+)\.w13(\.weight)?")


def unpacked(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Its tensors, with flat experts as [experts, out, in] and torchtitan's `w13` as w1 and w3."""
    tensors = dict(checkpoint.tensors)
    for name, tensor in checkpoint.tensors.items():
        if flat := _FLAT_EXPERTS.fullmatch(name):
            tensors |= _flat_experts(checkpoint, flat[1], name)
        elif both := _GATE_AND_UP.fullmatch(name):
            del tensors[name]
            for role, half in zip(("w1", "w3"), _halves(checkpoint, tensor), strict=True):
                tensors[f"{both[1]}.{role}"] = half
        elif len(tensor.shape) == 2 and _OF_ALL_EXPERTS.search(name):
            raise _unknown_layout(checkpoint, tensor, "all experts of a layer")
    return tensors


def _flat_experts(checkpoint: Checkpoint, layer: str, name: str) -> dict[str, Tensor]:
    """An expert's w2 is [in, out]. So are its others, unless the layer is a dropless one."""
    tensor = checkpoint.tensors[name]
    gate, down = (checkpoint.tensors.get(f"{layer}.experts.mlp.{role}") for role in ("w1", "w2"))
    if not (gate and down and len(gate.shape) == len(down.shape) in (2, 3)):
        raise _unknown_layout(checkpoint, tensor, "all experts of a layer")
    width = down.shape[-1]
    router = checkpoint.tensors.get(f"{layer}.router.weight")
    router = router or checkpoint.tensors.get(f"{layer}.router.layer.weight")
    if len(gate.shape) == 3:
        counts = {gate.shape[0]}
    elif router:
        counts = {math.prod(router.shape) // width}
    elif gate.shape[1] != width:
        counts = {gate.shape[0] // width}
    else:
        counts = {n for key, n in _entries(checkpoint.config) if key in EXPERT_KEYS}
    experts = counts.pop() if len(counts) == 1 else None
    if not (isinstance(experts, int) and experts > 0 and tensor.shape[0] % experts == 0):
        raise InputError(
            f"{checkpoint.origin}: {name} holds all experts of a layer, and nothing says how many "
            'they are. Put a config.json with their "num_experts" into that folder.'
        )
    shape = (experts, math.prod(tensor.shape[:-1]) // experts, tensor.shape[-1])
    is_dropless = shape[2] == width
    if shape[1] == shape[2] and layer.endswith("feed_forward_moe"):
        is_dropless = ("name", "dropless") in _entries(checkpoint.config)
    transposed = tensor is down or not is_dropless
    read = partial(_read_experts, tensor, shape, transposed)
    own = (experts, shape[2], shape[1]) if transposed else shape
    found = {name: replace(tensor, shape=own, read=read)}
    if router and len(router.shape) == 1:
        read = partial(_read_reshaped, router, (experts, width))
        found[f"{layer}.router.weight"] = replace(router, shape=(experts, width), read=read)
    return found


def _read_experts(stored: Tensor, shape: tuple[int, ...], transposed: bool, at: Index) -> Weights:
    if isinstance(at, int) and len(stored.shape) == 2:
        weights = stored.read(slice(at * shape[1], (at + 1) * shape[1]))
    else:
        weights = stored.read(at) if len(stored.shape) == 3 else _read_reshaped(stored, shape, at)
    return weights.mT if transposed else weights


def _read_reshaped(stored: Tensor, shape: tuple[int, ...], at: Index) -> Weights:
    weights = stored.read(None).reshape(shape)
    return weights if at is None else weights[at]


def _halves(checkpoint: Checkpoint, tensor: Tensor) -> list[Tensor]:
    """Gate and up have an axis of their own, before or after that of their rows."""
    shape, rank = tensor.shape, 4 if re.search(r"(?<!shared_)experts", tensor.name) else 3
    axes = [axis for axis in (-3, -2) if len(shape) == rank and shape[axis] == 2]
    if len(axes) != 1:
        raise _unknown_layout(checkpoint, tensor, "the gate and up matrices")
    (axis,) = axes

    def read(half: int, at: Index) -> Weights:
        weights: Weights = np.take(tensor.read(at if rank == 4 else None), half, axis)
        return weights if at is None or rank == 4 else weights[at]

    own = (*shape[:axis], *shape[axis + 1 :])
    return [replace(tensor, shape=own, read=partial(read, half)) for half in (0, 1)]


def _entries(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """At any depth, since OLMo-core nests a model's settings in those of its training."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _entries(value)
        elif isinstance(value, int | str):
            yield key, value


def _unknown_layout(checkpoint: Checkpoint, tensor: Tensor, holds: str) -> InputError:
    return InputError(
        f"{checkpoint.origin}: {tensor.name} holds {holds}, in a layout that its shape "
        f"{list(tensor.shape)} does not tell. Convert the checkpoint to a Hugging Face folder, or "
        "analyse such tensors whole with `shadows inspect --no-split`."
    )


def split_attention(
    shape: tuple[int, int], query_rows: int | None, interleaved_heads: int | None
) -> list[NDArray[np.intp]] | None:
    """The rows of q, k and v; None if the shape does not allow them.

    `query_rows` is the input width of the output projection, if the layer has one. Keys and values
    take what is left in equal parts, which covers grouped queries without knowing any head count.
    """
    rows, columns = shape
    queries = query_rows or columns
    keys, odd = divmod(rows - queries, 2)
    if keys <= 0 or odd or queries % keys:
        return None
    if interleaved_heads is None:
        return np.split(np.arange(rows), [queries, queries + keys])
    size, odd = divmod(queries, interleaved_heads)
    if odd or keys % size:
        return None
    groups = np.arange(rows).reshape(keys // size, -1, size)  # query heads, a key and a value
    return [groups[:, :-2].ravel(), groups[:, -2].ravel(), groups[:, -1].ravel()]


def split_mlp(shape: tuple[int, int], interleaved: bool) -> list[NDArray[np.intp]] | None:
    """The rows of gate and up; None if their number is odd."""
    rows = np.arange(shape[0])
    if len(rows) % 2:
        return None
    return [rows[0::2], rows[1::2]] if interleaved else np.split(rows, 2)


def experts_are_transposed(gate_up: tuple[int, ...], down: tuple[int, ...]) -> bool | None:
    """Whether stacked experts are [E, in, out]; None if the shapes fit neither way.

    Families differ in this under the same names, and no pair of shapes fits both ways.
    """
    if len(gate_up) != 3 or len(down) != 3:
        return None
    if gate_up[1:] == (2 * down[2], down[1]):
        return False
    return True if gate_up[1:] == (down[2], 2 * down[1]) else None
