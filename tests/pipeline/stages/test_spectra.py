import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

from pipeline.job import Job
from pipeline.layout import Layout, Run
from pipeline.stages import spectra
from shadows_core.errors import InputError

RUN = Run("coverage", 3)
SHAPES = {
    "self_attn.q_proj": (32, 32),
    "self_attn.k_proj": (16, 32),
    "self_attn.v_proj": (16, 32),
    "self_attn.o_proj": (32, 32),
    "mlp.gate_proj": (64, 32),
    "mlp.up_proj": (64, 32),
    "mlp.down_proj": (32, 64),
}


@pytest.fixture
def job(tmp_path):
    """A run whose weights take a random walk. Step 100 sorts before step 20 as text."""
    generator, layout = np.random.default_rng(0), Layout(tmp_path)
    weights = {
        f"model.layers.{layer}.{name}.weight": np.zeros(shape)
        for layer in range(2)
        for name, shape in SHAPES.items()
    } | {"model.embed_tokens.weight": np.zeros((50, 32))}
    for step in (0, 20, 100):
        weights = {n: w + 0.02 * generator.standard_normal(w.shape) for n, w in weights.items()}
        folder = layout.run(RUN) / f"step{step}"
        folder.mkdir(parents=True)
        save_file(weights, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"num_attention_heads": 4}))
    return Job(layout, "settings", "code", runtime=None, workers=2, _run=RUN)


def execute(job):
    spectra.execute(spectra.specify(None, RUN), job)
    return {path.name: path.read_bytes() for path in job.layout.spectra(RUN).iterdir()}


def test_each_step_is_compared_with_the_one_before_and_with_the_first(job):
    assert set(execute(job)) == {"spectra.csv", "changes.csv", "heads.csv", "concentration.csv"}
    table = pd.read_csv(job.layout.spectra(RUN) / "spectra.csv")
    sizes = table.groupby(["condition", "seed", "step"]).alpha.count().to_dict()
    assert sizes == {("coverage", 3, step): 14 for step in (0, 20, 100)}

    name = "model.layers.1.mlp.up_proj.weight"
    at = {
        s: load_file(job.layout.run(RUN) / f"step{s}/model.safetensors")[name] for s in (0, 20, 100)
    }
    changes = pd.read_csv(job.layout.spectra(RUN) / "changes.csv").query("tensor == @name")
    references = {
        (20, "previous"): 0,
        (20, "initial"): 0,
        (100, "previous"): 20,
        (100, "initial"): 0,
    }
    expected = {
        (step, reference): np.linalg.norm(at[step] - at[old]) / np.linalg.norm(at[old])
        for (step, reference), old in references.items()
    }
    found = changes.set_index(["step", "reference"]).relative_change.to_dict()
    assert found == pytest.approx(expected, rel=1e-12)


def test_a_second_execution_gives_the_same_bytes_from_the_cache(job, monkeypatch):
    first = execute(job)
    monkeypatch.setattr("diagnostics.weights.analysis.squared_singular_values", None)
    assert execute(job) == first


def test_a_run_that_was_not_trained_is_named(tmp_path):
    with pytest.raises(InputError, match="seed3 has no step0"):
        execute(Job(Layout(tmp_path), "settings", "code", runtime=None, workers=1, _run=RUN))


def test_a_small_run_imports_nothing_heavy(job):
    script = (
        "import sys, pathlib; from diagnostics.weights.training_run import analyse_run;"
        "analyse_run({s: pathlib.Path(sys.argv[1], f'step{s}') for s in (0, 20)}, {});"
        "print(*{'torch', 'pandas', 'transformers', 'pydantic'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, job.layout.run(RUN)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == ""
