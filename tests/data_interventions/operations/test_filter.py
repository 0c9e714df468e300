import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_interventions.corpus.view import Shape
from data_interventions.operations.filter import lowest
from shadows_core.errors import InputError


def test_a_filter_works_before_or_after_repetition(bench):
    scores = {row["text"]: row["score"] for row in bench.rows}
    keep, repeat = (
        {"op": "filter", "field": "Score", "min": 5, "exclude": ["7"]},
        {"op": "repeat", "times": 4},
    )
    for data in (keep, repeat), (repeat, keep):
        built = bench.build(*data)
        assert {scores[text] for text in built.texts() if text in scores} == {5, 6, 8, 9}
        assert built.summary["max_exposures"] == 4


def test_what_a_filter_dropped_is_counted(bench, control):
    built = bench.build({"op": "filter", "field": "domain", "matches": "^(news|code)$"})
    (row,) = built.table("operations", operation="filter", reason="domain fails the filter")
    assert int(row["documents"]) == np.count_nonzero(bench.pool.column("domains") == 1)
    assert int(row["documents_in_window"]) == sum(r["domain"] == "law" for r in control.documents())
    with pytest.raises(
        InputError, match=r'no document has a value for "scor"\. Did you mean "score'
    ):
        bench.build({"op": "filter", "field": "scor", "min": 1})
    with pytest.raises(InputError, match="need numbers"):
        bench.build({"op": "filter", "field": "site", "min": 1})


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=60),
    st.floats(0.01, 1),
)
def test_the_lowest_fraction_of_grouped_is_marked(pairs, fraction):
    numbers, groups = np.array(pairs).T
    marked = lowest(numbers, groups, fraction, np.random.default_rng(0))
    assert abs(marked.sum() - fraction * len(pairs)) <= 0.5 + 1e-9
    for group in set(groups):
        kept, gone = numbers[marked & (groups == group)], numbers[~marked & (groups == group)]
        assert abs(len(kept) - fraction * (len(kept) + len(gone))) < 1 + 1e-9
        assert kept.max(initial=-1) <= gone.min(initial=9)


@settings(max_examples=8)
@given(st.floats(0.25, 0.9), st.sampled_from(["top", "bottom"]), st.sampled_from([None, "domain"]))
def test_a_fraction_is_numpy_s_quantile_and_fills_the_run(bench, fraction, side, per):
    operation = {"op": "filter", "field": "_bytes", side: fraction, "per": per}
    built, sign = bench.build(operation, controls=()), 1 if side == "top" else -1
    assert built.summary["tokens"] == 5120 and built.summary["max_exposures"] == 1
    (row,) = built.table("operations", action="kept")
    assert abs(int(row["documents"]) - fraction * bench.pool.documents) <= 0.5 + 1e-9
    offered = bench.build(controls=(), shape=Shape(1, 1, bench.pool.tokens)).documents()
    for domain in ("news", "law"):
        sizes = [sign * len(r["text"]) for r in offered if r["domain"] == domain or not per]
        least = min(sign * len(r["text"]) for r in built.documents()[:-1] if r["domain"] == domain)
        assert least >= np.quantile(sizes, 1 - fraction, method="lower") - 1


def test_ties_favour_neither_the_window_nor_its_reserve(bench):
    built = bench.build({"op": "filter", "field": "score", "max": 4, "top": 0.7})
    scores = {row["text"]: row["score"] for row in bench.rows}
    kept = [scores[text] for text in built.texts()[:-1]]
    assert set(kept) == {1, 2, 3, 4} and kept.count(1) < 0.8 * np.mean(
        [kept.count(n) for n in (2, 3, 4)]
    )
    with pytest.raises(InputError, match=r'per: no document has a value for "sit"'):
        bench.build({"op": "filter", "field": "score", "top": 0.5, "per": "sit"})


def test_a_record_s_pieces_stay_or_go_together_across_shards(make_bench, make_texts):
    pieces = iter(make_texts(400, words=(30, 33)))
    records = [[next(pieces) for _ in range(1 + number % 7)] for number in range(98)]
    for record in records[::2]:
        record[-1] += " zebra"
    pool = {"document_bytes": 256, "shard_mb": 0.004}
    bench = make_bench(["\n\n".join(record) for record in records], pool=pool)
    owners = {piece: number for number, record in enumerate(records) for piece in record}

    def kept(**settings):
        operation = {"op": "filter", "unit": "record", **settings}
        dropped = bench.build(operation, controls=(), shape=Shape(1, 1, 1)).table(
            "operations", operation="filter", action="dropped"
        )
        size = bench.pool.tokens - sum(int(row["tokens"]) for row in dropped)
        return set(bench.build(operation, controls=(), shape=Shape(1, 1, size)).texts())

    every = kept(field="_words", min=0)
    assert len(bench.pool.shards) > 10 and every <= set(owners)
    assert kept(field="text", matches="zebra") == {t for t in every if owners[t] % 2 == 0}
    assert kept(field="_words", min=145) == {t for t in every if len(records[owners[t]]) >= 5}
    longest = {owners[text] for text in kept(field="_bytes", top=0.1)}
    assert len(longest) == 10 and {len(records[number]) for number in longest} == {7}
