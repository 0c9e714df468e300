"""`shadows compare`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.commands.options import (
    DecimalOption,
    DirectionOption,
    FixedSeedsOption,
    Format,
    FormatOption,
    NoiseOption,
    ToleranceOption,
    UnpairedOption,
    directions,
    repeated,
    sizes,
)


def command(
    tables: Annotated[
        list[str],
        typer.Argument(help="Studies, or tables with condition, seed, step, metric and value."),
    ],
    control: Annotated[str, typer.Option(help="The condition that the others are compared with.")],
    out: Annotated[Path, typer.Option(help="The folder for the tables and report.html.")],
    primary: Annotated[
        list[str] | None, repeated("METRIC", "A primary metric, in place of the default ones.")
    ] = None,
    direction: DirectionOption = None,
    tolerance: ToleranceOption = None,
    effect: Annotated[
        list[str] | None, repeated("METRIC=SIZE", "Work out the seeds needed for this effect.")
    ] = None,
    outcome: Annotated[
        list[str] | None, repeated("METRIC", "A score to relate the diagnostics to.")
    ] = None,
    rate_control: Annotated[
        list[str] | None,
        repeated("NAME", "A condition that changes the learning rate; by default lr_control."),
    ] = None,
    factor: Annotated[
        list[str] | None, repeated("COLUMN", "Test whether the effects depend on this column.")
    ] = None,
    choose_by: Annotated[
        str | None, typer.Option(metavar="METRIC", help="The score that picks each best level.")
    ] = None,
    noise: NoiseOption = None,
    unpaired: UnpairedOption = False,
    fixed_seeds: FixedSeedsOption = False,
    power: Annotated[
        float | None, typer.Option(help="The chance of detection to plan for; by default 0.8.")
    ] = None,
    decimal: DecimalOption = None,
    figure_format: FormatOption = Format.svg,
) -> None:
    """Compare conditions with a control, from studies or from any long table."""
    from pipeline.api.compare import compare

    compare(
        tables,
        control,
        out=out,
        primary=primary or (),
        direction=dict(directions(direction or ())),
        tolerance=dict(sizes("--tolerance", tolerance)),
        effect=dict(sizes("--effect", effect)),
        outcome=outcome or (),
        rate_control=rate_control or (),
        factor=factor or (),
        choose_by=choose_by,
        noise=noise.value if noise else None,
        unpaired=unpaired,
        fixed_seeds=fixed_seeds,
        power=power,
        decimal=decimal.value if decimal else None,
        figure_format=figure_format.value,
        show=True,
    )
