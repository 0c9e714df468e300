"""The settings that an imported run's files state: its model's, and its trainer's."""

import json
import pickle
import tomllib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.result_files import read_json
from diagnostics.runs.record import MODEL, NAMED, TRAINER, flatten
from diagnostics.weights.yaml_file import read_mapping
from shadows_core.errors import InputError

_LARGEST_BYTES = 2_000_000


class _Inert(dict[Any, Any]):
    """Stands for each class and function that a pickle names, so that none is imported or run."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__({"": arguments} if arguments else {})

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {"": state})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _Inert


def stated_settings(
    named: Path | None, checkpoints: Mapping[int, Path]
) -> dict[str, dict[str, str]]:
    """Of the file that the manifest names and those of the last checkpoint, each value as text."""
    files = {NAMED: named} if named else {}
    for name in (MODEL, TRAINER) if checkpoints else ():
        if (path := checkpoints[max(checkpoints)] / name).is_file():
            files[name] = path
    return {kind: _read(path) for kind, path in files.items()}


def _read(path: Path) -> dict[str, str]:
    try:
        content = _content(path)
        if not (isinstance(content, dict) and content):
            raise ValueError("it holds no keys")
        return {key.removesuffix("."): json.dumps(v, default=repr) for key, v in flatten(content)}
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} cannot be read as a trainer's settings ({error}). Give the JSON, YAML, TOML "
            "or training_args.bin as the trainer wrote it."
        ) from None


def _content(path: Path) -> Any:
    if path.stat().st_size > _LARGEST_BYTES:
        raise ValueError(f"it has over {_LARGEST_BYTES:,} bytes")
    if path.suffix == ".bin":
        with zipfile.ZipFile(path) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            return _Unpickler(archive.open(name)).load()
    if path.suffix == ".toml":
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    return read_json(path) if path.suffix == ".json" else read_mapping(path, _LARGEST_BYTES)
