import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_interventions.corpus.interleave import equal_quotas


@given(st.lists(st.integers(0, 100), min_size=1, max_size=8), st.integers(1, 500))
def test_quotas_are_equal_but_for_domains_that_are_used_up(sizes, total):
    quotas = equal_quotas(np.array(sizes, float), total)
    assert quotas.sum() == pytest.approx(min(total, sum(sizes)))
    assert quotas == pytest.approx(np.minimum(sizes, quotas.max()))
