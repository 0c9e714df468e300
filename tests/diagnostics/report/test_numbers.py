import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnostics.report.numbers import estimate, number


def read(text):
    return float(text.replace("−", "-").replace(",", ""))


@given(st.floats(-1e9, 1e9).filter(lambda value: value == 0 or abs(value) > 1e-30))
def test_a_number_keeps_three_digits(value):
    assert read(number(value)) == pytest.approx(value, rel=5e-3, abs=0)


@given(st.floats(-1e3, 1e3), st.floats(1e-9, 1e3))
def test_rounding_an_estimate_costs_little_against_its_interval(difference, half):
    text, _ = estimate(difference, difference - half, difference + half)
    assert abs(read(text) - difference) <= 0.051 * max(half, abs(difference))


@pytest.mark.parametrize(
    ("numbers", "interval"),
    [
        ((0.021, 0.0, 0.034), "[0 not ruled out, up to +0.034]"),
        ((-0.086, -0.153, 0.0), "[0 not ruled out, down to −0.153]"),
        ((0.15, -0.0012, 0.3), "[−0.001, +0.30]"),
        ((0.15, 0.0012, 0.3), "[+0.001, +0.30]"),
    ],
)
def test_an_interval_shows_on_which_side_of_zero_it_ends(numbers, interval):
    assert estimate(*numbers)[1] == interval
