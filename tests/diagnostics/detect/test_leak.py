import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from diagnostics.benchmarks.api import Difference
from diagnostics.detect.leak import excess_gain, typicality
from diagnostics.detect.parts import gain_part, leak_part, of_unknown_data

WORDS = np.array([f"{a}{b}{c}" for a in ("ka", "lo", "mi", "su") for b in "nrst" for c in "aeiou"])


def items(rng, tests=60, references=60, leak=0.0):
    """Gains that depend on the base's loss and on length, with skewed noise."""
    count = tests + references
    texts = [" ".join(rng.choice(WORDS, rng.integers(3, 12))) for _ in range(count)]
    base, size = rng.normal(3, 0.5, count), np.array(list(map(len, texts)))
    group = np.repeat(["test", "reference"], [tests, references])
    gain = 0.4 * base + 9 / size + rng.exponential(0.7 / np.sqrt(size)) + leak * (group == "test")
    return pd.DataFrame({"group": group, "kind": "", "text": texts, "base": base, "gain": gain})


@pytest.mark.parametrize(("tests", "references"), [(30, 30), (60, 15)])
def test_the_interval_holds_the_planted_leak_19_times_in_20(tests, references):
    rng = np.random.default_rng(0)
    parts = [leak_part("b", [items(rng, tests, references, 0.05)], True) for _ in range(300)]
    assert 0.92 <= np.mean([part.low < 0.05 < part.high for part in parts]) <= 0.99
    assert np.mean([part.difference for part in parts]) == pytest.approx(0.05, abs=0.005)


def test_with_nothing_to_allow_for_it_is_welchs_test():
    rng, is_test = np.random.default_rng(1), np.arange(500) < 200
    gain = rng.normal(is_test, 1 + is_test)
    found = excess_gain(gain, is_test, np.ones(500), ["alike"] * 500, [""] * 500)
    welch = stats.ttest_ind(gain[is_test], gain[~is_test], equal_var=False)
    assert found.difference == pytest.approx(gain[is_test].mean() - gain[~is_test].mean())
    assert found.difference / found.error == pytest.approx(welch.statistic, rel=0.01)


@given(st.integers(0, 10**6), st.floats(-3, 3))
def test_a_gain_on_all_items_changes_nothing_and_swapping_the_sides_turns_the_sign(seed, shift):
    rows = items(np.random.default_rng(seed), 15, 15)
    swapped = rows.assign(group=rows["group"].to_numpy()[::-1], gain=rows["gain"] + shift)
    one, other = (leak_part("b", [each], True) for each in (rows, swapped))
    assert (other.low, other.high) == pytest.approx((-one.high, -one.low), abs=1e-8)


def test_a_kind_that_gains_more_and_is_commoner_among_the_test_items_is_no_leak():
    rows = items(np.random.default_rng(2), 100, 100)
    is_easy = np.r_[np.arange(100) < 70, np.arange(100) < 30]
    rows["gain"] += is_easy
    assert leak_part("b", [rows], True).found
    assert not leak_part("b", [rows.assign(kind=np.where(is_easy, "easy", "hard"))], True).found


def test_a_reference_that_was_read_or_is_of_another_kind_or_is_small_clears_nothing():
    rng = np.random.default_rng(3)
    assert leak_part("b", [items(rng, leak=0.3)]).found
    other = items(rng, leak=0.3)
    other.loc[other["group"] == "reference", "text"] += " therefore"
    cases = {
        "trained on the reference": items(rng, leak=-0.3),
        "another kind": other,
        "there are 60 and 9": items(rng, references=9),
        "no finite score": items(rng).assign(gain=np.nan),
    }
    for words, rows in cases.items():
        part = of_unknown_data(leak_part("b", [rows]), rows)
        assert (part.found, part.verdict) == (False, "cannot tell") and words in part.reason
    assert leak_part("b", [cases["trained on the reference"]]).verdict == "not found"  # in a study


def test_a_reference_that_the_base_read_and_the_model_forgot_is_no_leak():
    rng = np.random.default_rng(6)
    rows = items(rng, 200, 200)
    is_test, unread = rows["group"] == "test", rows["base"]

    def verdict(base, model):
        own = rows.assign(base=base, model=model + rng.normal(0, 0.05, 400))
        own["gain"] = own["base"] - own["model"]
        part = leak_part("b", [own])
        assert part.found
        return of_unknown_data(part, own).verdict

    assert verdict(unread - 0.8 * ~is_test, unread - 0.2 * ~is_test) == "cannot tell"
    assert verdict(unread, unread - 0.6 * is_test) == "found"
    assert verdict(unread - 0.4 * ~is_test, unread - 0.8 * is_test) == "found"


@pytest.mark.parametrize("accuracy", ["acc", "exact_match,strict-match"])
def test_a_gain_that_accuracy_contradicts_is_left_open(accuracy):
    up, down, level = Difference(2, 1, 3), Difference(-2, -3, -1), Difference(0, -1, 1)
    pairs = [(up, up), (up, level), (up, down), (down, up), (down, level)]
    others = {"acc_reworded": down}
    verdicts = [gain_part("b", others | {"logprob": a, accuracy: b}).verdict for a, b in pairs]
    assert verdicts == ["found", "found", "cannot tell", "cannot tell", "not found"]


@pytest.mark.parametrize("tests_of_the_first_kind", [170, 120])
def test_another_mix_of_the_same_kinds_hides_no_leak(tests_of_the_first_kind):
    rows = items(np.random.default_rng(5), 200, 200, leak=0.3)
    places = np.arange(400)
    # The reference has few of the first kind, or none.
    of_reference = (places >= 370) & (tests_of_the_first_kind == 170)
    rows["kind"] = np.where((places < tests_of_the_first_kind) | of_reference, "law", "art")
    rows["text"] += " of " + rows["kind"]
    assert leak_part("b", [rows]).found
    rows.loc[rows["group"] == "reference", "text"] += " therefore"
    assert leak_part("b", [rows]).verdict == "cannot tell"


def test_more_runs_on_the_same_items_do_not_narrow_the_interval():
    rows = items(np.random.default_rng(4))
    assert leak_part("b", [rows] * 4, True) == leak_part("b", [rows], True)


def test_typicality_counts_texts_and_not_occurrences():
    assert typicality(["aaaaaaa", "aaaaab", "x"]) == pytest.approx([np.log(2), np.log(2) / 2, 0])
