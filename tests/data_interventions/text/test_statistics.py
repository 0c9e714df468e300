from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_interventions.text.statistics import exposures, zipf_slope


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), min_size=1))
def test_exposures_are_those_counted_one_by_one(spans):
    depths = Counter(n for start, length in spans for n in range(start, start + length))
    assert exposures(*np.array(spans).T).tolist() == np.bincount(list(depths.values())).tolist()


def test_the_slope_of_a_power_law_is_its_exponent():
    assert zipf_slope(1e9 * np.arange(1, 500) ** -1.3) == pytest.approx(-1.3)
