"""Categories, noise, and what the diagnostics mean."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from diagnostics.comparison.compare import Plan, compare
from diagnostics.comparison.long_table import read_long_tables
from diagnostics.comparison.relations import chance_correlation

PAIR = Plan({"base": None, "other": "base"})


def test_the_papers_scores_give_its_category_means(shared):
    table = read_long_tables([shared / "reference/paper_dedup_scores.csv"]).measurements
    result = compare(table, Plan({"duplicated": None, "deduplicated": "duplicated"}))
    means = result.contrasts.set_index("metric")[["control_value", "value"]].round(4)
    assert list(means.loc["General-LLM/category_mean"]) == [0.3842, 0.3708]
    assert list(means.loc["Business-LLM/category_mean"]) == [0.4799, 0.5883]


def scores(long_table, **by_name):
    parts = []
    for name, values in by_name.items():
        benchmark, _, metric = name.partition("_")
        part = long_table(values, f"{benchmark}/{metric}")
        parts.append(part.assign(benchmark=benchmark, category="all"))
    return pd.concat(parts)


def test_a_category_counts_each_benchmark_once_and_only_when_it_has_them_all(long_table):
    table = scores(
        long_table,
        a_logprob={"base": [-9, -9], "other": [-9, -9]},
        a_acc={"base": [0.2, 0.4], "other": [0.2, 0.6]},
        b_f1={"base": [0.4, 0.8], "other": [np.nan, 0.8]},
    )
    rows = compare(table, PAIR).measurements.query("metric == 'all/category_mean'")
    assert rows["condition"].tolist() == ["base", "base", "other"]
    assert rows["value"].tolist() == pytest.approx([0.3, 0.6, 0.7])


def test_accuracy_is_not_averaged_with_a_loss(long_table):
    values = {"base": [0.5], "other": [0.6]}
    result = compare(scores(long_table, a_acc=values, b_loss=values), PAIR)
    assert result.categories["mean"].isna().all()
    assert set(result.metrics["metric"]) == {"a/acc", "b/loss"}


def test_noise_and_signal(long_table):
    base = [[0, 0], [10, 20], [12, 24], [14, 28]]
    (noise,) = compare(long_table({"base": base, "other": [*base[:3], [40, 42]]}), PAIR).noise.iloc
    assert noise["seed_noise"] == pytest.approx(np.sqrt((98 + 2) / 2))
    assert noise["checkpoint_noise"] == pytest.approx(np.sqrt((4 + 16) / 2))
    assert noise["signal"] == 20
    assert noise["signal_to_noise"] == pytest.approx(20 / np.sqrt(50))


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
    return values, compare(pd.concat(parts), Plan(controls, rate_controls=("rate",)))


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


def test_the_correlation_of_chance_is_that_of_the_tables():
    assert chance_correlation(12) == pytest.approx(0.576, abs=1e-3)
