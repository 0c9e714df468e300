import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnostics.effects.compare import compare
from diagnostics.effects.config import MetricRule
from diagnostics.effects.contrasts import Case, corrected_contrasts
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.effects.power import PowerAnalysis
from diagnostics.effects.verdicts import verdict
from diagnostics.report import paper
from diagnostics.runs.metrics import Metric
from diagnostics.runs.readers.long_table import read_long_tables
from diagnostics.statistics.pairing import Paired

PAIR = AnalysisPlan({"base": None, "other": "base"})
PAPERS_TRENDS = {
    "coverage": "Stable",
    "lr_control": "Stuck",
    "repetition": "Recover",
    "frequency": "Gap",
}


def verdict_of(table, plan=PAIR):
    return compare(table, plan).verdicts.iloc[-1]


def test_the_papers_table_gives_the_papers_trends(shared):
    table = read_long_tables([shared / "reference/paper_table1.csv"]).measurements
    plan = AnalysisPlan(dict.fromkeys(PAPERS_TRENDS, "coverage") | {"coverage": None})
    verdicts = compare(table, plan).verdicts
    assert dict(zip(verdicts["condition"], verdicts["trend"], strict=True)) == PAPERS_TRENDS
    assert verdicts["descriptive"][1:].all()
    for name, (_, shares, trend) in paper.TABLE_1.items():
        assert tuple(table.loc[table["condition"] == name, "value"]) == shares
        assert trend == PAPERS_TRENDS[name]


@pytest.mark.parametrize(
    ("base", "other", "trend"),
    [
        ([60, 80], [60, 61], "Stuck"),
        ([60, 80], [60, 61.1], "Gap"),
        ([80, 81], [70, 70], "Gap"),  # the control gained nothing either
        ([80], [70], "Gap"),
        ([60, 80], [58, 79], "Recover"),
        ([60, 80], [58, 90], "Recover"),  # comes before Ahead
        ([60, 80], [59, 82], "Ahead"),
        ([60, 16.1], [70, 15.1], "Stable"),  # 1.0000000000000018 apart in floating point
    ],
)
def test_one_seed_is_judged_by_the_tolerance(long_table, base, other, trend):
    found = verdict_of(long_table({"base": base, "other": other}))
    assert (found["trend"], found["descriptive"]) == (trend, True)
    assert np.isnan(found[["low", "high", "p_adjusted"]].astype(float)).all()


@pytest.mark.parametrize(
    ("early", "late", "spread", "trend"),
    [
        (0, -20, 0.1, "Stuck"),
        (0, -5, 0.1, "Gap"),
        (-5, 0, 0.1, "Recover"),
        (0, 5, 0.1, "Ahead"),
        (0, -0.5, 0.01, "Stable"),  # significant, and too small to matter
        (0, -5, 4, "Inconclusive"),  # large, and not significant
        (0, 0, 4, "Inconclusive"),  # no evidence of a difference is no evidence of none
        (0, 0.9, 0.3, "Inconclusive"),  # no worse, but neither level nor above
        (-5, 0, 4, "Inconclusive"),
    ],
)
def test_several_seeds_need_evidence(long_table, early, late, spread, trend):
    base = np.array([[60, 62, 65], [80, 82, 85]])
    other = base + np.array([[early], [late]]) + np.array([[-0.1, 0, 0.1], [-spread, 0, spread]])
    found = verdict_of(long_table({"base": base, "other": other}))
    assert (found["trend"], found["descriptive"]) == (trend, False)
    if trend == "Inconclusive":
        assert found["seeds_to_settle"] > 3


def test_a_tested_recovery_does_not_rest_on_one_seed(long_table):
    values = {"base": [[60, 60, 60], [80, 81, 82]], "other": [[50, np.nan, np.nan], [80.1, 81, 82]]}
    assert verdict_of(long_table(values))["trend"] == "Stable"


def test_a_share_at_its_ceiling_is_not_called_stable(long_table):
    found = verdict_of(long_table({"base": [[100] * 3], "other": [[100] * 3]}))
    assert (found["trend"], found["saturated"]) == ("Inconclusive", True)


@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([1e-6, 1, 1e6]))
def test_a_trend_survives_a_change_of_unit_and_direction(seed, seeds, unit):
    random = np.random.default_rng(seed)
    base = random.normal(0, 3, (3, 1)) + random.normal(0, 1, (3, seeds))
    other = base + random.normal(0, 2, (3, 1)) + random.normal(0, 0.3, (3, seeds))

    def trend(factor, direction):
        pair = Paired("other", "base", "m", curve(other * factor), curve(base * factor))
        metric = Metric("m", direction, abs(factor))
        return trends([Case(pair, metric)])[0]

    assert trend(1, "higher") == trend(-unit, "lower")


def test_a_rule_sets_direction_and_tolerance(long_table):
    table = long_table({"base": [10], "other": [12]}, "latency")
    assert verdict_of(table)["trend"] == "Higher"
    for tolerance, trend in ((1, "Gap"), (3, "Stable")):
        rule = MetricRule("latency", "lower", tolerance)
        assert verdict_of(table, AnalysisPlan(PAIR.controls, rules=(rule,)))["trend"] == trend


def trends(cases):
    found = zip(cases, corrected_contrasts(cases), strict=True)
    return [verdict(case, contrasts, 0.8).trend for case, contrasts in found]


def curve(values):
    return {step: dict(enumerate(row.tolist())) for step, row in enumerate(values, 1)}


def simulated_trends(studies, draw, tolerance):
    """For each study, the trends of 3 conditions on 2 primary metrics."""
    metrics = {name: Metric(name, "higher", tolerance, primary=True) for name in "xy"}
    for _ in range(studies):
        curves = {m: {c: curve(v) for c, v in zip("0abc", draw(m), strict=True)} for m in metrics}
        pairs = [Paired(c, "0", m, curves[m][c], curves[m]["0"]) for m in metrics for c in "abc"]
        yield trends([Case(paired, metrics[paired.metric], "own", "fixed") for paired in pairs])


@pytest.mark.parametrize("kind", ["normal", "a share of 28 matrices"])
def test_at_most_5_percent_of_studies_without_an_effect_find_one(kind):
    random, shape = np.random.default_rng(0), (4, 2, 3)

    def draw(_):
        if kind == "normal":
            return random.normal(0, 5, 3) + random.normal(size=shape)
        return 100 * random.binomial(28, 0.97, shape) / 28

    # With no tolerance, only the test stands between noise and a finding.
    studies = list(simulated_trends(1000, draw, tolerance=0.0))
    false = np.mean([bool({"Stuck", "Gap", "Ahead"} & set(own)) for own in studies])
    assert false <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 1000)
    if kind == "normal":
        assert false >= 0.025


@pytest.mark.parametrize(("tolerance", "power"), [(0.0, 0.8), (5.0, 0.6)])
def test_a_planted_effect_is_found_at_the_predicted_power(tolerance, power):
    random, seeds, studies = np.random.default_rng(1), 4, 500
    effect = PowerAnalysis(np.sqrt(2), tolerance, tests=6).detectable_effect(seeds, power)

    def draw(metric):
        values = random.normal(size=(4, 1, seeds))
        values[1] -= effect * (metric == "x")
        return values

    found = np.mean([own[0] == "Gap" for own in simulated_trends(studies, draw, tolerance)])
    assert found == pytest.approx(power, abs=3 * np.sqrt(power * (1 - power) / studies))
