import numpy as np
import pandas as pd
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.runs.readers.long_table import read_long_tables
from diagnostics.statistics.pairing import COLUMNS

PAIR = AnalysisPlan({"base": None, "other": "base"})


def test_the_papers_scores_give_its_category_means(shared):
    table = read_long_tables([shared / "reference/paper_dedup_scores.csv"]).measurements
    result = compare(table, AnalysisPlan({"duplicated": None, "deduplicated": "duplicated"}))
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


def test_a_score_with_a_filter_in_its_name_stands_for_its_benchmark():
    rows = [
        (name, 0, 9, f"sums/{metric}", 0.5, "sums", "reasoning")
        for name in ("base", "other")
        for metric in ("bits_per_byte", "exact_match_strict_match")
    ]
    table = pd.DataFrame(rows, columns=[*COLUMNS, "benchmark", "category"])
    members = compare(table, PAIR).categories
    assert list(members.metric) == ["sums/exact_match_strict_match"]
