"""`shadows fetch`."""

import typer

from pipeline.layout import Layout


def command() -> None:
    """Download the models and data that the stages need, for nodes with no internet."""
    from pipeline.config.params import load_study
    from pipeline.stages.specs import all_expected, stage_module

    layout = Layout.enter()
    for stage, _, spec in all_expected(load_study(layout)):
        module = stage_module(stage)
        if hasattr(module, "fetch"):
            module.fetch(spec.parsed(stage), layout)
    typer.echo("All is here. With launcher.slurm.offline=true, jobs will not try the network.")
