"""`shadows stage`: what each stage of `dvc.yaml` runs."""

import os
from typing import Annotated

import typer

from pipeline.layout import Layout, Run
from shadows_core.errors import InputError, nearest


def command(
    name: Annotated[str, typer.Argument(help="A stage of dvc.yaml, without its @ part.")],
    condition: Annotated[str | None, typer.Option(help="For a stage of one run.")] = None,
    seed: Annotated[int, typer.Option(help="For a stage of one run.")] = 0,
) -> None:
    """Run one stage from its spec. DVC calls this."""
    layout = Layout.find()
    os.chdir(layout.root)
    if name == "resolve":
        _resolve(layout)
    else:
        _execute(layout, name, Run(condition, seed) if condition else None)


def _resolve(layout: Layout) -> None:
    from pipeline.config.params import load_study
    from pipeline.resolve import resolve, write_specs

    study = load_study(layout)
    resolved = resolve(study)
    write_specs(study, resolved)
    if count := len(resolved.on_older_code):
        outcome = (
            "They are kept, and the audit records that."
            if study.keep_runs
            else "They will be trained again; `shadows configure keep_runs=true` keeps them."
        )
        typer.echo(f"The training code has changed since {count} runs finished. {outcome}")


def _execute(layout: Layout, name: str, run: Run | None) -> None:
    from pipeline import specs
    from pipeline.job import Job, Runtime, usable_cores
    from shadows_core.schema import parse

    if name not in specs.STAGES:
        raise InputError(f'There is no stage "{name}".{nearest(name, ["resolve", *specs.STAGES])}')
    if specs.belongs_to_a_run(name) != (run is not None):
        raise InputError(f"The stage {name} {'takes no' if run else 'needs a'} --condition.")
    module, stored = specs.stage_module(name), specs.read_spec(layout, name, run)
    runtime = parse(Runtime, specs.RUNTIME.read(layout.runtime)["runtime"])
    job = Job(layout, stored.fingerprint, stored.code, runtime, usable_cores(), run)
    module.execute(parse(module.Spec, stored.settings), job)
