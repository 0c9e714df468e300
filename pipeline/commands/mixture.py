"""`shadows mixture`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.commands.options import DecimalOption, Format, FormatOption, repeated


def command(
    table: Annotated[
        str | None, typer.Argument(help="A table with a row a run. By default, this study's runs.")
    ] = None,
    weights: Annotated[
        list[str] | None, repeated("GLOB", "The columns that hold the domains' weights.")
    ] = None,
    objective: Annotated[
        list[str] | None, repeated("GLOB", "The scores whose mean is the objective.")
    ] = None,
    predict: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Mixtures to predict the objective of.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the tables and report.html.")
    ] = None,
    scores: Annotated[
        list[str] | None, repeated("GLOB", "Further scores to draw the domains' effects on.")
    ] = None,
    maximize: Annotated[
        bool | None,
        typer.Option(
            "--maximize/--minimize",
            help="By default, known accuracies are raised, and anything else is lowered.",
        ),
    ] = None,
    pull: Annotated[float, typer.Option(help="The pull towards the natural mix.")] = 0.05,
    available: Annotated[
        str | None, typer.Option(metavar="TABLE", help="The tokens that each domain has.")
    ] = None,
    tokens: Annotated[
        str | None, typer.Option(metavar="D", help="The tokens of the run that takes the mixture.")
    ] = None,
    max_repeats: Annotated[
        float | None, typer.Option(help="How often that run may read a domain; by default 4.")
    ] = None,
    confirm: Annotated[
        bool,
        typer.Option(
            "--confirm",
            help="Add the proposal, the natural and the balanced mix to the study, on fresh seeds.",
        ),
    ] = False,
    decimal: DecimalOption = None,
    figure_format: FormatOption = Format.svg,
) -> None:
    """Fit runs on different mixtures of domains, and propose the best mixture."""
    from pipeline.api.mixture import mixture

    mixture(
        table,
        weights or (),
        objective or (),
        predict=predict,
        out=out,
        scores=scores or (),
        maximize=maximize,
        pull=pull,
        available=available,
        tokens=tokens,
        max_repeats=max_repeats,
        confirm=confirm,
        decimal=decimal.value if decimal else None,
        figure_format=figure_format.value,
        show=True,
    )
