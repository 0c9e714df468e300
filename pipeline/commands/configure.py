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
    from pipeline.cluster.activity import read_activity, refuse_change
    from pipeline.config.overrides import read_overrides, write_overrides
    from pipeline.config.params import add_overrides, compose, write_params
    from pipeline.config.study import parse_study
    from pipeline.resolve import resolve

    layout = Layout.enter()
    earlier = [] if reset else read_overrides(layout.conf)
    in_force = add_overrides(layout.conf, earlier, overrides or [])
    params = compose(layout.conf, in_force)
    study = parse_study(params, layout.root)
    specs = resolve(study).specs  # each stage validates its own settings
    if read_activity(layout):
        refuse_change(layout, specs)

    write_overrides(layout.conf, in_force)
    write_params(layout, params)
    typer.echo(
        f"params.yaml: preset {study.preset}, seeds {list(study.seeds)}, "
        f"conditions {', '.join(study.conditions)}"
    )
    typer.echo("\n  ".join(["Overrides in force:", *in_force]) if in_force else "No overrides.")
