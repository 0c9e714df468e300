import numpy as np
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan

PAIR = AnalysisPlan({"base": None, "other": "base"})


def test_noise_and_signal(long_table):
    base = [[0, 0], [10, 20], [12, 24], [14, 28]]
    (noise,) = compare(long_table({"base": base, "other": [*base[:3], [40, 42]]}), PAIR).noise.iloc
    assert noise["seed_noise"] == pytest.approx(np.sqrt((98 + 2) / 2))
    assert noise["checkpoint_noise"] == pytest.approx(np.sqrt((4 + 16) / 2))
    assert noise["signal"] == 20
    assert noise["signal_to_noise"] == pytest.approx(20 / np.sqrt(50))
