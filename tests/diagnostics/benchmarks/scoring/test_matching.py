import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnostics.benchmarks.scoring.matching import (
    Extractor,
    guessing_chances,
    normalise,
    pass_at_k,
    word_f1,
)


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.data())
def test_pass_at_k_is_the_share_of_subsets_with_a_right_sample(samples, data):
    k = data.draw(st.integers(1, len(samples)))
    passed = [any(subset) for subset in itertools.combinations(samples, k)]
    assert pass_at_k(len(samples), sum(samples), k) == pytest.approx(sum(passed) / len(passed))


@pytest.mark.parametrize(
    ("a", "b"), [(' "Paris". ', "paris"), ("$1,200.00", "1200"), (".50", "0.5")]
)
def test_spellings_of_one_answer_match(a, b):
    assert normalise(a) == normalise(b)


@pytest.mark.parametrize(
    ("a", "b"), [("3.5", "35"), ("C++", "C"), ("-4", "4"), ("100", "1"), ("A", "")]
)
def test_different_answers_do_not(a, b):
    assert normalise(a) != normalise(b)


@pytest.mark.parametrize(
    ("accepted", "pattern", "text", "answer"),
    [
        ("7", None, "3 + 4 = 7.", "7"),
        ("7", None, "so 10-3", "3"),
        ("7", None, "It is -1,250.5 in all", "-1,250.5"),
        ("7", None, "2 and 5\n#### 7\nThen 9", "7"),
        ("7", None, "no idea", ""),
        ("Paris", None, "\n Paris\nIt is large.", "Paris"),
        ("B", r"answer is \(?(\w)", "The answer is (B).", "B"),
    ],
)
def test_the_answer_is_found_in_what_was_generated(accepted, pattern, text, answer):
    assert Extractor.suiting([accepted], pattern)(text) == answer


def test_f1_is_the_harmonic_mean_of_precision_and_recall():
    assert word_f1("red red barn door", "Red barn.") == pytest.approx(2 / (4 / 2 + 2 / 2))
    assert word_f1("", "barn") == 0


def test_chance_is_how_often_another_items_answer_fits():
    assert guessing_chances([["yes"], ["yes"], ["no"], ["yes"], ["so", "no"]]) == [
        0.5,
        0.5,
        0,
        0.5,
        0.25,
    ]
