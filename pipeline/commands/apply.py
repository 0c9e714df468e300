"""`shadows apply`."""

from typing import Annotated

import typer


def command(
    condition: Annotated[
        str, typer.Argument(metavar="CONDITION", help="Of this study; or the file of a recipe.")
    ],
    out: Annotated[str, typer.Option(metavar="URL", help="A new folder, here or in a store.")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE...", help="Files, folders, globs or URLs. None: the recipe alone."
        ),
    ] = None,
    attributes: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="The corpus's, if not the study's. Repeatable."),
    ] = None,
    tasks: Annotated[
        int | None,
        typer.Option(metavar="N", help="Parts to split the shards into. Up to 256 by default."),
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Run the tasks as Slurm jobs.")] = False,
    seed: Annotated[
        int | None, typer.Option(help="The run whose cut-offs to take. By default the first.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of the study's sources this is.")
    ] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="STEP", help="Leave out dedup or decontaminate. Repeatable."),
    ] = None,
) -> None:
    """Do to a whole corpus what a condition did to the sample."""
    from pipeline.api.apply import apply

    apply(
        condition,
        sources or (),
        out=out,
        attributes=attributes or (),
        tasks=tasks,
        slurm=slurm,
        seed=seed,
        source=source,
        skip=skip or (),
        say=typer.echo,
    )
