"""`shadows cancel`."""

import typer

from pipeline.layout import Layout


def command() -> None:
    """End this study's jobs, and no others. Runs save first, and resume when submitted again."""
    from pipeline.execution.activity import cancel
    from pipeline.execution.rounds import cancel_rounds

    layout = Layout.find()
    if in_rounds := cancel_rounds(layout):
        typer.echo(f"`shadows {in_rounds}` will begin no further round.")
    ended = cancel(layout)
    typer.echo(f"Cancelled {len(ended)} stages." if ended else "This study has no jobs.")
