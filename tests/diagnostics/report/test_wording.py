from diagnostics.comparison.metrics import Metric
from diagnostics.comparison.verdicts import Verdict
from diagnostics.report.wording import sentence


def test_an_open_question_says_which_differences_remain_possible():
    metric = Metric("own/bits_per_byte", "lower", 0.01)
    contrast = {"ending": "open", "difference": -0.01, "low": -0.05, "high": 0.03}
    verdict = Verdict("other", metric.name, "Inconclusive", primary=True, **contrast)
    expected = "is undecided, with a difference between −0.050 and +0.030 bits per byte."
    assert sentence("base", [(metric, verdict)]).endswith(expected)
