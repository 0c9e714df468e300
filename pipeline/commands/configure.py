"""`shadows configure`."""

from typing import Annotated

import typer

from pipeline.layout import Layout


def command(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OVERRIDE]...", help="KEY=VALUE, +KEY=VALUE to add, ~KEY to drop."),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Clear the earlier overrides.")] = False,
) -> None:
    """Compose conf/, validate it and write params.yaml. Overrides add to earlier ones."""
    from pipeline.api.configure import configure
    from pipeline.config.overrides import read_overrides

    layout = Layout.enter()
    study = configure(layout, overrides or [], reset)
    in_force = read_overrides(layout.conf)
    typer.echo(
        f"params.yaml: preset {study.preset}, seeds {list(study.seeds)}, "
        f"conditions {', '.join(one.name for one in study.table.reported)}"
    )
    typer.echo("\n  ".join(["Overrides in force:", *in_force]) if in_force else "No overrides.")
