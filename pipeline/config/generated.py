"""The parts of the configuration that no file of `conf/` spells out.

`conf/config.yaml` names two configs that exist only in memory: one lists the files of
`conf/conditions/` and `conf/follow_ups/`, and one replays the stored overrides beneath those of
the command line.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, ListConfig, OmegaConf

from pipeline.config.hydra_internals import load_configuration
from pipeline.config.ledger import Ledger
from pipeline.config.overrides import parse_override, read_overrides
from pipeline.config.runs.conditions import check_name
from pipeline.config.runs.expand import expand
from pipeline.config.runs.table import RunTable, matrix_of
from pipeline.config.settings import GENERATED, parse_settings
from pipeline.layout import Layout
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.imports import user_modules

_GROUP = "benchmark_shadows"
_ONE_A_FILE = ("conditions", "follow_ups")

# Merging configs cannot take a key away, so a stored `~key` marks it, and the mark goes last.
_REMOVED = "<removed>"


def conf_fingerprint(conf: Path) -> str:
    """Changes with the content of `conf/`, and not with its comments or line endings."""
    content = {}
    for path in sorted(conf.rglob("[!.]*.y*ml")):
        if path.suffix == ".yml":
            raise InputError(f"{path}: Hydra reads only files that end in .yaml. Rename it.")
        try:
            loaded = _content(path.read_bytes())
        except yaml.YAMLError as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{path} is not valid YAML: {cause}. Mend it.") from None
        content[path.relative_to(conf).as_posix()] = loaded
    return fingerprint(content)


@cache
def _content(text: bytes) -> str:
    return repr(yaml.load(text, yaml.CSafeLoader))


def register(conf: Path) -> None:
    """Prepare Hydra to compose the study in `conf` with its stored overrides."""
    overrides = read_overrides(conf)
    composed = compose_unresolved(conf, overrides)
    choices, removed, values = {}, OmegaConf.create(), OmegaConf.create()
    for override in map(parse_override, overrides):
        key, value = override.key_or_group, override.value()
        if (conf / key).is_dir() and isinstance(value, str):
            choices[key] = value
            continue
        parts, exists, final = _follow(OmegaConf.to_container(composed), key.split("."))
        if override.is_delete():
            OmegaConf.update(removed, ".".join(parts), _REMOVED)
        if exists:
            OmegaConf.update(values, ".".join(parts), _as_written(final, value))
    _store("removed", removed)
    _store("values", values)
    defaults = [{f"override /{group}": option} for group, option in choices.items()]
    _store("overrides", {"defaults": ["removed", "values", *defaults]})


def compose_unresolved(conf: Path, overrides: Sequence[str]) -> DictConfig:
    """The study in `conf` with just these overrides."""

    def matrix(*, _root_: DictConfig) -> DictConfig:
        return OmegaConf.create(matrix_for(_settings(_root_), conf.parent))

    OmegaConf.register_new_resolver("times", _times, replace=True)
    OmegaConf.register_new_resolver("unless_dropped", _unless_dropped, replace=True)
    OmegaConf.register_new_resolver("study_matrix", matrix, replace=True)
    OmegaConf.register_new_resolver(
        "conf_fingerprint", lambda: conf_fingerprint(conf), replace=True
    )
    _store("files", {"defaults": [entry for g in _ONE_A_FILE for entry in _files(conf / g)]})
    _store("overrides", {})
    composed = load_configuration(conf, overrides)
    OmegaConf.set_struct(composed, False)
    del composed["hydra"]
    return composed


def resolved(composed: DictConfig, study: Path) -> dict[str, Any]:
    """As plain data. The runs are listed outside OmegaConf, which takes a millisecond for each."""
    composed["matrix"] = None
    OmegaConf.resolve(composed)
    params: Any = OmegaConf.to_container(composed)
    return dict(params) | {"matrix": matrix_for(params, study)}


def _files(group: Path) -> Iterator[dict[str, str]]:
    """The entries of a defaults list that put each file of a group under its own name."""
    for path in sorted(group.glob("[!.]*.yaml")):
        check_name(path.stem, str(path))  # Hydra would read a dot as a level of keys
        yield {f"/{group.name}@{group.name}.{path.stem}": path.stem}


def _store(name: str, node: Any) -> None:
    ConfigStore.instance().store(name, node, group=_GROUP, package="_global_")


def _follow(node: Any, parts: list[str]) -> tuple[list[str], bool, Any]:
    """Walk down to a key, stopping at a list: lists are replaced whole, never merged."""
    for depth, part in enumerate(parts):
        if isinstance(node, list):
            return parts[:depth], True, node
        if not isinstance(node, dict) or part not in node:
            return parts, False, None
        node = node[part]
    return parts, True, node


def _as_written(final: Any, written: Any) -> Any:
    """Of a mapping, only the keys that the override set: the rest may follow another preset."""
    if isinstance(final, dict) and isinstance(written, dict):
        return {k: _as_written(final[k], v) for k, v in written.items() if k in final}
    return final


def _times(value: Any, factor: float) -> Any:
    # Anything but a number passes through, to be refused by validation with its key.
    if not isinstance(value, int | float):
        return value
    product = float(f"{value * factor:.12g}")
    # Half of 360 steps is a count of steps too.
    return round(value * factor) if isinstance(value, int) and product.is_integer() else product


def _unless_dropped(*names: str, _root_: DictConfig) -> ListConfig:
    """Those of these conditions that the study has."""
    _drop_removed(_root_)
    return OmegaConf.create([name for name in names if name in _root_.get("conditions", ())])


def _settings(_root_: DictConfig) -> dict[str, Any]:
    _drop_removed(_root_)
    values = {str(key): _root_[key] for key in _root_ if key not in GENERATED}
    return {
        key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        for key, value in values.items()
    }


def matrix_for(params: dict[str, Any], study: Path) -> dict[str, Any]:
    """The runs that `dvc.yaml` loops over."""
    try:
        with user_modules(study):  # DVC's process knows nothing of the user's operations
            return matrix_of(expand(parse_settings(params), study, Ledger.read(Layout(study))))
    except InputError:  # whoever validates the study meets it again, outside OmegaConf's wrapping
        return matrix_of(RunTable({}))


def _drop_removed(node: DictConfig) -> None:
    OmegaConf.set_struct(node, False)
    for key, value in node.items_ex(resolve=False):
        if value == _REMOVED:
            del node[key]
        elif isinstance(value, DictConfig):
            _drop_removed(value)
