"""`shadows inspect`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    out: Annotated[Path, typer.Option(help="The folder for the tables and report.html.")],
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL...", help="Folders, weight files or Hub names."),
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The ancestor to compare each with.")
    ] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A list of models and comparisons; or `paper`."),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="What LoRA adapters are merged onto, if not their own."),
    ] = None,
    mapping: Annotated[
        Path | None, typer.Option(help="A YAML file with the tensor names of another family.")
    ] = None,
    scores: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[MODEL=]PATH",
            help="The folder of `shadows evaluate`, or lmms-eval's results, to show beside them.",
        ),
    ] = None,
    split: Annotated[bool, typer.Option(help="Split fused and expert matrices.")] = True,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Also analyse embeddings and output heads.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(help="Matrices at once. By default, one a core.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    cache: Annotated[
        Path | None,
        typer.Option(help="Where finished spectra are kept. By default, under ~/.cache."),
    ] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Neither use nor keep any.")] = False,
    figures: Annotated[
        bool, typer.Option("--figures", help="Also write figures and tables for a paper.")
    ] = False,
) -> None:
    """Spectra of any checkpoints, and their changes from an ancestor: tables and a page."""
    from platformdirs import user_cache_path

    from diagnostics.report.inspect.page import terminal_summary
    from diagnostics.report.terminal import show
    from pipeline.api.inspect import inspect

    result = inspect(
        models or (),
        against,
        out=out,
        config=config,
        base=base,
        mapping=mapping,
        scores=scores or (),
        split=split,
        embeddings=embeddings,
        workers=workers,
        device=device,
        cache=None if no_cache else cache or user_cache_path("benchmark-shadows") / "weights",
        figures=figures,
    )
    show(*terminal_summary(result.page))
    if failure := result.inspection.cache_failure:
        typer.echo(f"Spectra were not kept for next time ({failure}). Set --cache.", err=True)
    typer.echo(f"\nTables and page: {out / 'report.html'}")
