from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

from data_interventions.corpus.export import export_corpus


def test_the_measures_are_those_of_the_batches(bench, control):
    arm = bench.build({"op": "repeat", "times": 4}, window=(0.25, 0.75))
    tokens = arm.batches()[5:15, 0].ravel().tolist()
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
    assert {name: arm.summary[name] for name in expected} == pytest.approx(expected)
    parts = [row["part"] for row in arm.table("windows")]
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


def test_exported_sequences_are_the_batches(control, tmp_path):
    export_corpus(control.corpus, tmp_path / "a.parquet", token_ids=True)
    exported = pq.read_table(tmp_path / "a.parquet")["input_ids"].to_pylist()
    assert exported == control.batches()[:, 0].reshape(-1, 64).tolist()


def test_exported_documents_are_the_source_s(bench, control, tmp_path):
    export_corpus(control.corpus, tmp_path / "a.parquet")
    rows = pq.read_table(tmp_path / "a.parquet").to_pylist()
    assert rows == control.documents()
    known = {(row["text"], row["domain"]) for row in bench.rows}
    assert {(row["text"], row["domain"]) for row in rows[:-1]} <= known  # the last one is cut
