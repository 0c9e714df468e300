"""Composing, writing and loading `params.yaml`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.config.generated import compose_unresolved, conf_fingerprint
from pipeline.config.overrides import parse_override
from pipeline.config.study import Study, parse_study
from pipeline.layout import Layout
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError, nearest


def compose(conf: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """The content of `params.yaml` for `conf/` with these overrides."""
    Plugins.instance()  # registers the readers of config files
    conf_fingerprint(conf)  # names a file that is not YAML, which Hydra would not
    try:
        composed = compose_unresolved(conf, overrides)
        OmegaConf.resolve(composed)
    except (HydraException, OmegaConfBaseException, ValueError, OSError) as error:
        raise InputError(_explain(error, conf, overrides)) from None
    params: Any = OmegaConf.to_container(composed)
    return dict(params)


def write_params(layout: Layout, params: dict[str, Any]) -> None:
    """Write `params`, as composed from the files that are in `conf/` now."""
    params = params | {"conf_fingerprint": conf_fingerprint(layout.conf)}
    with atomic_file(layout.params) as scratch:
        scratch.write_text(OmegaConf.to_yaml(OmegaConf.create(params)), encoding="utf-8")


def load_study(layout: Layout, check_conf: bool = True) -> Study:
    """The study of `params.yaml`; by default refused if `conf/` has changed since."""
    try:
        # OmegaConf reads 1e-5 as a number, as DVC does; PyYAML alone reads it as text.
        params: Any = OmegaConf.to_container(OmegaConf.load(layout.params))
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"Cannot read params.yaml ({cause}). Run `shadows configure`.") from None
    composed_from = params.get("conf_fingerprint") if isinstance(params, dict) else None
    if check_conf and composed_from != conf_fingerprint(layout.conf):
        raise InputError(
            "conf/ has changed since params.yaml was composed from it. "
            "Run `shadows configure`, then run this again."
        )
    return parse_study(params, layout.root)


def _explain(error: Exception, conf: Path, overrides: Sequence[str]) -> str:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        return (
            f'{group}: there is no option "{option}".{nearest(option, error.options)} '
            f"The options are {', '.join(error.options)}."
        )
    for index, text in enumerate(overrides):
        if message := _unknown_key(conf, overrides, index, text):
            return message
    cause = " ".join(str(error.__cause__ or error).split("Config search path")[0].split())
    return f"Cannot compose conf/: {cause}"


def _unknown_key(conf: Path, overrides: Sequence[str], index: int, text: str) -> str | None:
    """The message for override number `index`, if it names a key that is not there."""
    if text.startswith("+"):
        return None
    choices = [later for later in overrides[index:] if (conf / later.partition("=")[0]).is_dir()]
    try:
        node: Any = OmegaConf.to_container(compose_unresolved(conf, [*overrides[:index], *choices]))
    except (HydraException, OmegaConfBaseException, ValueError, OSError):
        return None
    parts = parse_override(text).key_or_group.split(".")
    for depth, part in enumerate(parts):
        children = dict(enumerate(node)) if isinstance(node, list) else node
        keys = {str(k): v for k, v in children.items()} if isinstance(children, dict) else {}
        if part not in keys:
            remedy = nearest(part, keys) or f" The keys there are {', '.join(keys) or 'none'}."
            adding = "" if text.startswith("~") else f" To add a key, write +{text}"
            return f'Unknown key "{".".join(parts[: depth + 1])}".{remedy}{adding}'
        node = keys[part]
    return None
