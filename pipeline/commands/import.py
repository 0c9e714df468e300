"""`shadows import`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.commands.options import (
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
    manifest: Annotated[Path, typer.Argument(help="A YAML file that names the runs' files.")],
    out: Annotated[Path, typer.Option(help="The folder for the tables and report.html.")],
    primary: Annotated[
        list[str] | None, repeated("GLOB", "Primary metrics, in place of the manifest's.")
    ] = None,
    direction: DirectionOption = None,
    tolerance: ToleranceOption = None,
    noise: NoiseOption = None,
    unpaired: UnpairedOption = False,
    fixed_seeds: FixedSeedsOption = False,
    workers: Annotated[
        int | None, typer.Option(help="Matrices at once. By default, one a core.")
    ] = None,
    device: Annotated[str, typer.Option(help="For spectra: auto, cpu, cuda or cuda:N.")] = "auto",
    cache: Annotated[
        Path | None,
        typer.Option(help="Where finished spectra are kept. By default, under ~/.cache."),
    ] = None,
    figure_format: FormatOption = Format.svg,
) -> None:
    """Audit and compare another trainer's runs, from their results, logs and checkpoints."""
    from platformdirs import user_cache_path

    from pipeline.api.import_runs import import_runs

    import_runs(
        manifest,
        out,
        primary=primary or (),
        direction=dict(directions(direction or ())),
        tolerance=dict(sizes("--tolerance", tolerance)),
        noise=noise.value if noise else None,
        unpaired=unpaired,
        fixed_seeds=fixed_seeds,
        workers=workers,
        device=device,
        cache=cache or user_cache_path("benchmark-shadows") / "weights",
        figure_format=figure_format.value,
        show=True,
    )
