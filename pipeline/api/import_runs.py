"""`shadows.import_runs`: the tables and report of `compare`, from another trainer's files."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diagnostics.effects.config import ComparisonConfig, Direction, FigureFormat, NoiseModel
from diagnostics.effects.result import Comparison
from diagnostics.runs.readers.gather import gather_run
from diagnostics.runs.readers.join import manifest_experiment, primary_metrics
from diagnostics.runs.readers.manifest import parse_manifest, read_manifest
from pipeline.api.arguments import as_texts, writable_folder
from pipeline.api.compare import Output, conclude, with_flags
from pipeline.api.tables import Names
from pipeline.stages.compare.imported import with_corpus


def import_runs(
    manifest: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    primary: Names = (),
    direction: Mapping[str, Direction] | None = None,
    tolerance: Mapping[str, float] | None = None,
    noise: NoiseModel | None = None,
    unpaired: bool = False,
    fixed_seeds: bool = False,
    workers: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    figure_format: FigureFormat = "svg",
    show: bool = False,
) -> Comparison:
    """Audit and compare the runs of a manifest, which is a YAML file or its content.

    With `out`, the tables, `audit.json` and `report.html` are written there. A failed audit raises
    `InputError`. `show` prints the findings. The rest are the flags of `shadows import`.
    """
    if isinstance(manifest, Mapping):
        plan = parse_manifest(dict(manifest), Path())
    else:
        plan = read_manifest(manifest)
    plan = dataclasses.replace(
        plan, primary=tuple(as_texts(primary)) or plan.primary, unpaired=unpaired or plan.unpaired
    )
    output = Output(None if out is None else writable_folder(out), figure_format, show)
    kept = Path(cache) if cache else None
    runs = [
        with_corpus(gather_run(run, plan.root, kept, plan.keeps, workers, device), plan.root)
        for run in plan.runs
    ]
    experiment = manifest_experiment(plan, runs)
    names = primary_metrics(plan, experiment)
    config = with_flags(ComparisonConfig(()), names, direction, tolerance, None, noise, fixed_seeds)
    files = {file.shown: file.path for run in runs for file in run.files}
    return conclude(experiment, config, dataclasses.replace(output, sources=list(files.items())))
