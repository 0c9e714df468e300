"""The pairing of a condition with its control."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_interventions.corpus import open_corpus
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.view import Shape
from shadows_core.errors import InputError

BASELINE = Recipe("coverage", ({"op": "dedup"}, {"op": "balance"}))
CHANGING = [
    {"op": "repeat", "times": 3},
    {"op": "repeat", "times": 2, "skew": 1, "share": 0.5},
    {"op": "random_removal", "fraction": 0.3},
    {"op": "filter", "field": "score", "min": 3},
    {"op": "select_frequent"},
    {"op": "replace_rare_words"},
]
WINDOWS = st.sampled_from([(0, 0.5), (0.5, 1), (0.25, 0.6), (0, 1)])


def originals(built, first, end):
    """The main pool's documents behind a range of steps."""
    corpus = built.corpus
    spans = corpus.stream.between(first * corpus.shape.step_tokens, end * corpus.shape.step_tokens)
    return {
        number
        for pool, _, local in corpus.shelf.split(spans.documents)
        for number in (local if pool is corpus.shelf.pools[0] else pool.column("records")[local])
    }


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(CHANGING), min_size=1, max_size=3, unique_by=lambda d: d["op"]),
    WINDOWS,
)
def test_any_chain_changes_its_window_only_and_takes_no_text_from_outside(
    bench, control, data, window
):
    arm = bench.build(*data, window=window)
    first, end = arm.proof["window_steps"]
    is_same = (arm.batches() == control.batches()).all(axis=(1, 2, 3))
    assert is_same[:first].all() and is_same[end:].all() and not is_same[first:end].all()
    outside = originals(control, 0, first) | originals(control, end, 20)
    assert not originals(arm, first, end) & outside
    assert arm.summary["tokens"] == 20 * 4 * 64


@settings(max_examples=12)
@given(WINDOWS, WINDOWS)
def test_a_control_that_has_a_window_of_its_own_is_paired_too(bench, outer, inner):
    parent = Recipe("parent", ({"op": "filter", "field": "score", "min": 3},), outer)
    control = bench.build(controls=(BASELINE, parent))
    arm = bench.build(CHANGING[2], window=inner, controls=(BASELINE, parent))
    first, end = arm.proof["window_steps"]
    assert (np.delete(arm.batches() == control.batches(), slice(first, end), axis=0)).all()
    assert arm.summary["max_exposures"] == 1


def test_the_baseline_repeats_nothing_and_its_order_follows_the_seed(bench, control):
    assert max(Counter(control.texts()).values()) == control.summary["max_exposures"] == 1
    assert control.summary["unique_tokens"] == control.summary["tokens"]
    assert np.array_equal(bench.build().batches(), control.batches())
    assert bench.build(seed=1).texts()[:5] != control.texts()[:5]


def test_an_operation_that_changes_nothing_leaves_the_control_s_batches(bench, control):
    arm = bench.build({"op": "filter", "field": "score", "min": 0}, window=(0.25, 0.6))
    assert np.array_equal(arm.batches(), control.batches())


def test_targets_are_the_next_tokens_and_rows_are_slices_of_the_global_batch(control):
    inputs, targets = np.moveaxis(control.batches(), 1, 0)
    assert np.array_equal(inputs.ravel()[1:], targets.ravel()[:-1])
    for rows in (slice(0, 1), slice(1, 3), slice(2, None), slice(1, None, 2), slice(2, 2)):
        batch = control.corpus.batch(7, rows)
        assert np.array_equal(batch["input_ids"], inputs[7, rows])
        assert np.array_equal(batch["targets"], targets[7, rows])
    with pytest.raises(InputError, match="no step 20"):
        control.corpus.batch(20)


def test_too_little_text_is_refused_with_both_numbers(bench):
    shape = Shape(1000, 4, 64)
    with pytest.raises(InputError, match=rf"needs 256,000 tokens, and only {bench.pool.tokens:,}"):
        bench.build(shape=shape)
    with pytest.raises(
        InputError, match=r"its window needs 2,560 tokens, and only \d+ .*filter drop"
    ):
        bench.build({"op": "filter", "field": "domain", "include": ["code"]}, window=(0, 0.5))
    declared = bench.build({"op": "repeat", "times": 10}, controls=(), shape=shape)
    assert declared.summary["max_exposures"] == 10


def test_a_baseline_that_rewrites_finds_a_reserve_for_its_arms(bench):
    root = Recipe("root", ({"op": "replace_rare_words", "keep": 0.5},))
    words = {word for text in bench.build(controls=(root,)).texts()[:-1] for word in text.split()}
    arm = bench.build(CHANGING[2], window=(0, 0.5), controls=(root,))
    refill = {word.strip(".") for text in arm.texts(0, 9) for word in text.split()}
    assert refill <= {word.strip(".") for word in words}


def test_a_view_is_an_index_and_refuses_another_pool(control, make_bench, make_texts):
    view = control.folder / "view"
    assert sum(path.stat().st_size for path in view.iterdir()) < 128 * 3 + 400 + 20 * 120
    with pytest.raises(InputError, match="made for another pool"):
        open_corpus(view, make_bench(make_texts(20)).pool.folder)
