import numpy as np
import pandas as pd
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.config import MetricRule
from diagnostics.effects.instrument import baseline_checks
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.effects.result import records
from diagnostics.runs.design import Declaration
from diagnostics.runs.metrics import HELD_OUT, SHARE
from diagnostics.statistics.outliers import Outlier, outlying_runs

PAIR = {"base": None, "other": "base"}


def steady(seeds, noise=0.003, seed=0):
    return np.random.default_rng(seed).normal(1.6, noise, seeds)


def by_seed(**runs):
    return {name: dict(enumerate(values)) for name, values in runs.items()}


@pytest.mark.parametrize("unit", [1, 1e-200, 1e6])
def test_stalled_runs_do_not_hide_each_other(unit):
    losses = steady(12) + np.array([0.05, 0.1, 0.1, 0.3] + [0] * 8)
    assert outlying_runs(by_seed(a=unit * losses)) == {("a", seed) for seed in range(4)}


def test_a_few_seeds_borrow_the_noise_of_other_conditions():
    stalled = [1.6, 1.66, 1.604]
    assert not outlying_runs(by_seed(a=stalled))
    assert outlying_runs(by_seed(a=stalled, b=steady(3), c=steady(3, seed=1))) == {("a", 1)}


def test_a_distance_that_is_significant_but_tiny_is_no_stall():
    assert not outlying_runs(by_seed(a=[*steady(15, 1e-5), 1.605]))


@pytest.mark.parametrize(("conditions", "seeds"), [(2, 3), (6, 3), (4, 5), (3, 16)])
@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_steady_runs_seldom_raise_an_alarm(conditions, seeds, noise):
    drawn = np.random.default_rng(0).normal(1.6, noise, (400, conditions, seeds))
    studies = (by_seed(**{str(i): row for i, row in enumerate(one.tolist())}) for one in drawn)
    assert np.mean([bool(outlying_runs(one)) for one in studies]) <= (0.025 if seeds < 8 else 0.06)


@pytest.mark.parametrize(("effect", "trend"), [(0.0, "Inconclusive"), (-0.2, "Ahead")])
def test_an_effect_is_called_only_if_it_stands_without_the_stalled_runs(long_table, effect, trend):
    base = steady(20) + 0.1 * (np.arange(20) < 8)
    table = long_table({"base": [base], "other": [steady(20, seed=1) + effect]}, "val_loss")
    found = compare(table, AnalysisPlan(PAIR, stopping="fixed"))
    verdict = found.verdicts.iloc[-1]
    assert (verdict["trend"], verdict["seeds"]) == (trend, 20)
    assert verdict["difference"] == pytest.approx(effect - 0.04, abs=0.003) and verdict["high"] < 0
    assert (verdict["verdict_high"] < 0) == pd.isna(verdict["hangs_on"]) == bool(effect)
    assert found.outliers["seed"].tolist() == list(range(8))
    assert "val_loss, seeds 0, 1, 2, 3, 4, 5, 6, 7 end between 1.69" in found.warnings["message"][0]
    design = [Declaration("base"), Declaration("other", "base")]
    (check,) = baseline_checks(design, records(found.outliers, Outlier))
    assert (check.condition, check.status) == ("base", "failed")


def test_a_placebo_is_not_ahead_of_a_real_baseline_that_stalls(shared):
    table = pd.read_csv(shared / "data/sixteen_seeds.csv")
    others = ("placebo", "frequency", "repetition", "placebo_late", "half_rate")
    controls = {"coverage": None, "coverage_muon": None} | dict.fromkeys(others, "coverage")
    rows = table[table["condition"].isin(controls)]
    found = compare(rows, AnalysisPlan(controls, (MetricRule(SHARE),), stopping="fixed"))
    stalled = found.outliers.query(f"condition not in {others} and metric == '{HELD_OUT}'")
    assert set(stalled["condition"]) == {"coverage"}
    assert stalled["seed"].tolist() == [4, 7, 11, 13, 14]
    (verdict,) = found.verdicts.query(f"condition == 'placebo' and metric == '{SHARE}'").iloc
    assert verdict["low"] > 0 and verdict["trend"] == "Inconclusive"
    assert "coverage seed 14" in verdict["hangs_on"]


def test_a_run_is_named_however_far_it_blew_up():
    assert outlying_runs(by_seed(a=[*steady(8), 1e30])) == {("a", 8)}


@pytest.mark.parametrize(("last", "named"), [(0.005, []), (0.5, [4])])
def test_a_loss_near_zero_stalls_only_beyond_its_tolerance(long_table, last, named):
    values = {"base": [[1e-4, 2e-4, 1e-4, 3e-4, last]], "new": [[2e-4, 1e-4, 3e-4, 1e-4, 2e-4]]}
    plan = AnalysisPlan({"base": None, "new": "base"}, (MetricRule("val_loss"),))
    assert compare(long_table(values, "val_loss"), plan).outliers["seed"].tolist() == named
