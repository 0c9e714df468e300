"""Operations turn the documents on offer for a window into those that a run trains on.

Modules are loaded by name, so that a stage imports only the operations that it uses.
"""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal, Protocol, overload

from shadows_core.code import code_fingerprint
from shadows_core.errors import InputError, nearest
from shadows_core.schema import parse
from shadows_core.versions import declared_version

if TYPE_CHECKING:
    from data_interventions.corpus.context import Context
    from data_interventions.corpus.draw import Draw
    from data_interventions.instructions.removal import Removal

#: What a run trains on: the tokens of a pool, or the examples of instruction data.
Data = Literal["tokens", "examples"]

#: What is compared between a condition's data and its control's, in search of confounds.
Property = Literal["domains", "length", "repeats", "overlap"]

#: For each kind of data, its operations and where their classes are in `data_interventions`.
_CLASSES: dict[Data, dict[str, str]] = {
    "tokens": {
        "align": "operations.align.Align",
        "balance": "operations.balance.Balance",
        "dedup": "operations.dedup.Dedup",
        "filter": "operations.filter.Filter",
        "insert": "operations.insert.Insert",
        "mix": "operations.mix.Mix",
        "placebo": "operations.placebo.Placebo",
        "random_removal": "operations.random_removal.RandomRemoval",
        "remove": "operations.remove.Remove",
        "repeat": "operations.repeat.Repeat",
        "replace": "operations.replace.Replace",
        "replace_rare_words": "operations.replace_rare_words.ReplaceRareWords",
        "reweight": "operations.reweight.Reweight",
        "sample_mixture": "operations.sample_mixture.SampleMixture",
        "scramble": "operations.scramble.Scramble",
        "select_frequent": "operations.select_frequent.SelectFrequent",
        "teacher_rewrite": "operations.teacher_rewrite.TeacherRewrite",
    },
    "examples": {
        "remove_at_random": "instructions.removal.Removal",
        "remove_repeated_prompts": "instructions.removal.Removal",
    },
}

#: These only drop documents, so a placebo can drop as many at random.
_FILTERS = ("dedup", "filter", "remove", "select_frequent")


class Operation(Protocol):
    """A frozen dataclass of settings.

    It may also have `needs(tokens) -> int`, the tokens that it takes in to give that many;
    `changes`, each `Property` that it is meant to change;
    `declared_overlap`, the benchmarks whose test items it is meant to bring in;
    `rewrites`, if it is a user's and gives new text, so that no placebo can stand in for it;
    `is_exact`, if at the end of a chain it should be asked for the window's tokens and no more;
    `inputs(files, key)`, fingerprints of the files that it reads; and
    `fetch(execution, key, document_bytes)`, which downloads what it will need.
    """

    def apply(self, draw: "Draw", context: "Context") -> "Draw":
        """Documents in training order: `context.tokens` worth, then any reserve."""


@overload
def parse_operation(
    mapping: Mapping[str, Any], key: str = ..., data: Literal["tokens"] = ...
) -> Operation: ...
@overload
def parse_operation(
    mapping: Mapping[str, Any], key: str, data: Literal["examples"]
) -> "Removal": ...
@overload
def parse_operation(mapping: Mapping[str, Any], key: str, data: Data) -> "Operation | Removal": ...
def parse_operation(
    mapping: Mapping[str, Any], key: str = "operation", data: Data = "tokens"
) -> Any:
    """Validate one entry of a condition's `data`."""
    name, classes = mapping.get("op"), _CLASSES[data]
    settings = {setting: value for setting, value in mapping.items() if setting != "op"}
    if not isinstance(name, str):
        raise InputError(f'{key} names no operation. Add "op", one of {", ".join(classes)}.')
    if name in classes:
        module, _, attribute = f"data_interventions.{classes[name]}".rpartition(".")
        cls = getattr(importlib.import_module(module), attribute)
        # A class that serves several operations is told which one it is.
        return parse(cls, mapping if "op" in cls.__dataclass_fields__ else settings, key)
    if data == "examples":
        raise InputError(
            f'{key}.op: a fine-tuning run has no operation "{name}".{nearest(name, classes)} '
            f"Its operations are {' and '.join(classes)}."
        )
    if not is_custom(name):
        raise InputError(
            f'{key}.op: there is no operation "{name}".{nearest(name, classes)} The operations '
            f"are {', '.join(classes)}; your own is named as module.function."
        )
    return importlib.import_module(f"{__name__}.custom").load(name, settings, key)


def placebo_of(data: Sequence[Mapping[str, Any]]) -> tuple[dict[str, Any], ...]:
    """A condition's operations, with its filters dropping as much at random."""
    if not any(selects(mapping.get("op")) for mapping in data):
        raise InputError(
            "a placebo drops at random as much as a filter drops, and none of these operations "
            f"is one ({', '.join(_FILTERS)} or your own). Add one, or remove the placebo."
        )
    result: list[dict[str, Any]] = []
    for is_filter, group in groupby(map(dict, data), lambda mapping: selects(mapping.get("op"))):
        mappings = list(group)
        result += [{"op": "placebo", "of": mappings}] if is_filter else mappings
    return tuple(result)


def fields_read(mapping: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Each setting that names a field, with that field; or with None, for a user's code."""
    name = str(mapping.get("op"))
    if is_custom(name) or (name == "filter" and mapping.get("function")):
        yield "op", None
    if name in ("filter", "dedup"):
        yield from ((key, mapping[key]) for key in ("field", "per") if mapping.get(key))
    for index, inner in enumerate(mapping.get("of", ()) if name == "placebo" else ()):
        yield from ((f"of.{index}.{key}", field) for key, field in fields_read(inner))


def selects(name: object) -> bool:
    """Whether this may be the name of an operation that only drops documents."""
    return isinstance(name, str) and (name in _FILTERS or is_custom(name))


def is_custom(name: str) -> bool:
    return "." in name


def is_users_class(operation: object) -> bool:
    """Such an operation may hold several arrays of all that is on offer in memory."""
    return not type(operation).__module__.startswith("data_interventions.")


def operation_code(name: str) -> str:
    """What stands for an operation's code: the version of ours, the fingerprint of a user's."""
    if is_custom(name):
        return declared_version("operations.custom") + code_fingerprint(name.rpartition(".")[0])
    return declared_version(f"operations.{name}")
