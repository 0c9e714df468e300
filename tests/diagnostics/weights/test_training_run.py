import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from diagnostics.weights.training_run import analyse_run


def test_each_step_is_compared_with_the_one_before_and_with_the_first(llama, save):
    at = {step: llama(layers=2, seed=step) for step in (100, 0, 20)}
    tables = analyse_run({step: Path(save(str(step), at[step])) for step in at}, {"seed": 3})
    sizes = tables["spectra"].frame().groupby(["seed", "step"]).alpha.count().to_dict()
    assert sizes == {(3, step): 14 for step in at}

    name = "model.layers.1.mlp.up_proj.weight"
    w = {step: weights[name].astype(float) for step, weights in at.items()}
    references = [
        (20, "previous", 0),
        (20, "initial", 0),
        (100, "previous", 20),
        (100, "initial", 0),
    ]
    expected = {
        (step, reference): np.linalg.norm(w[step] - w[old]) / np.linalg.norm(w[old])
        for step, reference, old in references
    }
    changes = tables["changes"].frame().query("tensor == @name")
    found = changes.set_index(["step", "reference"]).relative_change.to_dict()
    assert found == pytest.approx(expected, rel=1e-12)


def test_a_small_run_imports_nothing_heavy(llama, save):
    script = (
        "import sys, pathlib; from diagnostics.weights.training_run import analyse_run;"
        "analyse_run(dict(enumerate(map(pathlib.Path, sys.argv[1:]))), {});"
        "print(*{'torch', 'pandas', 'transformers', 'pydantic'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, save("a", llama()), save("b", llama(seed=1))]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == ""
