"""`shadows explain`."""

from pathlib import Path
from typing import Annotated

import typer

from pipeline.api.study import EXPLAINED_TOKENS, Study
from pipeline.layout import Layout


def command(
    condition: Annotated[str, typer.Argument(metavar="CONDITION", help="Whose effect to explain.")],
    out: Annotated[Path, typer.Option(help="The folder for the tables and report.html.")],
    control: Annotated[
        str | None, typer.Option(metavar="NAME", help="Another that the study compares it with.")
    ] = None,
    step: Annotated[int | None, typer.Option(help="A checkpoint; by default the last.")] = None,
    tokens: Annotated[
        int, typer.Option(help="The most tokens to count in a run, and to search for leads.")
    ] = EXPLAINED_TOKENS,
    confirm: Annotated[
        bool,
        typer.Option(
            "--confirm", help="Add the condition without the suspected documents, and its placebo."
        ),
    ] = False,
) -> None:
    """Find where on held-out text an effect lies, and which training text is the likely cause."""
    study = Study(Layout.find().root, typer.echo)
    study.explain(condition, out, control=control, step=step, tokens=tokens, confirm=confirm)
