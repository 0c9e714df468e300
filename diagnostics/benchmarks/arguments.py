"""Benchmarks from the words of a command line."""

import re
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.harness.names import is_yaml
from shadows_core.errors import InputError
from shadows_core.schema import parse

_ENDINGS = re.compile(
    r"(\.(jsonl?|ndjson|csv|tsv|txt|parquet|arrow|ya?ml|gz|zst|bz2|xz))+\Z", re.IGNORECASE
)
_TEXT_KEYS = {
    key for key, hint in typing.get_type_hints(BenchmarkConfig).items() if hint in (str, str | None)
}


def benchmarks_from(
    tasks: Sequence[str], common: Mapping[str, Any], settings: Sequence[str] | Mapping[str, Any]
) -> dict[str, BenchmarkConfig]:
    """By name. A setting is KEY=VALUE for all of them, or NAME.KEY=VALUE for one."""
    mappings: dict[str, dict[str, Any]] = {}
    for task in tasks:
        name = _ENDINGS.sub("", Path(task).name) or "benchmark"
        if name in mappings:
            raise InputError(f'Two tasks would both be called "{name}". Rename one of the files.')
        mappings[name] = {_source_key(task): task, **common}
    words = [settings] if isinstance(settings, str) else settings
    for key, value in words.items() if isinstance(words, Mapping) else map(_split, words):
        owner = max((n for n in mappings if key.startswith(f"{n}.")), key=len, default=None)
        for name in [owner] if owner else mappings:
            _assign(mappings[name], key.removeprefix(f"{owner}.") if owner else key, value)
    benchmarks = {name: parse(BenchmarkConfig, mapping, name) for name, mapping in mappings.items()}
    for config in benchmarks.values():
        config.check_unset(["every"], "outside a study")
    return benchmarks


def _split(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise InputError(f'--set takes KEY=VALUE, but "{setting}" has no "=".')
    return key, value


def _source_key(task: str) -> str:
    if is_yaml(task):
        return "task"
    if (
        Path(task).is_file()
        or Path(task, "state.json").is_file()
        or "/" in task
        or _ENDINGS.search(task)
    ):
        return "path"
    return "generator" if task == "facts" else "task"


def _assign(mapping: dict[str, Any], key: str, value: Any) -> None:
    if key.startswith("fields."):
        mapping["fields"] = {**mapping.get("fields", {}), key.removeprefix("fields."): value}
    elif not isinstance(value, str):
        mapping[key] = str(value) if isinstance(value, Path) else value
    elif key in _TEXT_KEYS:
        # As typed, since YAML would read "Q: {question}" as a mapping. A shell has no easy newline.
        mapping[key] = value.replace("\\n", "\n") if key in ("template", "delimiter") else value
    else:
        try:
            mapping[key] = yaml.safe_load(value)
        except (yaml.YAMLError, RecursionError):
            raise InputError(
                f'--set {key}: cannot read "{value}". Write a list as ["one", "two"].'
            ) from None
