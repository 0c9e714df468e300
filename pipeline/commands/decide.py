"""`shadows decide`."""

from typing import Annotated

import typer

from pipeline.layout import Layout


def command(
    budget: Annotated[
        str, typer.Option(metavar="40runs|30m|12h", help="The most to spend from now on.")
    ],
    local: Annotated[bool, typer.Option("--local", help="Run here, and not on Slurm.")] = False,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="With --local: stages at a time.")
    ] = None,
) -> None:
    """Add seeds in rounds, where the answer is open, until it is settled or the budget is spent."""
    from pipeline.api.study import Study

    Study(Layout.find().root, typer.echo).decide(budget, local, jobs).summary()
