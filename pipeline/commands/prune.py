"""`shadows prune`."""

from typing import Annotated

import typer

from pipeline.layout import Layout


def command(
    everything: Annotated[
        bool,
        typer.Option(
            "--all", help="Also what is in use or costly: a teacher's answers, scores, downloads."
        ),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove what work/cache holds of earlier settings. No stage becomes outdated."""
    from rich.filesize import decimal

    from pipeline.execution.prune import prune

    pruned = prune(Layout.find(), everything, dry_run)
    verbs = ("Would remove", "Would keep") if dry_run else ("Removed", "Kept")
    for verb, sizes in zip(verbs, (pruned.removed, pruned.kept), strict=True):
        typer.echo(f"{verb}:" if sizes else f"{verb} nothing.")
        for kind, size in sorted(sizes.items()):
            typer.echo(f"  {kind:20}{decimal(size):>12}")
    if pruned.removed:
        typer.echo(
            f"That {'would free' if dry_run else 'freed'} {decimal(pruned.freed)}. Files that were "
            "once a stage's output are also in DVC's cache, until `dvc gc`."
        )
