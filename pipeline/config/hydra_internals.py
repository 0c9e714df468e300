"""All that this project uses of Hydra and OmegaConf beyond their public interfaces."""

from collections.abc import Sequence
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf._utils import get_omega_conf_dumper, get_yaml_loader

__all__ = [
    "Override",
    "dump_yaml",
    "load_configuration",
    "load_plugins",
    "load_yaml",
    "read_override",
]

# OmegaConf's dialect, which reads 1e-5 as a number as DVC does, on libyaml and without its nodes.
_YamlLoader = type("Loader", (yaml.CSafeLoader, get_yaml_loader()), {})
_YamlDumper = type("Dumper", (yaml.CDumper, get_omega_conf_dumper()), {})


def load_yaml(text: bytes) -> Any:
    return yaml.load(text, _YamlLoader)


def dump_yaml(content: Any) -> str:
    text: str = yaml.dump(content, Dumper=_YamlDumper, allow_unicode=True, sort_keys=False)
    return text


@cache
def read_override(text: str) -> Override:
    """Hydra's grammar takes milliseconds for one, and each is looked at many times."""
    return _parser().parse_override(text)


_parser = cache(OverridesParser.create)


class _ConfigLoader(ConfigLoaderImpl):
    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str]
    ) -> tuple[list[Override], CachingConfigRepository]:
        parsed = [copy(read_override(text)) for text in overrides]
        repository = CachingConfigRepository(self.repository)
        self._process_config_searchpath(config_name, parsed, repository)
        return parsed, repository


def load_plugins() -> None:
    """Register the readers of config files, as Hydra's own entry does."""
    Plugins.instance()


def load_configuration(conf: Path, overrides: Sequence[str]) -> DictConfig:
    """Compose without Hydra's public entry, which would call our plugin, which calls this."""
    search_path = ConfigSearchPathImpl()
    search_path.append("hydra", "pkg://hydra.conf")
    search_path.append("main", f"file://{conf}")
    search_path.append("schema", "structured://")
    loader = _ConfigLoader(search_path)
    return loader.load_configuration("config", list(overrides), RunMode.RUN, from_shell=False)
