"""`shadows plan`."""

import shutil
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.config.launcher import TRAINING_STAGES
from pipeline.layout import Layout

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.estimate import Estimate


def command(
    tokens_per_second: Annotated[
        float | None,
        typer.Option(min=1e-9, help="Of one run. By default, that of this study's finished runs."),
    ] = None,
) -> None:
    """Show what would run and why, with its tokens, FLOPs, time and disk. Nothing is changed."""
    from pipeline.cluster.graph import read_graph
    from pipeline.config.params import load_study
    from pipeline.estimate import estimate
    from pipeline.resolve import resolve

    study = load_study(Layout.enter())
    nodes = read_graph(study.layout, resolve(study).specs)
    outdated = [node for node in nodes if node.reason]
    if not outdated:
        typer.echo("Every stage is up to date.")
        return
    width = max(len(node.name) for node in outdated)
    for node in outdated:
        typer.echo(f"{node.name:{width}}  {node.reason}")
    typer.echo(f"\n{len(outdated)} of {len(nodes)} stages would run.")
    if any(str(node.reason).startswith("follows") for node in outdated):
        typer.echo("One that only follows others is skipped if their outputs come out the same.")
    if to_train := [node.run for node in outdated if node.stage in TRAINING_STAGES and node.run]:
        typer.echo()
        for label, text in _costs(study, estimate(study, to_train), tokens_per_second).items():
            typer.echo(f"{label:9}{text}")


def _costs(study: "Study", cost: "Estimate", stated: float | None) -> dict[str, str]:
    from pipeline.stages.pool import tokens_available

    available = tokens_available(study)
    supply = "what the source has is known once `dvc repro pool` has run"
    if available.tokens is not None:
        supply = f"{'' if available.exact else 'about '}{available.tokens:,} available"
        supply += " (TOO FEW)" * (available.tokens < cost.tokens_a_run)

    time = "unknown until a run has finished; give --tokens-per-second"
    if rate := stated or cost.measured_tokens_per_second:
        time = (
            f"{_duration(cost.tokens / rate)} of training, one run after another, "
            f"at a {'stated' if stated else 'measured'} {rate:,.0f} tokens a second"
        )
    return {
        "Runs": f"{cost.runs}, of a model with {cost.parameters:,} parameters",
        "Tokens": f"{cost.tokens_a_run:,} needed for a run, {supply}; {cost.tokens:,} in all",
        "FLOPs": f"{cost.flops:.3g}",
        "Time": time,
        "Disk": (
            f"{_size(cost.checkpoint_bytes)} of checkpoints, {_size(cost.resume_bytes)} for each "
            f"run in progress, and 2 to 4 bytes a token for the pool; "
            f"{_size(shutil.disk_usage(study.root).free)} free"
        ),
    }


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{seconds / length:,.1f} {name}"


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
