import pandas as pd

from diagnostics.effects.compare import compare
from diagnostics.effects.config import MetricRule
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.report.sections.table_one import companions
from diagnostics.report.view import views_of
from diagnostics.statistics.pairing import COLUMNS


def test_each_primary_metric_stands_once_beside_table_1():
    controls, names = {"base": None, "other": "base"}, ["median_alpha", "own/loss", "more/loss"]
    rows = [(c, 0, 9, name, 2 + (c == "other")) for c in controls for name in names]
    plan = AnalysisPlan(controls, primary=tuple(map(MetricRule, names[:2])))
    (view,) = views_of(compare(pd.DataFrame(rows, columns=COLUMNS), plan), controls)
    alpha, own = (table for table in companions(view) if table.rows)
    assert (alpha.header[1:], own.header[1:]) == (["Median α"], ["own/loss"])
    assert str(own.rows[1][1]) == "Gap +1.00 (descriptive; mean 3.000)"
