import pytest

from diagnostics.effects.verdicts import Verdict
from diagnostics.report.case_study.shifts import Shift, judge_shift


def between(low, high, **more):
    return Verdict("c", "m", "Inconclusive", False, verdict_low=low, verdict_high=high, **more)


@pytest.mark.parametrize(
    ("own", "beyond_noise", "size"),
    [
        (between(-1, 2), False, "smaller"),
        (between(-5, 1), False, "similar"),
        (between(1, 2), True, "smaller"),
        (between(3, 5), True, "similar"),
        (between(-9, -7), True, "larger"),
    ],
)
def test_a_shift_is_held_against_those_that_are_beyond_noise(own, beyond_noise, size):
    yardsticks = {"clear": between(-6, -4), "noise": between(-1, 8)}
    assert judge_shift(own, yardsticks) == Shift(beyond_noise, {"clear": size})


def test_one_seed_tells_nothing():
    assert judge_shift(between(1, 1, descriptive=True), {"a": between(4, 6)}) == Shift(None, {})
