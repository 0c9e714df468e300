"""Running one stage from its spec."""

import os
from dataclasses import replace
from pathlib import Path

from pipeline.execution.job_records import JOB_RECORD_VARIABLE, read_job_record
from pipeline.layout import Layout, Run
from pipeline.stages import specs
from pipeline.stages.inputs import inputs_checked
from pipeline.stages.job import Job, Runtime
from shadows_core.errors import InputError, nearest
from shadows_core.models.gpus import has_gpus
from shadows_core.process import usable_cores
from shadows_core.schema import parse


def execute(layout: Layout, stage: str, run: Run | None) -> None:
    if stage not in specs.STAGES:
        raise InputError(f'There is no stage "{stage}".{nearest(stage, specs.STAGES)}')
    if specs.STAGES[stage].per_run != (run is not None):
        raise InputError(f"The stage {stage} {'takes no' if run else 'needs a'} --condition.")

    # The code may have been edited since `resolve`; what DVC records must be what really ran.
    spec = specs.read_spec(layout, stage, run)
    parsed = spec.parsed(stage)
    spec = replace(spec, code=specs.stage_code(stage, parsed))
    specs.write_spec(layout, stage, run, spec)

    job = Job(layout, spec.fingerprint, spec.code, _runtime(layout), usable_cores(), run)
    if job.stays_on_cpu:  # for operations that load a model, in whichever process
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if "SLURM_JOB_ID" in os.environ:
        job = _within_allocation(job, stage)
    if run and stage == "spectra":  # by now DVC has recorded the run
        from train.state import discard_finished

        discard_finished(layout.resume(run))
    with inputs_checked(layout, stage, run, parsed):
        specs.stage_module(stage).execute(parsed, job)
    if run and stage == "train":  # it may have put back a run that older code finished
        spec = replace(spec, code=specs.recorded_code(layout, run, spec) or spec.code)
        specs.write_spec(layout, stage, run, spec)
    specs.remember_executed(layout, stage, run, spec)


def _runtime(layout: Layout) -> Runtime:
    """A submitted stage keeps the settings that it was submitted with."""
    if record := os.environ.get(JOB_RECORD_VARIABLE):
        return read_job_record(Path(record)).read_runtime(layout)
    return parse(Runtime, specs.RUNTIME.read(layout.runtime)["runtime"])


def _within_allocation(job: Job, stage: str) -> Job:
    from pipeline.execution.slurm.arrays import ArrayExecutor
    from pipeline.execution.slurm.job import placement

    launcher = job.runtime.launcher
    if os.environ.get("SLURM_JOB_GPUS") and has_gpus():
        launcher = replace(launcher, device="cuda")
        job = replace(job, runtime=replace(job.runtime, launcher=launcher), holds_gpus=True)
    if stage == "train":
        return replace(job, placement=placement(launcher))
    if launcher.slurm.array_tasks:
        return replace(job, executor=ArrayExecutor(job.layout, launcher))
    return job
