"""A model as a set of matrices, each known by its part, layer and role."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diagnostics.weights.families import BLOCKS, FUSED, PARTS, Family, Part
from diagnostics.weights.layouts import experts_are_transposed, split_attention, split_mlp
from diagnostics.weights.places import Place
from diagnostics.weights.tensors import Tensor, Weights

_EXPERT = re.compile(r"(?<=experts\.)\d{1,9}(?=\.)")


class Key(NamedTuple):
    """What pairs a matrix with one of another model."""

    part: Part
    layer: int | None
    role: str
    expert: int | None = None

    def order(self) -> tuple[int, float, int, str, int]:
        known = list(BLOCKS).index(self.role) if self.role in BLOCKS else len(BLOCKS)
        layer = math.inf if self.layer is None else self.layer
        return PARTS.index(self.part), layer, known, self.role, self.expert or 0

    @property
    def block(self) -> str:
        if self.role in BLOCKS:
            return BLOCKS[self.role]
        if re.search("attn|attention", self.role, re.IGNORECASE):
            return "attention"
        in_mlp = self.layer is not None and re.search("mlp|ffn|feed_?forward", self.role.lower())
        return "mlp" if in_mlp else "other"


@dataclass(frozen=True, eq=False)
class Matrix:
    """A tensor, or a piece of one, as [out, in]."""

    key: Key
    tensor: Tensor
    transposed: bool = False
    #: Its place in a tensor of stacked experts; -1 for all of them, one below the other.
    stacked: int | None = None
    rows: NDArray[np.intp] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        first, *rest = self.tensor.shape if self.stacked is None else self.tensor.shape[1:]
        rows, columns = (math.prod(rest), first) if self.transposed else (first, math.prod(rest))
        if self.stacked == -1:
            rows *= self.tensor.shape[0]
        return rows if self.rows is None else len(self.rows), columns

    def read(self) -> Weights:
        array = self.tensor.read(None if self.stacked == -1 else self.stacked)
        if self.stacked is None:  # a convolution's kernel has a row for each output channel
            array = array.reshape(len(array), -1)
        array = (array.mT if self.transposed else array).reshape(-1, self.shape[1])
        return np.ascontiguousarray(array if self.rows is None else array[self.rows])


def general_name(name: str) -> str:
    """A name within a layer, with `*` for an expert's number."""
    return _EXPERT.sub("*", name)


def holds_experts(tensor: Tensor, experts: int | None, is_named: bool = False) -> bool:
    """Whether it is a stack of matrices, and not the kernel of a convolution.

    `experts` is their number by the configuration; `is_named` says that it has a matrix's role.
    """
    if len(tensor.shape) != 3 or _EXPERT.search(tensor.name):
        return False
    if is_named:
        return True
    says_so = re.search("expert|moe", tensor.name, re.IGNORECASE) or tensor.shape[0] == experts
    return bool(says_so) and "conv" not in tensor.name.lower()


def layer_matrices(
    tensors: Mapping[Place, Tensor], families: Mapping[str, Family], experts: int | None
) -> Iterator[tuple[Matrix, Family | None]]:
    """The whole matrices of one layer, each with the family that names it."""
    shapes = {
        (place.name.rpartition(".")[0], families[place.name].names[place.name]): tensor.shape
        for place, tensor in tensors.items()
        if place.name in families
    }
    taken = set()
    for place, tensor in sorted(tensors.items(), key=lambda item: item[0].name):
        name, number = general_name(place.name), _EXPERT.search(place.name)
        key = Key(place.part, place.layer, name, int(number[0]) if number else None)
        family = families.get(name)
        transposed: bool | None = bool(family and family.transposed)
        is_stacked = holds_experts(tensor, experts, is_named=family is not None)
        if family and is_stacked:
            folder = place.name.rpartition(".")[0]
            pair = [shapes.get((folder, role)) for role in ("gate_up_proj", "down_proj")]
            if pair[0] and pair[1]:
                transposed = experts_are_transposed(pair[0], pair[1])
        named = key._replace(role=family.names[name]) if family else key
        if transposed is None or named in taken:
            named, family = key, None
        taken.add(named)
        yield Matrix(named, tensor, bool(transposed), -1 if is_stacked else None), family


def unstack(matrix: Matrix) -> list[Matrix]:
    """One matrix for each expert."""
    if matrix.stacked is None:
        return [matrix]
    return [
        dataclasses.replace(matrix, key=matrix.key._replace(expert=expert), stacked=expert)
        for expert in range(matrix.tensor.shape[0])
    ]


def unfuse(
    matrix: Matrix, family: Family, query_rows: int | None, heads: int | None
) -> list[Matrix] | None:
    """One matrix for each role that a fused one holds; None if its layout cannot be told."""
    if matrix.key.role == "gate_up_proj":
        pieces = split_mlp(matrix.shape, family.interleaved)
    else:
        pieces = split_attention(matrix.shape, query_rows, heads if family.interleaved else None)
    if pieces is None:
        return None
    return [
        dataclasses.replace(matrix, key=matrix.key._replace(role=role), rows=rows)
        for role, rows in zip(FUSED[matrix.key.role], pieces, strict=True)
    ]
