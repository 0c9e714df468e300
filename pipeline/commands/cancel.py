"""`shadows cancel`."""

import typer

from pipeline.layout import Layout


def command() -> None:
    """End this study's jobs, and no others. Runs save first, and resume when submitted again."""
    from pipeline.execution.activity import cancel

    ended = cancel(Layout.find())
    typer.echo(f"Cancelled {len(ended)} stages." if ended else "This study has no jobs.")
