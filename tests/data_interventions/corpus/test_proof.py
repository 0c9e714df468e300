import re
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from data_interventions.corpus.view import Shape


def test_the_measures_are_those_of_the_batches(bench, control):
    built = bench.build({"op": "repeat", "times": 4}, window=(0.25, 0.75))
    tokens = built.batches()[5:15, 0].ravel().tolist()
    counts = sorted(Counter(tokens).values(), reverse=True)
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    expected = {
        "window_tokens": len(tokens),
        "unigram_entropy": stats.entropy(counts),
        "vocabulary_coverage": len(counts) / bench.pool.vocab_size,
        "zipf_slope": stats.linregress(np.log(np.arange(len(counts)) + 1), np.log(counts)).slope,
        "distinct_3grams": len(set(trigrams)) / len(trigrams),
        "control_unigram_entropy": stats.entropy(np.bincount(control.batches()[5:15, 0].ravel())),
    }
    assert {name: built.summary[name] for name in expected} == pytest.approx(expected)
    parts = [row["part"] for row in built.table("windows")]
    assert parts == ["before", "window", "after", "control_window"]


def test_the_domain_mix_is_that_of_the_documents(control):
    expected = Counter()
    for row in control.documents():
        expected[row["domain"]] += row["tokens"]
    found = {row["domain"]: int(row["tokens"]) for row in control.table("domains", part="window")}
    assert found == expected


def test_copies_in_the_source_count_as_exposures(make_bench, make_texts):
    bench = make_bench(make_texts(60) * 3)
    assert bench.build(controls=()).summary["max_exposures"] == 3


def test_words_are_those_of_the_decoded_text(bench):
    built = bench.build({"op": "repeat", "times": 3})
    words = Counter(re.findall(r"\w+", " ".join(built.texts())))
    assert built.summary["distinct_words"] == len(words)
    assert built.summary["word_entropy"] == pytest.approx(stats.entropy(list(words.values())))


def test_words_are_counted_whatever_their_case_and_never_across_documents(make_bench):
    texts = [f"Alpha, beta{'!' * count} ALPHA gamma" for count in range(1, 30)]
    bench = make_bench(texts)
    built = bench.build(controls=(), shape=Shape(1, 1, bench.pool.tokens))
    assert built.summary["distinct_words"] == 3
    assert built.summary["word_entropy"] == pytest.approx(stats.entropy([2, 1, 1]))
