"""`shadows init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    blank: Annotated[
        bool, typer.Option("--blank", help="Only the baseline and the held-out scores.")
    ] = False,
    corpus: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=GLOB", help="Compare whole corpora; the first is the control."),
    ] = None,
) -> None:
    """Make a study folder, ready to run. Nothing is overwritten."""
    from pipeline.api.study import Study

    corpora = {}
    if corpus:
        from pipeline.config.corpora import parse_corpora

        corpora = parse_corpora(corpus)
    Study.create(folder, blank, corpora, typer.echo)
    step = "&& shadows submit --local"
    if blank and not corpora:
        step = "and add a condition with `shadows configure`, since it has only the baseline."
    typer.echo(f"Made a study. Next: cd {shlex.quote(str(folder))} {step}")
