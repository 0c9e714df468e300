"""A run reads each source `weight * target / size` times, counted token by token."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_interventions.config import Source
from data_interventions.corpus.context import Setting
from data_interventions.corpus.plan import Layer
from data_interventions.corpus.recipe import Recipe, Trunk
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.shuffle import in_training_order
from data_interventions.corpus.target import Target
from data_interventions.corpus.trunk import Position, layers_of, position_after
from data_interventions.corpus.view import Shape
from shadows_core.errors import InputError

BASELINE = Recipe("coverage", ({"op": "dedup"}, {"op": "balance"}))
SHAPE = Shape(steps=20, batch_size=4, sequence_length=64)
REAL = 1e12


def target(tokens=REAL, shape=SHAPE, seed=0, **sizes):
    return Target(tokens, sizes, shape.tokens, seed)


def read(bench, goal, *data, window=(0, 1), first=BASELINE, shape=SHAPE, seed=0, trunks=()):
    """Each token that a run reads, as its source, its domain, its document and its place there."""
    setting = Setting(registry := PoolRegistry(bench.pool, bench.execution), target=goal)
    layers = layers_of([first, Recipe("mine", data, window)], setting) if first else [Layer(())]
    position = position_after(trunks, shape, seed, setting, Position())
    stream = in_training_order(position.plan(layers, shape, seed, setting).stream, shape, seed)
    names = [registry.domain_names[number] for number in registry.domains(stream.documents)]
    spans = zip(names, stream.documents.tolist(), stream.skips, stream.lengths, strict=True)
    return [(*name, d, int(at)) for name, d, skip, n in spans for at in range(skip, skip + n)]


def times(tokens, name=None):
    """How often each different token of a source or domain is read."""
    return np.array(list(Counter(t for t in tokens if name is None or name in t[:2]).values()))


def assert_epochs(tokens, epochs, name=None, rel=0.01):
    counts = times(tokens, name)
    assert counts.mean() == pytest.approx(max(epochs, 1), rel=rel)
    assert counts.max() - counts.min() <= 1


@pytest.fixture
def good(bench, make_texts, write_jsonl):
    write_jsonl(bench.root / "good.jsonl", make_texts(120, "code", seed=5))
    return {"op": "mix", "source": {"paths": ["good.jsonl"]}, "name": "good"}


@settings(max_examples=15, deadline=None)
@given(st.floats(0.3, 6), st.integers(0, 5), st.booleans())
def test_a_baseline_repeats_its_source_as_the_real_run_would(bench, epochs, seed, shuffles):
    shape = replace(SHAPE, shuffle_rows=shuffles)
    goal = target(seed=seed, source=REAL / epochs)
    assert_epochs(read(bench, goal, shape=shape, seed=seed), epochs)


def test_a_source_is_as_large_as_the_pool_unless_stated(bench):
    assert_epochs(read(bench, target(3 * bench.pool.tokens)), 3)


@settings(max_examples=15, deadline=None)
@given(st.floats(0.1, 0.9), st.floats(1, 10))
def test_reweight_repeats_each_domain_by_its_weight_and_size(bench, weight, factor):
    goal = target(law=REAL / factor, news=4 * REAL)
    tokens = read(bench, goal, {"op": "reweight", "weights": {"law": weight, "news": 1 - weight}})
    assert times(tokens, "law").sum() == pytest.approx(weight * SHAPE.tokens, abs=1)
    assert_epochs(tokens, weight * factor, "law")
    assert_epochs(tokens, 1, "news")


def test_sources_keep_their_weights_and_only_the_small_one_is_repeated(
    make_bench, make_texts, write_jsonl, tmp_path
):
    write_jsonl(tmp_path / "good.jsonl", make_texts(100, "law"))
    rows = [{"text": text, "score": n} for n, text in enumerate(make_texts(400))]
    two = make_bench(rows, weight=3.0, mix={"good": Source(paths=("good.jsonl",))})
    goal = target(good=REAL / 12, source=50 * REAL)
    top = {"op": "filter", "field": "score", "top": 0.5, "missing": "keep"}
    for data in ((), (top,)):
        tokens = read(two, goal, *data)
        assert times(tokens, "good").sum() == SHAPE.tokens / 4
        assert_epochs(tokens, 3, "good")
        assert_epochs(tokens, 1, "source")


def test_what_a_filter_keeps_is_repeated_the_more(bench):
    goal = target(source=REAL / 2)
    whole = set(read(bench, goal))
    kept = read(bench, goal, {"op": "filter", "field": "score", "min": 7})
    is_top = [n % 10 >= 7 for size in (400, 200, 20) for n in range(size)]
    assert set(kept) < whole
    assert_epochs(kept, 2 / np.mean(is_top), rel=0.4)  # some 45 documents were drawn
    assert len(times(kept)) == sum(token[2] in {t[2] for t in set(kept)} for token in whole)


@pytest.mark.parametrize("then", [(), ({"op": "dedup"},)])
def test_the_doses_of_a_mix_are_epochs_of_one_subset(bench, good, then):
    goal, subsets = target(source=20 * REAL), []
    for share in (0.125, 0.25, 0.75):
        tokens = read(bench, goal, good | {"share": share, "size": REAL / 8}, *then)
        assert_epochs(tokens, 8 * share, "good")
        assert_epochs(tokens, 1, "source")
        subsets.append({token for token in tokens if "good" in token})
    assert subsets[0] == subsets[1] == subsets[2]


def test_weights_after_a_mix_repeat_whole_subsets(bench, good):
    first = Recipe("coverage", (good | {"share": 0.05, "size": REAL / 8},))
    weigh = {"op": "reweight", "by": "source", "weights": {"good": 1, "source": 1}}
    tokens = read(bench, target(source=REAL / 4), weigh, first=first)
    assert_epochs(tokens, 4, "good")
    assert_epochs(tokens, 2, "source")


def test_each_length_of_run_has_its_own_ratio_and_each_seed_its_own_subset(bench):
    long, subsets = replace(SHAPE, steps=60), []
    for shape, seed in ((SHAPE, 0), (long, 0), (SHAPE, 1)):
        goal = target(shape=shape, seed=seed, source=REAL / 2)
        assert_epochs(tokens := read(bench, goal, shape=shape, seed=seed), 2)
        subsets.append({token[2] for token in tokens if token[1] != "code"})
    assert subsets[0] < subsets[1]
    assert len(subsets[0] & subsets[2]) < len(subsets[0]) / 2


@pytest.mark.parametrize("shuffles", [False, True])
@pytest.mark.parametrize("epochs", [0.5, 3])
@pytest.mark.parametrize(
    "operation",
    [
        {"op": "filter", "field": "score", "min": 5},
        {"op": "reweight", "weights": {"law": 1}},
        {"op": "random_removal", "fraction": 0.5},
        {"op": "placebo"},
        {"op": "repeat", "times": 4},
    ],
    ids=lambda operation: operation["op"],
)
def test_a_window_changes_nothing_outside_and_reads_no_text_beyond_the_subset(
    bench, operation, epochs, shuffles
):
    goal, shape = target(source=REAL / epochs), replace(SHAPE, shuffle_rows=shuffles)
    theirs = read(bench, goal, shape=shape)
    ours = read(bench, goal, operation, window=(0.5, 0.8), shape=shape)
    start, end = (step * shape.step_tokens for step in (10, 16))
    assert ours[:start] + ours[end:] == theirs[:start] + theirs[end:]
    assert ours != theirs
    assert len(set(ours)) <= shape.tokens / epochs + 80  # a window restores a cut document
    if operation["op"] == "placebo" and epochs < 1:
        assert times(ours).max() == 1


@pytest.mark.parametrize("window", [(0, 1), (0.5, 1)])
def test_an_operation_that_drops_nothing_leaves_the_control(bench, window):
    goal = target(source=REAL / 3)
    nothing = {"op": "filter", "field": "score", "min": 0}
    assert read(bench, goal, nothing, window=window) == read(bench, goal)


def test_a_window_reads_what_is_left_of_a_subset_before_it_repeats(bench, good):
    goal = target(law=REAL / 2, news=4 * REAL)
    late = read(bench, goal, {"op": "reweight", "weights": {"law": 1}}, window=(0.3, 1))
    assert len(times(late, "law")) == pytest.approx(SHAPE.tokens / 2, rel=0.03)

    first = Recipe("coverage", (good | {"share": 0.25, "size": REAL / 8},))
    more = good | {"share": 0.5, "size": REAL / 8}
    tokens = read(bench, target(source=3 * REAL), more, window=(0.5, 1), first=first)
    assert len(times(tokens, "good")) == SHAPE.tokens / 8
    assert_epochs(tokens, 1, "source", rel=0.02)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_branch_goes_on_repeating_its_trunks_subset_in_new_batches(bench, seed):
    goal, trunk = target(source=REAL / 2), Trunk((BASELINE,), SHAPE, 0, 20)
    shape = replace(SHAPE, first_step=20).after(SHAPE)
    before = read(bench, goal)
    after = read(bench, goal, first=None, shape=shape, seed=seed, trunks=[trunk])
    assert_epochs(before + after, 4)
    batches = [{tuple(run[n : n + 256]) for n in range(0, 5120, 256)} for run in (before, after)]
    assert not batches[0] & batches[1]


def test_sampled_mixtures_are_the_same_for_all_seeds_and_keep_to_a_stated_limit(bench):
    sizes = {"news": REAL, "law": REAL / 8, "code": REAL / 10}
    most = 0
    for number in range(4):
        sample = {"op": "sample_mixture", "number": number, "concentration": 8}
        runs = [read(bench, target(seed=s, **sizes), sample, seed=s) for s in (0, 1)]
        law = [times(tokens, "law").sum() for tokens in runs]
        assert law[0] == law[1]
        assert_epochs(runs[0], 8 * law[0] / SHAPE.tokens, "law")
        most = max(most, times(runs[0]).max())
        assert times(read(bench, target(**sizes), sample | {"max_passes": 2})).max() <= 2
    assert most > 2


def test_the_proof_has_the_epochs_and_takes_the_repeats_as_meant(bench, good):
    goal = target(source=REAL / 2)
    built = bench.build(good | {"share": 0.75, "size": REAL / 12}, target=goal)
    rows = {row["source"]: row for row in built.table("epochs", by="source")}
    assert {name: float(row["epochs"]) for name, row in rows.items()} == pytest.approx(
        {"good": 9, "source": 0.5}
    )
    assert int(rows["good"]["unique_tokens"]) == round(SHAPE.tokens / 12)
    assert {row["domain"] for row in built.table("epochs", by="domain")} >= {"news", "law"}
    (repeats,) = built.table("confounds", property="repeats")
    assert (repeats["large"], repeats["message"]) == ("True", "")


LAW = {"op": "reweight", "weights": {"law": 1}}


@pytest.mark.parametrize(
    ("goal", "data", "message"),
    [
        (target(), (), r'documents of the source "source".*target\.sizes'),
        (target(news=REAL, law=REAL / 100), (LAW,), 'documents of the domain "law"'),
        (target(lwa=REAL), (), 'no source or domain "lwa".*law'),
        (target(source=REAL, law=2 * REAL), (), "leave no room"),
        (target(source=REAL), (LAW | {"max_passes": 2},), "max_passes is 2"),
        (target(source=1e3 * REAL), (LAW | {"weights": {"code": 1}},), "the pool's sample"),
    ],
)
def test_what_would_mislead_is_refused(bench, goal, data, message):
    with pytest.raises(InputError, match=message):
        read(bench, goal, *data)


def test_the_remedies_for_too_small_a_subset_work(bench):
    with pytest.raises(InputError) as refusal:
        read(bench, target(1e7))
    words = str(refusal.value).replace(",", "").split()
    lower, factor = float(words[words.index("or", -8) - 1]), int(words[-4])
    assert_epochs(read(bench, target(lower)), lower / bench.pool.tokens)
    shape = replace(SHAPE, steps=factor * SHAPE.steps)
    assert_epochs(read(bench, target(1e7, shape), shape=shape), 1e7 / bench.pool.tokens)
