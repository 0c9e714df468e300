from types import SimpleNamespace

import pandas as pd

from data_interventions.corpus.confounds import _placebo_remedy
from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.effects.warnings import knowing_placebos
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


def test_a_confound_does_not_advise_a_placebo_that_the_study_has():
    pair = SimpleNamespace(condition="top", own=[SimpleNamespace(name="filter", operation=None)])
    shift = "Compared with base, top also has longer documents."
    message = f"{shift} {_placebo_remedy(pair)}"
    assert knowing_placebos(message, None, is_placebo=False) == message
    assert knowing_placebos(message, "top_placebo", is_placebo=False) == (
        f"{shift} The contrast with top_placebo, which has the same shift, controls for it."
    )
    assert knowing_placebos(message, None, is_placebo=True) == (
        f"{shift} A matched placebo has the shift of its filter by design."
    )
