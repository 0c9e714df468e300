"""Which device a stage is given."""

import os
from dataclasses import make_dataclass
from unittest import mock

import pytest

from pipeline.config.launcher import LauncherConfig
from pipeline.execution import stage as execute
from pipeline.layout import Run
from pipeline.stages.job import Runtime


@pytest.mark.parametrize(
    ("asked", "job_gpus", "given", "visible"),
    [("auto", "", "auto", "0"), ("auto", "0", "cuda", "0"), ("cpu", "0", "cpu", "")],
)
def test_a_job_must_use_the_gpus_that_it_holds_unless_told_to_use_none(
    monkeypatch, asked, job_gpus, given, visible
):
    seen = []

    def stage(_, job):
        seen.extend([job.runtime.launcher.device, os.environ["CUDA_VISIBLE_DEVICES"]])
        assert job.holds_gpus == (given == "cuda")

    specs = mock.Mock(STAGES=execute.specs.STAGES)
    spec = make_dataclass("Spec", ["fingerprint", "code"], namespace={"parsed": str})
    specs.read_spec.return_value = spec("", "")
    specs.stage_module.return_value.execute = stage
    monkeypatch.setattr(execute, "specs", specs)
    monkeypatch.setattr(execute, "inputs_checked", mock.MagicMock())
    monkeypatch.setattr(execute, "_runtime", lambda _: Runtime(LauncherConfig(device=asked), 1))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_GPUS", job_gpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    execute.execute(None, "evaluate", Run("coverage", 0))
    assert seen == [given, visible]
