import pytest

from diagnostics.comparison.metrics import Metric
from diagnostics.comparison.verdicts import Verdict
from diagnostics.report.wording import sentence


@pytest.mark.parametrize(
    ("low", "high", "p_adjusted", "words"),
    [
        (-0.03, 0.05, 1, ", with a difference between −0.030 and +0.050 bits per byte."),
        (0.02, 0.06, 0.2, ": 0.040 bits per byte higher, but not significantly after correction."),
        (0.004, 0.012, 0.02, ", with a difference between +0.0040 and +0.0120 bits per byte."),
    ],
)
def test_an_open_question_says_what_keeps_it_open(low, high, p_adjusted, words):
    metric = Metric("own/bits_per_byte", "lower", 0.01)
    contrast = {"difference": (low + high) / 2, "low": low, "high": high, "p_adjusted": p_adjusted}
    verdict = Verdict("other", metric.name, "Inconclusive", True, ending="open", **contrast)
    assert sentence("base", [(metric, verdict)]).endswith(f"is undecided{words}")
