import pandas as pd
import pytest

from diagnostics.comparison.compare import Plan, compare
from diagnostics.comparison.config import MetricRule
from diagnostics.report.evidence import Witness
from diagnostics.report.view import views_of

COLUMNS = ["condition", "seed", "step", "metric", "value"]


def test_a_relative_tolerance_follows_each_conditions_own_baseline():
    controls = {"large": None, "small": None, "moved": "small"}
    values = {"large": 100.0, "small": 1.0, "moved": 1.4}
    rows = [
        (name, seed, 9, "mean_change_variance", value * (1 + seed / 1000))
        for name, value in values.items()
        for seed in range(3)
    ]
    comparison = compare(pd.DataFrame(rows, columns=COLUMNS), Plan(controls))
    verdicts = comparison.verdicts.set_index("condition")
    assert verdicts.tolerance.to_dict() == {"large": 5.0, "small": 0.05, "moved": 0.05}
    assert verdicts.trend["moved"] == "Ahead"
    shown = [view.metrics["mean_change_variance"] for view in views_of(comparison, controls)]
    assert [metric.tolerance for metric in shown] == [5.0, 0.05]


def test_a_score_with_a_filter_in_its_name_stands_for_its_benchmark():
    rows = [
        (name, 0, 9, f"sums/{metric}", 0.5, "sums", "reasoning")
        for name in ("base", "other")
        for metric in ("bits_per_byte", "exact_match_strict_match")
    ]
    table = pd.DataFrame(rows, columns=[*COLUMNS, "benchmark", "category"])
    members = compare(table, Plan({"base": None, "other": "base"})).categories
    assert list(members.metric) == ["sums/exact_match_strict_match"]


@pytest.mark.parametrize(("asked", "outcome"), [(1, "Supported"), (3, "Undecided")])
def test_one_of_several_metrics_needs_more_evidence_than_one_alone(asked, outcome):
    controls, names = {"base": None, "other": "base"}, ["a/acc", "b/acc", "c/acc"]
    gains = {"a/acc": [0.07, 0.1, 0.13], "b/acc": [-0.1, 0, 0.1], "c/acc": [-0.1, 0, 0.1]}
    rows = [
        (condition, seed, 9, name, 0.5 + (gain if condition == "other" else 0))
        for condition in controls
        for name in names
        for seed, gain in enumerate(gains[name])
    ]
    plan = Plan(controls, primary=(MetricRule("c/acc"),))
    views = views_of(compare(pd.DataFrame(rows, columns=COLUMNS), plan), controls)
    assert Witness(views).differs("other", *names[:asked]).outcome == outcome
