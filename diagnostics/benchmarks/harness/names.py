"""Check a task's name and fingerprint its definition, without the harness's slow import."""

import glob
import importlib.metadata
import importlib.util
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from shadows_core.errors import InputError, nearest
from shadows_core.fingerprint import file_fingerprint, fingerprint

# The top-level keys that say what a file defines, with their values on the line or in a list below.
_DECLARATION = re.compile(
    rb"^[\"']?(task|group|tag|class)[\"']?:(.*(?:\n[ \t]*[-#].*)*)", re.MULTILINE
)
_NAME = re.compile(r"[^\s\"',\[\]-][^\"',\[\]\n]*")
_LARGEST_YAML = 1_000_000


def is_yaml(task: str) -> bool:
    return task.lower().endswith((".yaml", ".yml"))


def definition_fingerprint(task: str, root: Path) -> str:
    """Of the harness's version and, for a YAML file, of that file and the local files it names."""
    files = []
    if is_yaml(task):
        files = sorted(_files_of(root / Path(task).expanduser(), root, set()))
    elif not _has_own_file(task) and task not in (names := task_folders()):
        raise InputError(
            f'"{task}" is no file, and no task of lm-evaluation-harness.'
            f"{nearest(task, list(names))} `lm-eval ls tasks` lists them."
        )
    version = importlib.metadata.version("lm_eval")
    return fingerprint([version, sorted(file_fingerprint(file) for file in files)])


@cache
def task_folders() -> dict[str, Path | None]:
    """Every task, group and tag, with the one folder that defines it if it is a plain task.

    The harness's own index parses some 14,000 YAML files, which takes ten times as long.
    """
    found: dict[str, set[Path | None]] = defaultdict(set)
    for file in _definition_files():
        for name, is_task in _declared(Path(file)):
            found[name].add(Path(file).parent if is_task else None)
    return {name: places.pop() if len(places) == 1 else None for name, places in found.items()}


def _has_own_file(task: str) -> bool:
    """Most names are also their file's, which spares reading all the others."""
    endings = (f"{os.sep}{task}.yaml", f"{os.sep}_{task}.yaml")
    files = (file for file in _definition_files() if file.endswith(endings))
    return any(name == task for file in files for name, _ in _declared(Path(file)))


@cache
def _definition_files() -> list[str]:
    spec = importlib.util.find_spec("lm_eval")
    if spec is None or spec.origin is None:
        raise InputError("Harness tasks need lm-evaluation-harness: pip install lm_eval.")
    return [
        f"{folder}{os.sep}{file}"
        for folder, _, files in os.walk(Path(spec.origin).parent / "tasks")
        for file in files
        if not file.endswith((".py", ".pyc", ".md"))  # templates have all sorts of endings
    ]


def _declared(file: Path) -> Iterator[tuple[str, bool]]:
    """The names that a file declares, each with whether it is a plain task's."""
    declared = dict(_DECLARATION.findall(file.read_bytes()))
    if b"group" in declared:
        declared.pop(b"group" if b"class" in declared else b"task", None)
    for key, value in declared.items():
        if key == b"tag" or (key != b"class" and file.suffix == ".yaml"):
            for name in _NAME.findall(re.sub(r"#.*", "", value.decode())):
                yield name.strip(), key == b"task"


def needs_stock_tasks(group: Path) -> bool:
    """Whether a user's group, or one beside it, has a member that ships with the harness."""
    definitions = map(read_definition, {group, *group.parent.glob("*.yaml")})
    members = _strings([each.get("task") for each in definitions if "group" in each])
    return any(member in task_folders() for member in members)


class _Loader(yaml.SafeLoader):
    """Reads `!function module.name` as the module's file name, and imports nothing."""


_Loader.add_constructor(
    "!function", lambda _, node: str(node.value).rpartition(".")[0].replace(".", "/") + ".py"
)


def read_definition(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST_YAML:
            raise InputError(f"{path} is over {_LARGEST_YAML:,} bytes. Move its data to a file.")
        definition = yaml.load(path.read_bytes(), _Loader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read the task file {path}: {error}") from None
    if not isinstance(definition, dict):
        raise InputError(f"{path} is no harness task: it should hold keys such as `task`.")
    return definition


def _files_of(path: Path, root: Path, seen: set[Path]) -> set[Path]:
    if (path := path.resolve()) in seen:
        return seen
    seen.add(path)
    definition = read_definition(path)
    members = path.parent.glob("*.yaml") if "group" in definition else []
    for other in (*members, *(path.parent / name for name in _strings(definition.get("include")))):
        _files_of(other, root, seen)
    code = (path.parent / name for name in _strings(definition) if name.endswith(".py"))
    seen.update(file for file in code if file.is_file())
    for name in _strings([definition.get("dataset_path"), definition.get("dataset_kwargs")]):
        for match in glob.glob(name, root_dir=root, recursive=True):  # noqa: PTH207
            data = root / match
            seen.update(file for file in (data, *data.rglob("*")) if file.is_file())
    return seen


def _strings(value: Any) -> Iterator[str]:
    stack, visited = [value], set()
    while stack:  # not by recursion: YAML aliases can make a list hold itself
        value = stack.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list) and id(value) not in visited:
            visited.add(id(value))
            stack += value.values() if isinstance(value, dict) else value
