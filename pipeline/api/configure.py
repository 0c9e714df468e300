"""Changing a study's settings."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pipeline.config.fields import check_fields
from pipeline.config.generated import conf_fingerprint
from pipeline.config.idle import check_overrides, check_revisions
from pipeline.config.overrides import read_overrides, write_overrides
from pipeline.config.params import add_overrides, compose, read_params, write_params
from pipeline.config.study import Study, parse_study
from pipeline.execution.activity import read_activity, refuse_change
from pipeline.execution.rounds import command_in_rounds
from pipeline.layout import Layout
from pipeline.stages.resolve import resolve
from pipeline.upgrade import upgrade
from shadows_core.errors import InputError


def configure(layout: Layout, overrides: Sequence[str], reset: bool = False) -> Study:
    """Compose `conf/`, validate it and write `params.yaml`. What is refused changes nothing."""
    earlier = [] if reset else read_overrides(layout.conf)
    in_force = add_overrides(layout.conf, earlier, overrides)
    composed_from = conf_fingerprint(layout.conf)
    params = compose(layout.conf, in_force)
    study = parse_study(params, layout.root)
    stored, before = list[str](), dict[str, Any]()
    with suppress(InputError):  # this command is the remedy for damage to either
        stored, before = read_overrides(layout.conf), read_params(layout)
    check_overrides(
        [text for text in overrides if not {text, f"++{text}"} & {*stored}], study, study.table
    )
    check_revisions(params, before, layout.root)
    check_specs(study)
    check_fields(study)
    if conf_fingerprint(layout.conf) != composed_from:
        raise InputError("conf/ was edited while it was being read. Run the command again.")

    upgrade(layout)
    write_overrides(layout.conf, in_force)
    write_params(layout, params)
    return study


def check_specs(study: Study) -> None:
    """Each stage validates its own settings, and none may change while the study has jobs."""
    specs = resolve(study).specs
    if read_activity(study.layout) or command_in_rounds(study.layout):
        refuse_change(study.layout, specs)
