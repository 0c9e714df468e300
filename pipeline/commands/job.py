"""`shadows job`: what a Slurm job of `shadows submit` runs."""

import signal
from threading import Event
from typing import Annotated

import typer

from pipeline.layout import Layout


def command(name: Annotated[str, typer.Argument(help="A stage, as DVC names it.")]) -> None:
    """Run one submitted stage and record it in dvc.lock. Job scripts call this."""
    warned = Event()
    signal.signal(signal.SIGUSR2, lambda *_: warned.set())  # before the slow imports

    from pipeline.execution.slurm.backend import top_up
    from pipeline.execution.slurm.job import run_job
    from pipeline.execution.slurm.script import TOP_UP

    layout = Layout.enter()
    if name == TOP_UP:
        top_up(layout, typer.echo)
        return
    status = run_job(layout, name, warned)
    raise typer.Exit(status if status >= 0 else 128 - status)
