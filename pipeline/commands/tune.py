"""`shadows tune`."""

from typing import Annotated, Any

import typer

from pipeline.layout import Layout


def command(
    key: Annotated[
        list[str] | None,
        typer.Option(help="A key of `training`; repeat it to search several together."),
    ] = None,
    values: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help="The values of the first key to begin with."),
    ] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each setting in the search.")] = 1,
    confirm: Annotated[int, typer.Option(help="Fresh seeds for each of the best three.")] = 4,
    slurm: Annotated[bool, typer.Option("--slurm", help="Queue each round, and wait.")] = False,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Stages at a time.")
    ] = None,
) -> None:
    """Find the baseline's best and steadiest learning rate and warm-up, and store them."""
    from pipeline.api.study import Study
    from pipeline.config.overrides import parse_override

    given: Any = parse_override(f"values=[{values.strip('[]')}]").value() if values else []
    study = Study(Layout.find().root, typer.echo)
    study.tune(key or (), given, seeds, jobs, confirm=confirm, slurm=slurm)
