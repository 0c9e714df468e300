"""The validated content of `params.yaml`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_interventions.config import PoolConfig
from pipeline.config.ledger import Ledger
from pipeline.config.runs.expand import expand
from pipeline.config.runs.forks import kept_steps
from pipeline.config.runs.table import Condition, RunTable, matrix_of
from pipeline.config.settings import Settings, parse_settings
from pipeline.layout import Layout, Run
from pipeline.stages.job import Runtime
from pipeline.upgrade import current_matrix
from shadows_core.errors import InputError
from shadows_core.locations import refuse_secrets


@dataclass(frozen=True, kw_only=True)
class Study(Settings):
    ledger: Ledger
    table: RunTable
    #: The table's conditions, in place of those that were written.
    conditions: dict[str, Condition]
    #: Relative paths in the settings start here.
    root: Path
    #: Fingerprints of files that several specs need.
    memo: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    #: What else is slow to work out and needed often: specs, and the sizes of models.
    derived: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def layout(self) -> Layout:
        return Layout(self.root)

    @property
    def runtime(self) -> Runtime:
        kept = {str(r): s for r, s in kept_steps(self.table, self.launcher.share_prefix).items()}
        return Runtime(self.launcher, self.training.save_every, self.keep_runs, kept)

    @property
    def runs(self) -> list[Run]:
        return self.table.runs

    @property
    def fine_tunes(self) -> bool:
        return any(condition.reads == "examples" for condition in self.conditions.values())


def parse_study(params: Mapping[str, Any], root: Path) -> Study:
    """Validate the content of `params.yaml`, with the ledger in `root`."""
    refuse_secrets(params)
    settings = parse_settings(params)
    table = expand(settings, root, ledger := Ledger.read(Layout(root)))
    if current_matrix(params) != matrix_of(table):
        raise InputError(
            "params.yaml: matrix does not list the study's runs. The file is generated from "
            "conf/ and ledger.json: make any change there, and run `shadows configure`."
        )
    changed: dict[str, Any] = {"conditions": table.conditions, "pool": _pool_for(settings)}
    return Study(**vars(settings) | changed, ledger=ledger, table=table, root=root)


def _pool_for(settings: Settings) -> PoolConfig:
    """A released model is continued with its own tokenizer."""
    model, tokenizer = settings.model, settings.pool.tokenizer
    if not model.pretrained:
        return settings.pool
    if tokenizer.name not in (None, model.pretrained):
        raise InputError(
            f'pool.tokenizer.name is "{tokenizer.name}", but model.pretrained needs the tokenizer '
            f'of "{model.pretrained}". Set pool.tokenizer.name=null.'
        )
    tokenizer = dataclasses.replace(tokenizer, name=model.pretrained, revision=model.revision)
    return dataclasses.replace(settings.pool, tokenizer=tokenizer)
