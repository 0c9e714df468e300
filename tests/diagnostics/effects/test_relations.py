import numpy as np
import pandas as pd
import pytest
from scipy import stats

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan


@pytest.fixture
def diagnosed(long_table):
    random = np.random.default_rng(0)
    effects = {
        "heldout/bits_per_byte": (0, -1, 0.5),
        "median_alpha": (0, -2, 0),
        "median_hill_alpha": (0, 0, 1),
        "mean_stable_rank": (0, -3, 3),
    }
    values = {
        metric: 9 + np.array(sizes)[:, None, None] + random.normal(0, 0.01, (3, 1, 4))
        for metric, sizes in effects.items()
    }
    controls = {"base": None, "rate": "base", "data": "base"}
    parts = (long_table(dict(zip(controls, own, strict=True)), m) for m, own in values.items())
    return values, compare(pd.concat(parts), AnalysisPlan(controls, rate_controls=("rate",)))


def test_relations_are_scipys_spearman(diagnosed):
    values, result = diagnosed
    assert len(result.relations) == 3
    for row in result.relations.itertuples():
        both = np.array([values[row.diagnostic], values[row.outcome]])
        views = (both, both[:, [0, 2]], both - both.mean(axis=3, keepdims=True))
        expected = [stats.spearmanr(*view.reshape(2, -1)).statistic for view in views]
        assert [row.spearman, row.spearman_data, row.spearman_within] == pytest.approx(expected)


def test_separation_says_what_moved_each_diagnostic(diagnosed):
    found = diagnosed[1].separation.set_index("diagnostic")
    assert found["separated"].all()
    assert found["moved_by"].to_dict() == {
        "median_alpha": "rate",
        "median_hill_alpha": "data",
        "mean_stable_rank": "both, opposite ways",
    }


@pytest.mark.parametrize("crossed", [{"both": "rate"}, {"both": "base"}])
def test_a_run_at_another_rate_is_no_evidence_about_data(long_table, crossed):
    """`both` has the other rate from its control, or from an override beside its operations."""
    controls = {"base": None, "data": "base", "rate": "base"} | crossed
    loss = {"base": [[1, 2]], "data": [[3, 4]], "rate": [[8, 9]], "both": [[10, 11]]}
    alpha = loss | {"base": [[4, 3]], "data": [[2, 1]]}
    table = pd.concat([long_table(loss, "heldout/loss"), long_table(alpha, "median_alpha")])
    mixed = ("both",) if crossed["both"] == "base" else ()
    result = compare(table, AnalysisPlan(controls, rate_controls=("rate",), mixed=mixed))
    assert result.relations["spearman_data"].tolist() == [-1]
    assert result.separation["condition"].tolist() == ["data"]
