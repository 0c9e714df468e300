import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from pipeline.config.launcher import LauncherConfig
from pipeline.layout import Layout, Run
from pipeline.stages import spectra
from pipeline.stages.job import Job, Runtime
from shadows_core.errors import InputError

RUN = Run("coverage", 3)
RUNTIME = Runtime(LauncherConfig(device="cpu"), save_every=1)


@pytest.fixture
def job(tmp_path):
    """A run of a model of one matrix. Step 100 sorts before step 20 as text."""
    generator, layout = np.random.default_rng(0), Layout(tmp_path)
    for step in (0, 20, 100):
        weights = {"model.layers.0.mlp.up_proj.weight": generator.standard_normal((64, 32))}
        folder = layout.run(RUN) / f"step{step}"
        folder.mkdir(parents=True)
        save_file(weights, folder / "model.safetensors")
    return Job(layout, "settings", "code", runtime=RUNTIME, workers=2, _run=RUN)


def execute(job):
    spectra.execute(spectra.specify(None, RUN), job)
    return {path.name: path.read_bytes() for path in job.layout.spectra(RUN).iterdir()}


def test_the_tables_have_every_checkpoint_in_order_under_the_runs_name(job):
    assert set(execute(job)) == {
        f"{name}.csv"
        for name in ("spectra", "changes", "heads", "concentration", "measured_checkpoints")
    }
    table = pd.read_csv(job.layout.spectra(RUN) / "spectra.csv").dropna(subset="alpha")
    assert table[["condition", "seed", "step"]].to_numpy().tolist() == [
        ["coverage", 3, step] for step in (0, 20, 100)
    ]


def test_a_second_execution_gives_the_same_bytes_from_the_cache(job, monkeypatch):
    first = execute(job)
    monkeypatch.setattr("diagnostics.weights.analysis.squared_singular_values", None)
    assert execute(job) == first


def test_a_run_that_was_not_trained_is_named(tmp_path):
    with pytest.raises(InputError, match="seed3 has no step0"):
        execute(Job(Layout(tmp_path), "settings", "code", runtime=RUNTIME, workers=1, _run=RUN))
