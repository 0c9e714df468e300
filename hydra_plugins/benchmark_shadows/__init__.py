"""Hydra finds this plugin by itself, so DVC composes a study just as `shadows configure` does."""

from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class StudyPlugin(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for entry in search_path.get_path():
            primary = Path(entry.path.removeprefix("file://"), "config.yaml")
            # Every Hydra application in the environment comes by here; only studies are touched.
            is_study = primary.is_file() and b"benchmark_shadows/" in primary.read_bytes()
            if entry.provider == "main" and is_study:
                from pipeline.config.generated import register
                from pipeline.layout import Layout
                from pipeline.upgrade import upgrade

                upgrade(Layout(primary.parents[1]))  # an old dvc.yaml cannot read today's matrix
                register(primary.parent)
