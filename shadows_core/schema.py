"""Between plain data (YAML, JSON) and frozen dataclasses."""

import dataclasses
import json
import typing
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeVar

from shadows_core.errors import InputError, nearest

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from pydantic_core import ErrorDetails

T = TypeVar("T")

_UNKNOWN_KEY = ("unexpected_keyword_argument", "extra_forbidden")
_ADDED_LATER = "added_later"
_SCALARS = frozenset({str, int, float, bool, type(None)})


def added_later(default: T) -> T:
    """The default of a setting that its class gained after a release.

    At that default the setting is in no spec or fingerprint, so it outdates no finished work. The
    default must therefore keep the earlier behaviour, and never change; new studies get another
    value from `conf/`.
    """
    return dataclasses.field(default=default, metadata={_ADDED_LATER: True})


def plain(value: Any) -> Any:
    """`value` as dicts, lists and scalars, ready for JSON."""
    if type(value) in _SCALARS:
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        entries = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {
            field.name: plain(item)
            for field, item in entries
            if _ADDED_LATER not in field.metadata or item != field.default
        }
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, PurePath):
        return value.as_posix()
    return value


def parse(cls: type[T], data: Any, key: str = "") -> T:
    """Build the dataclass `cls` from `data`, refusing unknown keys and wrong types.

    `key` is where `data` stands in the user's configuration, for messages.
    """
    from pydantic import ValidationError

    data = plain(data)
    try:
        # Strict JSON mode turns lists into tuples and integers into floats, and nothing else.
        (value,) = _adapter(typing.cast(type, cls)).validate_json(json.dumps([data], default=str))
    except ValidationError as failure:
        # A misspelt key also shows up as a missing one; the misspelling is the cause.
        error = min(failure.errors(), key=lambda e: (e["type"] not in _UNKNOWN_KEY, -len(e["loc"])))
        raise InputError(_describe(error, cls, data, key)) from None
    return typing.cast(T, value)


@cache
def _adapter(cls: type) -> "TypeAdapter[Any]":
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
    # pydantic takes a config for a container of dataclasses, but not for a dataclass itself.
    return TypeAdapter(list[cls], config=config)  # type: ignore[valid-type]


def _describe(error: "ErrorDetails", cls: type, data: Any, key: str) -> str:
    path = _path_in(data, error["loc"][1:])
    where = ".".join(filter(None, [key, *map(str, path)]))
    if error["type"] in _UNKNOWN_KEY:
        valid = _keys_at(cls, path[:-1])
        hint = nearest(str(path[-1]), valid)
        return f'Unknown key "{where}".{hint} Valid keys there: {", ".join(valid) or "none"}.'
    if error["type"] == "missing":
        name = ".".join(filter(None, [where, str(error["loc"][-1])]))
        return f'The key "{name}" is missing. Give it a value.'
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
        return cause if not where or cause.startswith(where) else f"{where}: {cause}"
    wanted = error["msg"].removeprefix("Input ").replace("array", "list")
    hint = ""
    if error["type"] == "literal_error":
        hint = nearest(str(error["input"]), str(error["ctx"]["expected"]).split("'")[1::2])
    return f"{where or 'The value'} is {error['input']!r}, but {wanted}.{hint}"


def _path_in(data: Any, location: tuple[int | str, ...]) -> list[int | str]:
    """The parts of pydantic's location that are in the data; the rest name union members."""
    path = []
    for part in location:
        in_list = isinstance(data, list) and isinstance(part, int) and part < len(data)
        if in_list or (isinstance(data, dict) and part in data):
            path.append(part)
            data = data[part]
    return path


def _keys_at(cls: Any, path: list[int | str]) -> list[str]:
    for part in path:
        hints = typing.get_type_hints(cls)
        if part in hints:  # else a list's index or a dict's key
            cls = next(_dataclasses_in(hints[str(part)]), cls)
    return [field.name for field in dataclasses.fields(cls)]


def _dataclasses_in(hint: Any) -> Iterator[Any]:
    if dataclasses.is_dataclass(hint):
        yield hint
    for argument in typing.get_args(hint):
        yield from _dataclasses_in(argument)
