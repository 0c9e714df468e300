from collections import Counter

import numpy as np

from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.view import Shape


def test_dedup_removes_exact_or_near_copies_or_a_fraction(make_bench, make_texts):
    texts = make_texts(80, words=(50, 60))
    bench, raw = make_bench(texts * 2 + [f"{text} end" for text in texts]), (Recipe("raw"),)
    for method, most in ("exact", 2), ("near", 1):
        built = bench.build({"op": "dedup", "method": method}, controls=raw)
        assert built.summary["max_exposures"] == 1
        assert max(Counter(text[:80] for text in built.texts()).values()) == most
    part = bench.build({"op": "dedup", "fraction": 0.75}, controls=raw)
    copies = bench.pool.documents - bench.pool.manifest["different_documents"]
    assert part.table("operations", operation="dedup")[0]["documents"] == str(round(0.75 * copies))


def test_dedup_by_field_keeps_every_piece_of_one_record(make_bench, make_texts):
    pairs = np.reshape(make_texts(240, words=(20, 24)), (120, 2))
    rows = [{"text": "\n\n".join(p), "url": f"{'uU'[n % 2]}{n // 2}"} for n, p in enumerate(pairs)]
    bench = make_bench(rows, pool={"document_bytes": 150, "heldout_fraction": 1e-9})
    built = bench.build({"op": "dedup", "field": "url"}, controls=(), shape=Shape(10, 4, 64))
    seen = np.isin(pairs, built.texts()).reshape(60, 2, 2)
    assert seen.any(axis=2).sum(axis=1).max() == 1 and seen.all(axis=2).any()
    assert built.table("operations", operation="dedup")[0]["documents"] == str(2 * 59)
