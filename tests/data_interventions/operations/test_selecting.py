"""Operations that choose among the pool's documents."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_interventions.corpus.interleave import equal_quotas
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.view import Shape
from data_interventions.operations import parse_operation
from shadows_core.errors import InputError


def shares(rows, key=lambda row: row["domain"]):
    tokens = Counter()
    for row in rows:
        tokens[key(row)] += row["tokens"]
    return {name: count / tokens.total() for name, count in tokens.items()}


def test_balance_uses_all_of_a_small_domain_and_keeps_the_mix_steady(bench, control):
    small = np.count_nonzero(bench.pool.column("domains") == 2)
    assert sum(row["domain"] == "code" for row in control.documents()) >= small - 1
    whole = shares(control.documents())
    assert whole["news"] == pytest.approx(whole["law"], abs=0.02)
    assert shares(control.documents(10, 20)) == pytest.approx(whole, abs=0.04)


@given(st.lists(st.integers(0, 100), min_size=1, max_size=8), st.integers(1, 500))
def test_quotas_are_equal_but_for_domains_that_are_used_up(sizes, total):
    quotas = equal_quotas(np.array(sizes, float), total)
    assert quotas.sum() == pytest.approx(min(total, sum(sizes)))
    assert quotas == pytest.approx(np.minimum(sizes, quotas.max()))


@pytest.mark.parametrize(
    "model", [None, pytest.param("sentence-transformers/all-MiniLM-L6-v2", marks=pytest.mark.long)]
)
def test_without_labels_clusters_are_balanced(make_bench, make_texts, model):
    bench = make_bench(make_texts(270, "news") + make_texts(30, "law"))
    built = bench.build(
        {"op": "balance", "clusters": 2, "model": model}, controls=(), shape=Shape(10, 4, 64)
    )
    is_law = shares(built.documents(), lambda row: row["text"][:1] in "klmn")
    assert is_law[True] == pytest.approx(0.5, abs=0.05)
    assert len(built.table("clusters", part="window")) == 2
    with pytest.raises(InputError, match="only one domain"):
        bench.build({"op": "balance", "by": "domain"}, controls=())


@pytest.mark.parametrize("times", [4, 10, 64])
def test_repeat_shows_a_subset_exactly_so_often(bench, times):
    arm = bench.build({"op": "repeat", "times": times}, window=(0, 0.5))
    assert set(Counter(arm.texts(0, 10)).values()) == {times}
    assert (arm.summary["max_exposures"], arm.summary["unique_tokens"]) == (times, 2560 / times)
    (row,) = arm.table("exposures", part="window")
    assert (row["exposures"], row["unique_tokens"]) == (str(times), str(2560 // times))


def test_skewed_exposures_follow_the_rank_and_average_to_times(bench):
    arm = bench.build({"op": "repeat", "times": 5, "skew": 1})
    counts = [count - 1 for _, count in Counter(arm.texts()).most_common()]
    assert arm.summary["unique_tokens"] == pytest.approx(5120 / 5, rel=0.05)
    assert counts[0] / counts[3] == pytest.approx(4, rel=0.25)


def test_a_share_of_repeats_stands_among_text_seen_once(bench):
    arm = bench.build({"op": "repeat", "times": 8, "share": 0.25})
    rows = arm.table("exposures", part="window")
    assert {row["exposures"]: row["unique_tokens"] for row in rows} == {"1": "3840", "8": "160"}


def test_one_domain_is_repeated_within_its_share(bench, control):
    arm = bench.build({"op": "repeat", "times": 4, "domains": ["Law"]})
    assert shares(arm.documents()) == shares(control.documents())
    counts = Counter((row["domain"] == "law", row["text"]) for row in arm.documents())
    assert {count for (is_law, _), count in counts.items() if not is_law} == {1}
    assert arm.summary["max_exposures"] == 4
    with pytest.raises(InputError, match='Did you mean "law"'):
        bench.build({"op": "repeat", "times": 4, "domains": ["laws"]})


def test_a_filter_works_before_or_after_repetition(bench):
    scores = {row["text"]: row["score"] for row in bench.rows}
    keep, repeat = (
        {"op": "filter", "field": "Score", "min": 5, "exclude": ["7"]},
        {"op": "repeat", "times": 4},
    )
    for data in (keep, repeat), (repeat, keep):
        arm = bench.build(*data)
        assert {scores[text] for text in arm.texts() if text in scores} == {5, 6, 8, 9}
        assert arm.summary["max_exposures"] == 4


def test_what_a_filter_dropped_is_counted(bench, control):
    arm = bench.build({"op": "filter", "field": "domain", "matches": "^(news|code)$"})
    (row,) = arm.table("operations", operation="filter", reason="domain fails the filter")
    assert int(row["documents"]) == np.count_nonzero(bench.pool.column("domains") == 1)
    assert int(row["documents_in_window"]) == sum(r["domain"] == "law" for r in control.documents())
    with pytest.raises(
        InputError, match=r'no document has a value for "scor"\. Did you mean "score'
    ):
        bench.build({"op": "filter", "field": "scor", "min": 1})
    with pytest.raises(InputError, match="need numbers"):
        bench.build({"op": "filter", "field": "site", "min": 1})


def test_random_removal_drops_its_fraction_and_refills(bench, control):
    arm, before = bench.build({"op": "random_removal", "fraction": 0.5}), control.texts()
    assert len(set(before) & set(arm.texts())) == pytest.approx(len(before) / 2, abs=1.5)


def test_select_frequent_takes_the_documents_of_highest_mean_frequency(bench):
    arm = bench.build({"op": "select_frequent"})
    frequencies = np.log1p(np.load(bench.pool.folder / "token_counts.npy"))
    tokens = np.concatenate([bench.pool.shard(shard)[0] for shard in bench.pool.shards])
    means = np.array(
        [frequencies[t[1:]].mean() for t in np.split(tokens, bench.pool.offsets[1:-1])]
    )
    chosen = arm.corpus.stream.documents
    assert means[chosen].min() >= np.sort(np.delete(means, chosen))[-3]
    assert arm.summary["unigram_entropy"] < arm.summary["control_unigram_entropy"]


def test_dedup_removes_exact_or_near_copies_or_a_fraction(make_bench, make_texts):
    texts = make_texts(80, words=(50, 60))
    bench, raw = make_bench(texts * 2 + [f"{text} end" for text in texts]), (Recipe("raw"),)
    for method, most in ("exact", 2), ("near", 1):
        arm = bench.build({"op": "dedup", "method": method}, controls=raw)
        assert arm.summary["max_exposures"] == 1
        assert max(Counter(text[:80] for text in arm.texts()).values()) == most
    part = bench.build({"op": "dedup", "fraction": 0.75}, controls=raw)
    copies = bench.pool.documents - bench.pool.manifest["different_documents"]
    assert part.table("operations", operation="dedup")[0]["documents"] == str(round(0.75 * copies))


def test_dedup_by_field_keeps_every_piece_of_one_record(make_bench, make_texts):
    pairs = np.reshape(make_texts(240, words=(20, 24)), (120, 2))
    rows = [{"text": "\n\n".join(p), "url": f"{'uU'[n % 2]}{n // 2}"} for n, p in enumerate(pairs)]
    bench = make_bench(rows, pool={"document_bytes": 150, "heldout_fraction": 1e-9})
    arm = bench.build({"op": "dedup", "field": "url"}, controls=(), shape=Shape(10, 4, 64))
    seen = np.isin(pairs, arm.texts()).reshape(60, 2, 2)
    assert seen.any(axis=2).sum(axis=1).max() == 1 and seen.all(axis=2).any()
    assert arm.table("operations", operation="dedup")[0]["documents"] == str(2 * 59)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"op": "repeet"}, r'data.0.op: there is no operation "repeet". Did you mean "repeat"'),
        ({"times": 4}, "names no operation"),
        ({"op": "repeat", "time": 4}, r'Unknown key "data.0.time". Did you mean "times"'),
        ({"op": "repeat", "times": "four"}, "data.0.times is 'four'"),
        ({"op": "repeat", "times": 0}, "from 1 to"),
        ({"op": "filter", "field": "score"}, "tests nothing"),
        ({"op": "dedup", "method": "field"}, "needs a field"),
        ({"op": "align", "benchmark": "facts", "share": 10}, "up to 1"),
        ({"op": "teacher_rewrite", "model": "m", "prompt": "Simplify."}, "should hold {text}"),
    ],
)
def test_bad_settings_are_refused(mapping, message):
    with pytest.raises(InputError, match=message):
        parse_operation(mapping, "data.0")
