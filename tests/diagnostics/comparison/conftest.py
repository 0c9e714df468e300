import numpy as np
import pandas as pd
import pytest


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
