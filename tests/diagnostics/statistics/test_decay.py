import math

import numpy as np
import pytest
from scipy import stats

from diagnostics.statistics.decay import band, half_life

STEPS = np.arange(0, 600, 20.0)


def test_the_bands_are_students_and_welchs():
    rng = np.random.default_rng(0)
    one, other = rng.normal(1, 1, (5, 3)), rng.normal(0, 3, (9, 3))
    for ours, theirs in (
        (band([one]), stats.ttest_1samp(one, 0)),
        (band([one, -other]), stats.ttest_ind(one, other, equal_var=False)),
    ):
        np.testing.assert_allclose([ours.low, ours.high], theirs.confidence_interval())
        np.testing.assert_allclose(ours.p, theirs.pvalue)
    same = band([np.zeros((3, 1))])
    assert (*same.at(0), same.p[0]) == (0, 0, 0, 1)


def test_a_half_life_does_not_depend_on_how_high_each_seed_starts():
    heights = np.array([[1.0], [1.2], [0.9]])
    assert half_life([heights * (1 - STEPS / 500)], 70 + STEPS) == pytest.approx(
        (250,) * 3, rel=0.02
    )
    assert half_life([heights * 2 ** (-STEPS / 90)], STEPS) == pytest.approx((90,) * 3, rel=0.05)
    assert half_life([heights * 2 ** (-STEPS / 900)], STEPS) == (math.inf,) * 3
    middle, *ends = half_life([heights[:1] * (1 - STEPS / 500)], STEPS)
    assert middle == pytest.approx(250) and np.isnan(ends).all()


@pytest.mark.parametrize("truth", [2 ** (-STEPS / 90), 1 / (1 + STEPS / 90)], ids=["exp", "power"])
@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_the_intervals_cover_the_truth_though_the_peak_is_chosen(truth, noise):
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        gains = truth * rng.normal(1, 0.1, (3, 1)) + rng.normal(0, noise, (3, len(STEPS)))
        curve = band([gains])
        peak = curve.mean.argmax()
        _, low, high = half_life([gains[:, peak:]], STEPS[peak:])
        found.append((curve.low[peak] <= 1 <= curve.high[peak], low <= 90 <= high, low > 0))
    peaks, half_lives, informative = np.mean(found, axis=0)
    assert peaks > 0.92 and half_lives > 0.95 and informative > 0.8
