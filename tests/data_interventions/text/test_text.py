import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_interventions.text.minhash import near_duplicates, sketch
from data_interventions.text.statistics import exposures, zipf_slope
from data_interventions.text.words import split_words


def duplicates(*texts, threshold=0.8):
    return near_duplicates(sketch(texts, 5), threshold).tolist()


@given(st.lists(st.text("aAbé1 ,\n字", max_size=12), max_size=5))
def test_equal_word_pairs_and_only_those_have_equal_hashes(texts):
    split = [re.findall("[abé1]+|字", text.lower()) for text in texts]
    pairs = [pair for words in split for pair in pairwise(words)]
    words = split_words(texts)
    hashes = words.ngrams(2)[1].tolist()
    assert np.diff(words.bounds).tolist() == [len(one) for one in split]
    assert len(set(zip(pairs, hashes, strict=True))) == len(set(pairs)) == len(set(hashes))


def test_planted_duplicates_are_found_and_distant_texts_are_not(make_texts):
    def jaccard(one, other):
        a, b = (
            {tuple(w[i : i + 5]) for i in range(len(w) - 4)} for w in (one.split(), other.split())
        )
        return len(a & b) / len(a | b)

    texts, edited = make_texts(200, words=(200, 300)), []
    for number, text in enumerate(texts):
        words = text.split()
        words[50 :: 200 if number % 2 else 16] = ["edit"] * len(
            words[50 :: 200 if number % 2 else 16]
        )
        edited.append(" ".join(words))
    similarities = np.array(list(map(jaccard, texts, edited)))
    assert ((similarities > 0.9) | (similarities < 0.65)).all()
    assert duplicates(*texts, *edited) == [False] * 200 + (similarities > 0.8).tolist()
    assert sum(duplicates(*texts, *edited, threshold=0.4)) == 200


def test_texts_that_differ_only_in_their_numbers_are_not_merged(make_texts):
    (long,) = make_texts(1, words=(300, 301))
    texts = [f"{start} The invoice is for {n} crates." for start in ("", long) for n in range(20)]
    assert not any(duplicates(*texts))
    assert duplicates(*texts, *texts) == [False] * 40 + [True] * 40


def test_texts_shorter_than_a_shingle_are_not_merged():
    texts = ["Yes", "No", "yes please", "?", "!!", "2+2", "2-2", "😀", "😢"]
    assert duplicates(*texts, " YES ", "?") == [False] * len(texts) + [True] * 2


@pytest.mark.parametrize("first", [0x4E00, 0x3041, 0x0E01], ids=["Chinese", "Japanese", "Thai"])
def test_languages_without_spaces_are_compared_by_character(first):
    codes = first + np.random.default_rng(0).integers(40, size=(2, 300))
    text, other = ("".join(map(chr, row)) for row in codes)
    assert duplicates(text, other, text[:150] + other[0] + text[151:]) == [False, False, True]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), min_size=1))
def test_exposures_are_those_counted_one_by_one(spans):
    depths = Counter(n for start, length in spans for n in range(start, start + length))
    assert exposures(*np.array(spans).T).tolist() == np.bincount(list(depths.values())).tolist()


def test_the_slope_of_a_power_law_is_its_exponent():
    assert zipf_slope(1e9 * np.arange(1, 500) ** -1.3) == pytest.approx(-1.3)
