import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from diagnostics.effects.compare import compare
from diagnostics.effects.config import MetricRule
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.statistics.correction import holm

PAIR = AnalysisPlan({"base": None, "other": "base"})


def test_intervals_and_p_values_are_scipys_and_statsmodels(long_table):
    random = np.random.default_rng(0)
    controls = {"base": None, "a": "base", "b": "base", "c": "a"}
    values = {
        metric: {name: random.normal(index, 1, (3, 4)) for index, name in enumerate(controls)}
        for metric in ("x", "y", "z")
    }
    table = pd.concat(long_table(own, metric) for metric, own in values.items())
    plan = AnalysisPlan(controls, (MetricRule("x"), MetricRule("y")), noise="own", stopping="fixed")
    found = compare(table, plan).contrasts

    assert len(found) == 3 * 3 * 3
    for row in found.itertuples():
        ours, theirs = (values[row.metric][c][row.step - 1] for c in (row.condition, row.control))
        test = stats.ttest_rel(ours, theirs)
        assert row.control == controls[row.condition]
        assert row.difference == pytest.approx(np.mean(ours - theirs), rel=1e-10)
        assert (row.low, row.high) == pytest.approx(test.confidence_interval(), rel=1e-9)
        assert row.p == pytest.approx(test.pvalue, rel=1e-9)
    families = found.groupby([found["metric"] == "z", found["step"] == 3])
    assert sorted(families.size()) == [3, 6, 6, 12]
    for _, family in families:
        expected = multipletests(family["p"], method="holm")[1]
        assert family["p_adjusted"].to_numpy() == pytest.approx(expected, rel=1e-12)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_is_statsmodels(p_values):
    # Their function collects all garbage on each call, which takes long in a test process.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gc.collect", lambda: 0)
        assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_the_order_of_rows_changes_nothing(long_table):
    random = np.random.default_rng(1)
    table = long_table({name: random.normal(size=(3, 5)) for name in PAIR.controls})
    shuffled = table.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(compare(table, PAIR).contrasts, compare(shuffled, PAIR).contrasts)


def test_step_0_is_no_checkpoint_unless_it_is_the_only_one(long_table):
    trained = long_table({"base": [50, 60, 70], "other": [10, 60, 70]}, first_step=0)
    result = compare(trained, PAIR)
    assert list(result.contrasts["step"]) == [1, 2]
    assert list(result.verdicts["trend"]) == ["Stable", "Stable"]
    assert list(compare(trained[trained["step"] == 0], PAIR).contrasts["difference"]) == [-40]


def test_identical_runs_differ_by_nothing(long_table):
    same = [[0.1 + 0.2, 61.0, 58.5]]
    (row,) = compare(long_table({"base": same, "other": [[0.3, 61, 58.5]]}), PAIR).contrasts.iloc
    assert list(row[["difference", "low", "high", "p_adjusted"]]) == [0, 0, 0, 1]


@pytest.mark.parametrize(("matrices", "trend"), [(1, "Inconclusive"), (10, "Gap")])
def test_equal_differences_count_by_their_size_against_the_grain(long_table, matrices, trend):
    counts = np.array([[28, 27, 26]])
    table = long_table({"base": 100 * counts / 28, "other": 100 * (counts - matrices) / 28})
    result = compare(table, PAIR)
    (row,) = result.contrasts.iloc
    assert row["tied"]
    assert row["p"] == pytest.approx(2 * stats.t.sf(matrices * np.sqrt(6 * 3), df=2))
    assert result.verdicts["trend"].iloc[1] == trend


def test_what_is_missing_is_listed_and_the_rest_compared(long_table):
    nan = np.nan
    table = long_table({"base": [[1, 2, nan], [1, 2, 3]], "other": [[3, 5, 9], [nan, 4, 7]]})
    result = compare(table, PAIR)
    assert result.contrasts[["difference", "seeds"]].to_numpy().tolist() == [[2.5, 2], [3, 2]]
    missing = result.missing[["lacking", "seed", "step"]].to_numpy().tolist()
    assert missing == [["base", 2, 1], ["other", 0, 2]]


def test_each_baseline_has_its_own_last_checkpoint(long_table):
    table = pd.concat(
        [
            long_table({"base": [1, 2, 3], "other": [1, 2, 9]}),
            long_table({"duplicated": [5, 5], "deduplicated": [5, 1]}, first_step=10),
        ]
    )
    controls = {**PAIR.controls, "duplicated": None, "deduplicated": "duplicated"}
    result = compare(table, AnalysisPlan(controls))
    judged = result.verdicts.dropna(subset="step")[["condition", "step", "trend"]]
    assert judged.to_numpy().tolist() == [["other", 3, "Ahead"], ["deduplicated", 11, "Gap"]]
    assert result.missing.empty
