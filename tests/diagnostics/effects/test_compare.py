import pandas as pd

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.report.view import views_of
from diagnostics.statistics.pairing import COLUMNS


def test_a_relative_tolerance_follows_each_conditions_own_baseline():
    controls = {"large": None, "small": None, "moved": "small"}
    values = {"large": 100.0, "small": 1.0, "moved": 1.4}
    rows = [
        (name, seed, 9, "mean_change_variance", value * (1 + seed / 1000))
        for name, value in values.items()
        for seed in range(3)
    ]
    comparison = compare(pd.DataFrame(rows, columns=COLUMNS), AnalysisPlan(controls))
    verdicts = comparison.verdicts.set_index("condition")
    assert verdicts.tolerance.to_dict() == {"large": 5.0, "small": 0.05, "moved": 0.05}
    assert verdicts.trend["moved"] == "Ahead"
    shown = [view.metrics["mean_change_variance"] for view in views_of(comparison, controls)]
    assert [metric.tolerance for metric in shown] == [5.0, 0.05]
