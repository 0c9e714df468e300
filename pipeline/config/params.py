"""Composing, writing and loading `params.yaml`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.config.generated import compose_unresolved, conf_fingerprint, resolved
from pipeline.config.hydra_internals import dump_yaml, load_plugins, load_yaml
from pipeline.config.overrides import add_override, parse_override
from pipeline.config.settings import keys_of
from pipeline.config.study import Study, parse_study
from pipeline.layout import Layout
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError, nearest

# Hydra lets a TypeError through for `~list.0`, and OmegaConf a YAMLError for a repeated key.
_FAILURES = (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, TypeError, OSError)


def add_overrides(conf: Path, earlier: Sequence[str], given: Sequence[str]) -> list[str]:
    """The overrides in force once those `given` are added."""
    in_force = list(earlier)
    for text in _with_later_keys(conf, given):
        in_force = add_override(in_force, text)
        # A `~key` after a `+key` only takes that back, which may uncover a key of conf/ itself.
        took_back = text.startswith("~") and text not in in_force
        if took_back and not _first_unknown(conf, in_force, parse_override(text).key_or_group):
            in_force.append(text)
    return in_force


def _with_later_keys(conf: Path, given: Sequence[str]) -> Iterator[str]:
    """The `conf/` of an earlier release lacks the newer settings, which need no + all the same."""
    written = None
    for text in given:
        group, _, key = text.partition("=")[0].partition(".")
        if group == "target" and key.partition(".")[0] in keys_of(group):
            text = f"++{text}"  # the names under its `sizes` are new to any conf/
        elif key in keys_of(group):
            with suppress(*_FAILURES):
                written = written or _unresolved(conf, [])
                text = text if key in written[group] else f"++{text}"
        yield text


def compose(conf: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """The content of `params.yaml` for `conf/` with these overrides."""
    conf_fingerprint(conf)  # names a file that is not YAML, which Hydra would not
    try:
        return resolved(_unresolved(conf, overrides), conf.parent)
    except _FAILURES as error:
        raise InputError(_explain(error, conf, overrides)) from None


def write_params(layout: Layout, params: dict[str, Any], composed_from: str = "") -> None:
    """Write `params`, by default as composed from the files that are in `conf/` now."""
    params = params | {"conf_fingerprint": composed_from or conf_fingerprint(layout.conf)}
    with atomic_file(layout.params) as scratch:
        scratch.write_text(dump_yaml(params), encoding="utf-8")


def read_params(layout: Layout) -> dict[str, Any]:
    try:
        params = load_yaml(layout.params.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"Cannot read params.yaml ({cause}). Run `shadows configure`.") from None
    if not isinstance(params, dict):
        raise InputError("params.yaml holds no settings. Run `shadows configure`.")
    return params


def current_params(layout: Layout) -> dict[str, Any]:
    """They are refused if `conf/` has changed since they were composed."""
    params = read_params(layout)
    if params.get("conf_fingerprint") != conf_fingerprint(layout.conf):
        raise InputError(
            "conf/ has changed since params.yaml was composed from it. "
            "Run `shadows configure`, then run this again."
        )
    return params


def load_study(layout: Layout, check_conf: bool = True) -> Study:
    return parse_study((current_params if check_conf else read_params)(layout), layout.root)


def _unresolved(conf: Path, overrides: Sequence[str]) -> DictConfig:
    load_plugins()
    return compose_unresolved(conf, overrides)


def _explain(error: Exception, conf: Path, overrides: Sequence[str]) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        return (
            f'{group}: there is no option "{option}".{nearest(option, error.options)} '
            f"The options are {', '.join(error.options)}."
        )
    for index in range(len(overrides)):
        if message := _unknown_key(conf, overrides, index):
            return message
    cause = " ".join(str(error.__cause__ or error).split("Config search path")[0].split())
    return f"Cannot compose conf/: {cause}"


def _unknown_key(conf: Path, overrides: Sequence[str], index: int) -> str | None:
    """The message for override number `index`, if Hydra cannot follow its key."""
    text, earlier = overrides[index], overrides[:index]
    if text.startswith("+"):
        return None
    choices = [later for later in overrides[index:] if (conf / later.partition("=")[0]).is_dir()]
    key = parse_override(text).key_or_group
    if not (unknown := _first_unknown(conf, [*earlier, *choices], key)):
        parent, _, last = key.rpartition(".")
        if text.startswith("~") and last.isdecimal():
            return f"{text}: one item cannot be dropped. Give the whole list: {parent}=[...]."
        return None
    key, keys = unknown
    if f"~{key}" in earlier:
        return f'"{key}" is dropped. To bring it back, delete ~{key} from conf/overrides.yaml.'
    hint = nearest(key.rpartition(".")[2], keys)
    hint = hint or f" The keys there are {', '.join(keys) or 'none'}."
    adding = [*earlier, f"+{text}", *choices]
    if text.startswith("~") or _is_no_setting(conf, adding):
        return f'Unknown key "{key}".{hint}'
    return f'Unknown key "{key}".{hint} To add a key, write +{text}'


def _is_no_setting(conf: Path, overrides: Sequence[str]) -> bool:
    """Whether these would be refused for a key that nothing reads, though Hydra accepts it."""
    try:
        params: Any = OmegaConf.to_container(_unresolved(conf, overrides), resolve=True)
        parse_study(params, conf.parent)
    except _FAILURES as error:
        return "Unknown key" in str(error) or "does nothing" in str(error)
    return False


def _first_unknown(conf: Path, overrides: Sequence[str], key: str) -> tuple[str, list[str]] | None:
    """`key` up to its first part that these overrides do not give, and the keys in its place."""
    try:
        node: Any = OmegaConf.to_container(_unresolved(conf, overrides))
    except _FAILURES:
        return None
    parts = key.split(".")
    for depth, part in enumerate(parts):
        children = dict(enumerate(node)) if isinstance(node, list) else node
        keys = {str(k): v for k, v in children.items()} if isinstance(children, dict) else {}
        if part not in keys:
            return ".".join(parts[: depth + 1]), list(keys)
        node = keys[part]
    return None
