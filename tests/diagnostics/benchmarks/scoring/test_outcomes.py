import math

import numpy as np
import pytest
from scipy import stats

from diagnostics.benchmarks.scoring.choices import accuracy_measures
from diagnostics.benchmarks.scoring.outcomes import Measure, Outcome, Result, weighted_mean


def test_equal_weights_give_scipys_standard_error():
    values = np.random.default_rng(0).random(30)
    assert weighted_mean(values, [2] * 30) == pytest.approx((values.mean(), stats.sem(values)))
    assert weighted_mean([0.5], [1]) == (0.5, None)


def test_the_error_of_a_ratio_is_its_spread_over_repeated_samples():
    rng = np.random.default_rng(0)
    sizes = rng.uniform(50, 2000, (1000, 80))
    rates = rng.normal(2 - sizes / 2000, 0.3)
    means, errors = np.array([weighted_mean(r, s) for r, s in zip(rates, sizes, strict=True)]).T
    assert errors.mean() == pytest.approx(means.std(), rel=0.06)


def test_the_wording_gap_is_paired_by_item():
    def outcome(name, form, logprob):
        return Outcome(name, {"logprob": Measure(logprob)}, form=form)

    trained = [outcome("a", "trained", -1), outcome("b", "trained", -5)]
    others = [
        outcome("b", "reworded", -7),
        outcome("a", "reworded", -3),
        outcome("c", "unseen", -9),
    ]
    scores = {s.metric: (s.value, s.stderr, s.items) for s in Result.of(trained + others).scores}
    assert scores == {
        "logprob": (-3, 2, 2),
        "logprob_reworded": (-5, 2, 2),
        "wording_gap": (2, 0, 2),
        "logprob_unseen": (-9, None, 1),
    }


def test_a_model_that_gives_no_numbers_gets_no_accuracy():
    assert math.isnan(accuracy_measures([math.nan, math.nan], ["good", "bad"], 0)["acc"].value)
