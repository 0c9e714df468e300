import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.power import TTestPower

from diagnostics.effects.power import PowerAnalysis


@pytest.mark.parametrize(
    ("effect", "seeds", "tests"), [(4, 2, 1), (3, 3, 1), (2, 5, 8), (0.5, 30, 4)]
)
def test_without_a_tolerance_power_is_that_of_statsmodels(effect, seeds, tests):
    analysis, peer = PowerAnalysis(2.0, 0.0, tests), TTestPower()
    expected = peer.power(effect, seeds, 0.05 / tests)
    assert analysis.chance_of_detection(2 * effect, seeds) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("effect", [0.1, 0.5, 1.0])
def test_seeds_needed_are_those_of_statsmodels(effect):
    expected = math.ceil(TTestPower().solve_power(effect, alpha=0.05 / 4, power=0.8))
    assert PowerAnalysis(1.0, 0.0, 4).seeds_to_detect(effect, 0.8) == expected


@given(st.floats(1e-9, 1e6), st.floats(0, 50), st.integers(2, 40), st.integers(1, 2000))
def test_the_detectable_effect_needs_the_seeds_that_were_run(noise, tolerance, seeds, tests):
    analysis = PowerAnalysis(noise, tolerance * noise, tests)
    effect = analysis.detectable_effect(seeds, 0.8)
    assert effect > analysis.tolerance
    assert analysis.seeds_to_detect(effect * (1 + 1e-7), 0.8) == seeds


def test_the_seeds_that_settle_a_small_difference_do_so_in_simulation():
    seeds = PowerAnalysis(2.0, 1.0).seeds_to_settle(0.3, 0.8)
    samples = np.random.default_rng(0).normal(0.3, 2.0, (4000, seeds))
    low, high = stats.ttest_1samp(samples, 0, axis=1).confidence_interval()
    assert np.mean((low > -1) & (high < 1)) == pytest.approx(0.8, abs=0.025)


def test_no_number_of_seeds_settles_a_difference_at_the_tolerance():
    assert PowerAnalysis(1.0, 1.0).seeds_to_settle(-1.0, 0.8) is None
    assert PowerAnalysis(1.0, 1.0).seeds_to_detect(0.5, 0.8) is None
