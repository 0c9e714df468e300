"""`shadows plan`."""

from typing import Annotated

import typer

from pipeline.layout import Layout


def command(
    tokens_per_second: Annotated[
        float | None,
        typer.Option(min=1e-9, help="Of one run. By default, that of finished runs, or a probe's."),
    ] = None,
    local: Annotated[
        bool | None,
        typer.Option(
            "--local/--slurm",
            help="Give the time here, or on the cluster. By default, as launcher.slurm suggests.",
            show_default=False,
        ),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Stages at a time on this machine.")
    ] = None,
) -> None:
    """Show what would run and why, with its tokens, FLOPs, time and disk. Nothing is changed."""
    from pipeline.api.plan import plan
    from pipeline.config.params import load_study

    typer.echo(plan(load_study(Layout.enter()), tokens_per_second, local, jobs))
