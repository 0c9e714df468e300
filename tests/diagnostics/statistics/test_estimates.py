"""Runs that are not paired, and awkward tables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as formula
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan, Divergence

PAIR = {"base": None, "other": "base"}
FOUR = {"base": None, "a": "base", "b": "base", "c": "base"}
nan = np.nan


def test_unpaired_runs_get_welchs_test(long_table):
    base, other = [1.0, 2, 4, 3, 2.5], [7.0, 12, 9]
    table = long_table({"base": [base], "other": [[nan] * 4 + other]}, "logprob")
    found, test = (
        compare(table, AnalysisPlan(PAIR, paired=False)),
        stats.ttest_ind(other, base, equal_var=False),
    )
    (row,) = found.contrasts.iloc
    assert list(row[["p", "low", "high"]]) == pytest.approx(
        [test.pvalue, *test.confidence_interval()]
    )
    assert list(row[["test", "seeds", "control_seeds"]]) == ["welch", 3, 5]
    assert found.missing.empty
    assert found.warnings.empty
    # Two runs that happen to agree must not borrow the degrees of freedom of five.
    assert (
        compare(table[:-1], AnalysisPlan(PAIR, paired=False)).contrasts["degrees_of_freedom"][0]
        == 1
    )


@pytest.mark.parametrize("paired", [True, False])
def test_one_run_against_several_is_tested_only_if_their_noise_is_declared_equal(
    long_table, paired
):
    base = [3.25, 3.19, 3.21, 3.28, 3.20]
    table = long_table({"base": [base], "other": [3.23]}, "loss")
    described = compare(table, AnalysisPlan(PAIR, paired=paired)).verdicts.iloc[-1]
    assert described["descriptive"] and np.isnan(described["p_adjusted"])
    assert described["difference"] == pytest.approx(3.23 - np.mean(base))
    found = compare(table, AnalysisPlan(PAIR, paired=paired, noise="equal"))
    fit = formula.ols("value ~ 1", pd.DataFrame({"value": base})).fit()
    low, high = fit.get_prediction().conf_int(obs=True)[0]
    verdict = found.verdicts.iloc[-1]
    assert list(verdict[["low", "high"]]) == pytest.approx([3.23 - high, 3.23 - low])
    assert (verdict["trend"], verdict["descriptive"]) == ("Inconclusive", False)


def test_real_seeds_of_one_recipe_are_seldom_told_apart(simulation, shared):
    found = simulation.told_apart(shared / "data/published/datadecide.csv")
    assert found["runs"] == 1050
    assert found["told from their own recipe"] <= 0.05 + 2 * np.sqrt(0.0475 / 1050)


def test_one_run_on_each_side_gets_the_noise_of_checkpoints_and_items(long_table):
    ours, theirs = np.array([1, 1, 1, 0, 1.0]), np.array([1, 0, 1, 0, 0.0])
    table = long_table({"base": [0, 0.3, 0.4, 0.4], "other": [0.9, 0.4, 0.6, 0.8]}, "acc")
    sides = {"other": ours, "base": theirs}
    rows = [(name, 0, 4, "acc", *item) for name, own in sides.items() for item in enumerate(own)]
    items = pd.DataFrame(rows, columns=["condition", "seed", "step", "metric", "item", "value"])
    (floor,) = compare(table.assign(stderr=0.1), AnalysisPlan(PAIR), items[::-1]).noise_floors.iloc
    assert floor["checkpoint_noise"] == pytest.approx(np.std([0.1, 0.2, 0.4], ddof=1))
    assert floor["item_error"] == pytest.approx(stats.sem(ours - theirs))
    # Items that do not give the score are not its items.
    (floor,) = compare(table.assign(stderr=0.1), AnalysisPlan(PAIR), items[1:]).noise_floors.iloc
    assert list(floor[["item_error", "paired_by_item"]]) == [pytest.approx(0.1 * 2**0.5), False]


@settings(max_examples=15)
@given(st.lists(st.floats(0.01, 0.99), min_size=2, max_size=2))
def test_a_tie_does_not_depend_on_a_third_condition(third):
    values = {"base": [0.5, 0.52], "a": [0.53, 0.55], "b": [0.5001, third[0]], "c": third}
    rows = [(name, s, 9, "acc", v) for name, own in values.items() for s, v in enumerate(own)]
    table = pd.DataFrame(rows, columns=["condition", "seed", "step", "metric", "value"])
    found = compare(table, AnalysisPlan(FOUR)).contrasts.iloc[0]
    assert found["p"] == pytest.approx(2 * stats.t.sf(0.03 / (0.01 / 12**0.5), 1))


@pytest.mark.parametrize("noise", ["own", "pooled"])
@pytest.mark.parametrize("paired", [True, False])
def test_the_unit_changes_no_test(long_table, noise, paired):
    values = {name: np.random.default_rng(i).normal(9, 1, (1, 3)) for i, name in enumerate(FOUR)}
    table, plan = long_table(values, "val_loss"), AnalysisPlan(FOUR, noise=noise, paired=paired)
    plain, tiny = (compare(table.assign(value=table["value"] * unit), plan) for unit in (1, 1e-200))
    assert tiny.contrasts["p"].to_numpy() == pytest.approx(plain.contrasts["p"].to_numpy())
    assert tiny.noise["seed_noise"][0] * 1e200 == pytest.approx(plain.noise["seed_noise"][0])
    assert tiny.power["detectable_effect"].tolist() == [0.01] * 3


def test_a_shares_interval_stays_in_its_range(long_table):
    values = {"base": [[100, 100, 100]], "other": [[0, 0, 3.6]]}
    share, free = (
        compare(long_table(values, m), AnalysisPlan(PAIR)).contrasts for m in ("x_pct", "x")
    )
    assert (share["low"][0], round(free["low"][0], 1)) == (-100, -104.0)
    assert share["high"][0] == free["high"][0]


def test_a_score_at_its_floor_is_not_stable(long_table):
    table = long_table({"base": [[0.001, 0.002, 0]], "other": [[0.002, 0.002, 0.001]]}, "acc")
    found = [
        compare(table.assign(value=table["value"] + s), AnalysisPlan(PAIR)).verdicts
        for s in (0, 0.5)
    ]
    assert [one["trend"][1] for one in found] == ["Inconclusive", "Stable"]


@pytest.mark.parametrize(
    ("other", "diverged", "trend", "stopped"),
    [
        ([[2, 2.1, 2.2], [1, 1.11, 1.2]], (), "Ahead", None),
        ([[2, 2.11, 2.2]], (), "Inconclusive", "ended early"),
        ([[2, 2.1, 2.2], [1, 1.11, nan]], (), "Inconclusive", "ended early"),
        ([[4, 4.11, 4.2]], (), "Gap", "ended early"),
        ([[3, 3.1001, 3.2]], (Divergence("other", 0, 2),), "Inconclusive", "diverged"),
    ],
)
def test_a_run_that_stopped_is_never_ahead(long_table, other, diverged, trend, stopped):
    table = long_table({"base": [[3, 3.1, 3.2], [2, 2.1, 2.2]], "other": other}, "loss")
    found = compare(table, AnalysisPlan(PAIR, diverged=diverged))
    assert list(found.verdicts.iloc[-1][["trend", "stopped"]].fillna("")) == [trend, stopped or ""]
    assert len(found.warnings) == bool(stopped)


def test_a_control_that_diverged_is_not_better_by_its_last_good_step(long_table):
    table = long_table({"base": [[2, 2.11, 2.2]], "other": [[3, 3.1, 3.2], [1, 1.1, 1.2]]}, "loss")
    found = compare(table, AnalysisPlan(PAIR, diverged=(Divergence("base", 0, 2),))).verdicts
    assert found["stopped"].tolist() == ["diverged", "control diverged"]
    assert set(found["trend"]) == {"Inconclusive"}


@pytest.mark.parametrize(
    ("metric", "base", "other", "warned"),
    [("acc", 0.61, 62, 1), ("score", 61, 0.62, 1), ("acc", 0.9, 1.4, 0), ("loss", 0.6, 60, 0)],
)
def test_percentages_against_fractions_are_warned_of(long_table, metric, base, other, warned):
    found = compare(long_table({"base": [base], "other": [other]}, metric), AnalysisPlan(PAIR))
    assert found.warnings["kind"].tolist().count("units") == warned
