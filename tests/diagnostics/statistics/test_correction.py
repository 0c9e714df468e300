"""Pooled noise, seeds that are added after a look, and the interval of a verdict."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.effects.power import PowerAnalysis
from diagnostics.effects.result import Comparison, records
from diagnostics.effects.rounds import next_round, open_verdicts, within_reach
from diagnostics.effects.verdicts import APART, Verdict
from diagnostics.runs.metrics import HELD_OUT, Metric
from diagnostics.statistics.correction import share_of_level

FOUR = {"base": None, "a": "base", "b": "base", "c": "base"}
SPREAD = np.array([-1.0, 0, 1])
nan = np.nan


def last_contrasts(table, controls=FOUR, **settings):
    found = compare(table, AnalysisPlan(controls, **{"stopping": "fixed"} | settings)).contrasts
    return found[found["last"]].set_index("condition")


def p_of(mean, noise):
    return 2 * stats.t.sf(mean / noise * 3**0.5, 2)


def test_contrasts_against_the_noisiest_count_as_one_test(long_table):
    values = {"base": [0 * SPREAD], "a": [9 + SPREAD], "b": [2 * SPREAD], "c": [1.5 * SPREAD]}
    table = long_table(values, "loss")
    pooled, own = last_contrasts(table), last_contrasts(table, noise="own")
    assert pooled["p_adjusted"]["a"] == pytest.approx(p_of(9, 2))
    assert own["p_adjusted"]["a"] == pytest.approx(3 * p_of(9, 1))
    pd.testing.assert_frame_equal(pooled[["low", "high", "p"]], own[["low", "high", "p"]])


@pytest.mark.parametrize("declared", [False, True])
def test_arms_that_part_late_are_not_held_to_the_noise_of_early_ones(long_table, declared):
    early = {"a": [SPREAD, 3 * SPREAD], "b": [SPREAD, 3.5 * SPREAD]}
    late = {"c": [declared * SPREAD, 9 + SPREAD], "d": [declared * SPREAD, 1.2 * SPREAD]}
    table = long_table({"base": [0 * SPREAD] * 2} | early | late, "loss")
    parts_at = {"a": 0, "b": 0, "c": 1, "d": 1} if declared else {}
    found = last_contrasts(table, FOUR | {"d": "base"}, parts_at=parts_at)
    assert found["p_adjusted"]["c"] == pytest.approx(2 * p_of(9, 1.2))


def test_a_far_noisier_condition_or_another_optimiser_leaves_the_pool(long_table):
    values = {"base": [0 * SPREAD], "a": [9 + SPREAD], "b": [2 * SPREAD], "c": [50 * SPREAD]}
    assert last_contrasts(long_table(values, "x"))["p_adjusted"]["a"] == pytest.approx(
        3 * p_of(9, 2)
    )
    table = long_table(values | {"c": [1.5 * SPREAD]}, "x")
    assert last_contrasts(table, mixed=("c",))["pool"].tolist() == [0, 0, 0]


def test_a_pooled_verdict_stays_when_the_others_get_more_seeds(long_table):
    random = np.random.default_rng(0)
    values = {name: random.normal(8 * (name == "a"), 1, (1, 8)) for name in FOUR}
    values["a"][0, 3:] = nan
    table = long_table(values, "x")
    before, after = (
        last_contrasts(t, stopping="anytime") for t in (table.query("seed < 3"), table)
    )
    assert (after["pool"] > 0).tolist() == [True, False, False]
    assert after["p_adjusted"]["a"] == pytest.approx(before["p_adjusted"]["a"])


@pytest.mark.parametrize(
    ("noises", "seeds"),
    [((1, 1, 1, 10), 3), ((10, 1, 1, 1), 3), ((1, 1, 1, 10), 2), ((1, 1, 1, 10), (5, 2, 2, 2))],
)
def test_unequal_noise_keeps_false_findings_at_5_percent(simulation, noises, seeds):
    found = list(simulation.null_studies(1200, noises, seeds, metrics=1))
    limit = 0.05 + 2 * np.sqrt(0.05 * 0.95 / 1200)
    assert simulation.false_findings(found) <= limit
    assert np.mean([not own[-1].low <= 0 <= own[-1].high for own in found]) <= limit


def test_the_power_of_a_pool_is_as_predicted(simulation):
    random, metric = np.random.default_rng(0), Metric("x", "higher", 0.0, primary=True)
    effect = PowerAnalysis(1.0, 0.0, 3, 3, "anytime").detectable_effect(3, 0.8)
    assert effect < PowerAnalysis(1.0, 0.0, 3, 1, "anytime").detectable_effect(3, 0.8)

    def is_found():
        values = {c: random.normal(effect * (c == "a"), c != "base", (1, 3)) for c in FOUR}
        return simulation.judged({metric: values}, AnalysisPlan(FOUR))[0].ending == "above"

    assert np.mean([is_found() for _ in range(600)]) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(("family", "least"), [("AdamW", 0.8), ("Muon", 0.9)])
def test_three_real_seeds_find_a_real_effect(simulation, shared, family, least):
    table, names = pd.read_csv(shared / "data/sixteen_seeds.csv"), simulation.FAMILIES[family]
    found, covered = simulation.on_triples(simulation.real_values(table, names, [HELD_OUT]))
    assert found[names[-1]] >= least
    steady = [name for name in covered if family == "Muon" or "late" in name]
    assert min(covered[name] for name in steady) >= 0.93


def test_a_look_after_every_seed_errs_in_5_percent_at_most():
    values, seeds = np.random.default_rng(0).normal(size=(20_000, 60)), np.arange(2, 61)
    p = np.array([stats.ttest_1samp(values[:, :n], 0, axis=1).pvalue for n in seeds]).T
    shares = np.array([share_of_level(int(n), "anytime") for n in seeds])
    assert np.mean((p < 0.05).any(axis=1)) > 0.3
    assert 0.04 < np.mean((p < 0.05 * shares).any(axis=1)) <= 0.05


@pytest.mark.parametrize("tests", [1, 6, 100])
def test_the_boundary_holds_at_the_level_of_one_test_among_many(simulation, tests):
    assert 0.85 < simulation.chance_of_crossing(tests, 200, 3000) <= 1


def test_fixed_seeds_get_the_classical_test_and_no_advice(long_table):
    table = long_table({"base": [[1, 2, 3]], "a": [[1.5, 2.7, 3.2]]}, "loss")
    fixed, anytime = (
        records(
            compare(table, AnalysisPlan({"base": None, "a": "base"}, stopping=s)).verdicts, Verdict
        )[1]
        for s in ("fixed", "anytime")
    )
    test = stats.ttest_rel([1.5, 2.7, 3.2], [1, 2, 3])
    assert (fixed.p_adjusted, anytime.p_adjusted) == pytest.approx((test.pvalue, 2 * test.pvalue))
    assert (fixed.verdict_low, fixed.verdict_high) == pytest.approx(test.confidence_interval())
    assert (anytime.low, anytime.high) == (fixed.low, fixed.high)
    assert anytime.verdict_high == pytest.approx(test.confidence_interval(0.975).high)
    assert (fixed.seeds_to_settle, fixed.state) == (None, "blocked")
    assert anytime.seeds_to_settle > 3 and anytime.state == "open"


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.sampled_from(["fixed", "anytime"]), st.booleans())
def test_a_verdict_agrees_with_its_interval(simulation, seed, stopping, paired):
    random, metric = np.random.default_rng(seed), Metric("x", "higher", 1.0, primary=True)
    noise = random.choice([0.05, 0.3, 1])
    values = {c: random.normal(random.normal(0, 1.5), noise, (1, 8)) for c in FOUR}
    seeds = {name: int(random.integers(2, 7)) for name in FOUR}
    plan = AnalysisPlan(FOUR, stopping=stopping, paired=paired)
    for one in simulation.judged({metric: values}, plan, seeds):
        low, high = one.verdict_low, one.verdict_high
        assert low <= one.low <= one.high <= high
        assert (low > 0 or high < 0) == (one.p_adjusted < 0.05)
        assert (one.ending in APART) == ((low > 0 or high < 0) and abs(one.difference) > 1)
        assert (one.trend == "Stable") == (low >= -1 and high <= 1)


def test_stored_verdicts_have_the_interval_that_they_were_judged_by(long_table):
    tables = compare(
        long_table({name: [SPREAD**2 * len(name)] for name in FOUR}), AnalysisPlan(FOUR)
    ).tables()
    tables["verdicts"] = tables["verdicts"].drop(columns=["verdict_low", "verdict_high"])
    verdicts = Comparison.from_tables(tables).verdicts
    assert verdicts["verdict_high"].equals(verdicts["high"])


def test_a_round_adds_seeds_to_open_contrasts_and_their_controls_alone(long_table):
    noises = {"base": 0, "a": 0.001, "b": 0.02, "c": 0.5}
    values = {c: [3 + (c == "a") + size * np.resize(SPREAD, 6)] for c, size in noises.items()}
    verdicts = records(compare(long_table(values, "loss"), AnalysisPlan(FOUR)).verdicts, Verdict)
    waiting = open_verdicts(verdicts)
    assert next_round(waiting) == {"b": 7, "base": 7, "c": 7}
    assert next_round(open_verdicts(verdicts, without=["c"])) == {"b": 7, "base": 7}
    assert [one.condition for one in within_reach(waiting, 60)] == ["b"]


def test_rounds_settle_as_much_as_a_fixed_design_with_fewer_runs(simulation):
    random, metric = np.random.default_rng(0), Metric("x", "higher", 1.0, primary=True)
    means = dict(zip("0abcde", (0, 0, 4, 6, 10, 10), strict=True))
    studies = [
        {metric: {c: random.normal(mean, 0.5, (1, 40)) for c, mean in means.items()}}
        for _ in range(40)
    ]
    settled, _, runs, fixed, _ = simulation.savings(studies, list(means), {"a"}, 40).split(" | ")
    assert settled == "100%" and int(runs) < 0.75 * int(fixed)
