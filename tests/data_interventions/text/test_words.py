import re
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_interventions.text.words import split_words


@given(st.lists(st.text("aAbé1 ,\n字", max_size=12), max_size=5))
def test_equal_word_pairs_and_only_those_have_equal_hashes(texts):
    split = [re.findall("[abé1]+|字", text.lower()) for text in texts]
    pairs = [pair for words in split for pair in pairwise(words)]
    words = split_words(texts)
    hashes = words.ngrams(2)[1].tolist()
    assert np.diff(words.bounds).tolist() == [len(one) for one in split]
    assert len(set(zip(pairs, hashes, strict=True))) == len(set(pairs)) == len(set(hashes))
