import numpy as np
import pytest

from data_interventions.text.minhash import near_duplicates, sketch


def duplicates(*texts, threshold=0.8):
    shards = np.array_split(sketch(texts, 5), 3)
    return near_duplicates(lambda: shards, np.arange(len(texts)), threshold).tolist()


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


def test_a_number_may_have_any_count_of_separators(make_texts):
    (long,) = make_texts(1, words=(300, 301))
    assert not any(duplicates(*(f"{long} It cost {n}" for n in ("950", "1,200", "3,000.50"))))
