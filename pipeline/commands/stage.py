"""`shadows stage`: what each stage of `dvc.yaml` runs."""

import os
import signal
from typing import Annotated

import typer

from pipeline.execution.job_records import JOB_RECORD_VARIABLE
from pipeline.execution.lifetime import end_with, find_owner
from pipeline.execution.locks import stage_runs
from pipeline.execution.machine import has_small_model
from pipeline.execution.warm import run_warm
from pipeline.layout import Layout, Run
from pipeline.upgrade import current_stage, upgrade
from shadows_core.process import asked_threads, thread_limits


def command(
    name: Annotated[str, typer.Argument(help="A stage of dvc.yaml, without its @ part.")],
    condition: Annotated[str | None, typer.Option(help="For a stage of one run.")] = None,
    seed: Annotated[int, typer.Option(help="For a stage of one run.")] = 0,
) -> None:
    """Run one stage from its spec. DVC calls this."""
    layout = Layout.enter()
    if name == "resolve":
        _resolve(layout)
        return
    name = current_stage(layout, name)
    run = Run(condition, seed) if condition else None
    if run and not asked_threads() and has_small_model(layout, run):
        os.environ.update(thread_limits(1))
    if owner := find_owner(layout):
        end_with(owner)
        if name == "train":
            # A terminal's signals reach the owner too. The SIGTERM that follows lets a run save.
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            if JOB_RECORD_VARIABLE in os.environ:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
        if (status := run_warm(owner)) is not None:
            raise typer.Exit(status)

    from pipeline.execution.stage import execute

    with stage_runs(layout):
        execute(layout, name, run)


def _resolve(layout: Layout) -> None:
    from pipeline.config.params import load_study
    from pipeline.execution.activity import read_activity, still_running
    from pipeline.execution.executor import store_resolved
    from pipeline.execution.prune import remove_damaged, remove_leftovers
    from pipeline.execution.repository import open_repository
    from pipeline.stages.resolve import resolve

    study = load_study(layout)
    if read_activity(layout):
        raise still_running("and DVC would delete their outputs")
    just_upgraded = upgrade(layout)
    remove_leftovers(layout)
    with open_repository(layout) as repository:
        remove_damaged(repository, typer.echo)
    store_resolved(study, resolve(study), typer.echo, just_upgraded)
