"""`shadows forecast`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.commands.options import (
    DecimalOption,
    DirectionOption,
    Format,
    FormatOption,
    directions,
    repeated,
)


def command(
    params: Annotated[str, typer.Option(metavar="N", help="The target's parameters, such as 7B.")],
    tokens: Annotated[str, typer.Option(metavar="D", help="The target's tokens, such as 1.4e11.")],
    tables: Annotated[
        list[str] | None,
        typer.Argument(
            help="Tables with condition, seed, params, tokens, metric and value, or the folder of "
            "an import. By default, this study's runs."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the tables and report.html.")
    ] = None,
    metric: Annotated[
        list[str] | None, repeated("GLOB", "The metrics to forecast; by default all.")
    ] = None,
    direction: DirectionOption = None,
    confidence: Annotated[
        float, typer.Option(help="The least share of the calls that should be right.")
    ] = 0.95,
    decimal: DecimalOption = None,
    figure_format: FormatOption = Format.svg,
) -> None:
    """Forecast each condition, and the better of each pair, at a larger scale."""
    from pipeline.api.forecast import forecast

    forecast(
        tables,
        params,
        tokens,
        out=out,
        metric=metric or (),
        direction=dict(directions(direction or ())),
        confidence=confidence,
        decimal=decimal.value if decimal else None,
        figure_format=figure_format.value,
        show=True,
    )
