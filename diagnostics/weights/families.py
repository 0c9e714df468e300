"""The table of what model families call their matrices, and users' additions to it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias

import yaml

from diagnostics.weights.yaml_file import read_yaml
from shadows_core.errors import InputError, nearest

Part: TypeAlias = Literal["decoder", "vision", "projector"]
PARTS: tuple[Part, ...] = ("decoder", "vision", "projector")

#: The roles that a fused matrix holds, in order.
FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
#: Every known role, in the order of the tables, with its block.
BLOCKS = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj", "qkv_proj", "o_proj"), "attention"),
    **dict.fromkeys(("gate_proj", "up_proj", "gate_up_proj", "down_proj"), "mlp"),
    "router": "other",
}


@dataclass(frozen=True)
class Family:
    #: From a name within a layer to its role. `*` stands for an expert's number.
    names: dict[str, str]
    #: Its matrices are stored [in, out].
    transposed: bool = False
    #: Fused attention goes key head by key head (its queries, k, v, ...); a fused MLP row by row.
    interleaved: bool = False
    #: For a layout whose names others use too: the values of `model_type` that have it.
    model_types: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, role in self.names.items():
            if role not in BLOCKS:
                raise InputError(
                    f'{name} has the unknown role "{role}".{nearest(role, BLOCKS)} '
                    f"The roles: {', '.join(BLOCKS)}."
                )

    def allows(self, model_type: object) -> bool:
        """Where the configuration names no type, only the tensors' names can tell."""
        return not (model_type and self.model_types) or model_type in self.model_types


@dataclass(frozen=True)
class _MappingFile:
    families: dict[str, Family] = field(default_factory=dict)
    parts: dict[Part, tuple[str, ...]] = field(default_factory=dict)
    version: int = 1


@dataclass(frozen=True)
class Names:
    families: tuple[Family, ...]
    #: A piece of a name and the part that it marks; the first that is found counts.
    parts: Mapping[str, Part]
    #: The user's families, which come before all others.
    own: tuple[Family, ...] = ()


def load_names(mapping_file: Path | None = None) -> Names:
    """The built-in names, with those of a user's mapping file before them."""
    if mapping_file is None:
        return _built_in()
    added = read_yaml(mapping_file, _MappingFile)
    parts = {piece: part for part, pieces in added.parts.items() for piece in pieces}
    parts |= {piece: part for piece, part in _built_in().parts.items() if piece not in parts}
    own = tuple(
        dataclasses.replace(f, names={n.removesuffix(".weight"): r for n, r in f.names.items()})
        for f in added.families.values()
    )
    return Names(_built_in().families, parts, own)


@cache
def _built_in() -> Names:
    # Not through `read_yaml`, whose validation takes longer to import than a small model to fit.
    text = Path(__file__).with_name("families.yaml").read_bytes()
    table = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return Names(
        tuple(Family(**family) for family in table["families"].values()),
        {piece: part for part, pieces in table["parts"].items() for piece in pieces},
    )
