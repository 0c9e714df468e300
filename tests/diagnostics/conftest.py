import runpy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from diagnostics.runs.csv_files import read_tables
from diagnostics.runs.design import Declaration, Dose


@pytest.fixture(scope="session")
def simulation(pytestconfig):
    return SimpleNamespace(**runpy.run_path(str(pytestconfig.rootpath / "perf/error_rates.py")))


@pytest.fixture
def long_table():
    """Makes measurements of one metric from {condition: values by step, then by seed}."""

    def make(values, metric="well_conditioned_pct", first_step=1):
        rows = [
            (condition, seed, step, metric, float(value))
            for condition, by_step in values.items()
            for step, by_seed in enumerate(by_step, first_step)
            for seed, value in enumerate(np.atleast_1d(by_seed))
            if not np.isnan(value)
        ]
        return pd.DataFrame(rows, columns=["condition", "seed", "step", "metric", "value"])

    return make


@pytest.fixture(scope="session")
def tables(synthetic, tmp_path_factory):
    """Those of a study with two doses, the larger compared with the smaller."""
    window = (0, synthetic.STEPS)
    design = [
        Declaration("coverage", None, ("balance",), window),
        Declaration("some", "coverage", ("align",), window, doses=(Dose("facts", 0.1),)),
        Declaration("more", "some", ("align",), window, doses=(Dose("facts", 0.3),)),
    ]
    study = synthetic.SyntheticStudy(tmp_path_factory.mktemp("study"), design, seeds=3, layers=1)
    study.compare()
    return read_tables(study.layout.tables)
