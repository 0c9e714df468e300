import pandas as pd
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.config import MetricRule
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.report.evidence import ClaimCheck
from diagnostics.report.view import views_of
from diagnostics.statistics.pairing import COLUMNS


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
    plan = AnalysisPlan(controls, primary=(MetricRule("c/acc"),), stopping="fixed")
    views = views_of(compare(pd.DataFrame(rows, columns=COLUMNS), plan), controls)
    found = ClaimCheck(views).differs("other", *names[:asked])
    assert found.outcome == outcome
    # The count is that of the verdicts, whatever the claim makes of them.
    assert ("better in 1 (accuracy on a) and undecided in 2" in found.lines[0]) == (asked == 3)
