"""`shadows inspect`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from shadows_core.errors import InputError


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
        bool, typer.Option("--figures", help="Also write each figure as SVG and PDF.")
    ] = False,
) -> None:
    """Spectra of any checkpoints, and their changes from an ancestor: tables and a page."""
    from platformdirs import user_cache_path

    from diagnostics.report.inspect_scores import read_scores
    from diagnostics.weights.inspection import inspect_models
    from diagnostics.weights.lineups import Lineup, load_lineup

    if not (models or config):
        raise InputError("No model was given. Name a folder or a Hub model, or use --config paper.")
    lineup = load_lineup(config) if config else Lineup({})
    _check_writable(out)
    named = lineup.models | {model: lineup.models.get(model, model) for model in models or ()}
    ancestor = lineup.against if against is None else against
    everyone = named | ({ancestor: named.get(ancestor, ancestor)} if ancestor else {})
    scored = read_scores(scores or (), everyone)
    inspection = inspect_models(
        named,
        ancestor,
        pairs=[(pair.model, pair.against) for pair in lineup.pairs],
        base=base,
        mapping=mapping,
        split=split,
        embeddings=embeddings,
        cache=None if no_cache else cache or user_cache_path("benchmark-shadows") / "weights",
        workers=workers,
        device=device,
    )
    inspection.write(out)

    from diagnostics.report.html_page import write_page
    from diagnostics.report.inspect_page import inspect_page, terminal_summary
    from diagnostics.report.terminal import show

    scored.write(out / "imported_scores.csv")
    page = inspect_page(inspection, scored)
    write_page(page, out / "report.html")
    if figures:
        from diagnostics.report.export import export_figures

        export_figures(page, out / "figures", ("svg", "pdf"))
    show(*terminal_summary(page))
    if failure := inspection.cache_failure:
        typer.echo(f"Spectra were not kept for next time ({failure}). Set --cache.", err=True)
    typer.echo(f"\nTables and page: {out / 'report.html'}")


def _check_writable(out: Path) -> None:
    """Fail before the work and not after it, and make no folder for work that may be refused."""
    existing = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(
            f"--out {out} cannot be written ({existing}: {error.strerror}). Choose another folder."
        ) from None
