"""`shadows submit`."""

import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.layout import Layout
from shadows_core.errors import InputError

if TYPE_CHECKING:
    from pipeline.config.study import Study


def command(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STAGE]...", help="Only these stages, with what they need."),
    ] = None,
    local: Annotated[bool, typer.Option("--local", help="Run here, and wait for it.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until Slurm's jobs end.")] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs", "-j", min=1, help="With --local: stages at a time. By default, what fits."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the job scripts.")] = False,
) -> None:
    """Queue the outdated stages on Slurm, or run several at a time on this machine."""
    from pipeline.config.params import load_study
    from pipeline.execution.executor import StagesFailed, submit
    from pipeline.execution.lifetime import end_with, find_owner, handling

    if jobs and not local:
        raise InputError("-j is for --local; Slurm decides how many jobs run. Add --local.")
    study = load_study(Layout.enter())
    if dry_run:
        _print_jobs(study, targets or (), local)
        return
    if (local or wait) and (owner := find_owner(study.layout)):
        end_with(owner)
    try:
        with handling([signal.SIGTERM], lambda *_: sys.exit(128 + signal.SIGTERM)):
            is_done = submit(study, targets or (), local, wait, jobs, typer.echo)
    except StagesFailed as failure:
        typer.echo(failure, err=True)
        raise typer.Exit(1) from None
    if is_done:
        typer.echo(f"Every stage{' that was asked for' if targets else ''} is up to date.")


def _print_jobs(study: "Study", targets: Sequence[str], local: bool) -> None:
    from pipeline.execution.executor import to_submit
    from pipeline.execution.needs import needs_of_jobs
    from pipeline.execution.slurm.script import job_script

    nodes = to_submit(study, targets)
    needs = {} if local else needs_of_jobs(study, nodes)
    for node in nodes:
        typer.echo(f"# {node.name}, after: {', '.join(node.upstream) or 'nothing'}")
        if not local:
            typer.echo(job_script(study.layout, node.name, study.launcher, needs[node.name]).text)
    typer.echo(f"# {len(nodes)} stages would be submitted.")
