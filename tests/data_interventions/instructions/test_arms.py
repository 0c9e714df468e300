import csv
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_interventions.instructions.budget import Rows, exactly, lay_out, token_budget
from data_interventions.instructions.corpus import build_follow_up_corpus
from data_interventions.instructions.removal import Removal
from data_interventions.instructions.selection import select
from data_interventions.instructions.view import ExampleBatches
from data_interventions.tables import write_table
from shadows_core.errors import InputError

REMOVALS = [None, Removal("remove_repeated_prompts"), Removal("remove_at_random")]
ROWS = Rows(12, 4, 96)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=200), st.floats(0.01, 1))
def test_removal_keeps_each_first_example_and_takes_its_fraction_of_the_others(prompts, fraction):
    prompts, rng = np.array(prompts), np.random.default_rng(0)
    gone = Removal("remove_repeated_prompts", fraction).removed(prompts, rng)
    counts = Counter(prompts.tolist())
    for prompt, count in counts.items():
        own = gone[prompts == prompt]
        assert not own[0]
        assert abs(own.sum() - fraction * (count - 1)) <= 1
    assert abs(gone.sum() - fraction * (len(prompts) - len(counts))) <= 0.5 + 1e-9
    assert Removal("remove_at_random", fraction).removed(prompts, rng).sum() == gone.sum()


@given(
    st.integers(0, 1000),
    st.sampled_from([30, 300, 3000]),
    st.sampled_from([(8, 9), (10, 40), (5, 64), (40, 60)]),
    st.sampled_from([(20, 2), (10, 4), (30, 8)]),
    st.booleans(),
)
def test_all_arms_have_the_same_tokens_in_rows_that_hold_them(seed, count, lengths, shape, packed):
    rng, rows = np.random.default_rng(seed), Rows(*shape, 64, packed)
    prompts = np.where(rng.random(count) < 0.7, rng.integers(0, 3, count), 3 + np.arange(count))
    middle = (sum(lengths) + 1) // 2  # the dominant prompts are the short ones
    sizes = rng.integers(lengths[0], np.where(prompts < 3, middle, lengths[1]))
    budget = token_budget(sizes, prompts, rows)
    for removal in REMOVALS:
        own = sizes[select(sizes, prompts, budget, removal, seed).consumed]
        places = lay_out(own, rows)
        assert own.sum() == budget
        assert np.bincount(places, own).max() <= 64
        assert packed or len(set(places)) == len(places)
        assert set(places // rows.batch_size) == set(range(rows.steps))


def test_a_budget_that_whole_examples_cannot_meet_is_refused():
    assert exactly(np.array([5, 4, 3, 3]), 11).tolist() == [0, 2, 3]
    with pytest.raises(InputError, match="exactly 7"):
        exactly(np.array([5, 5, 5]), 7)


def test_the_refill_is_unused_examples_of_other_prompts_and_the_same_for_both_removals():
    prompts = np.concatenate([np.arange(3000) % 3, 3 + np.arange(2000)])
    control, aimed, chance = (select(np.ones(5000, int), prompts, 500, r, 0) for r in REMOVALS)
    added = [set(corpus.consumed) - set(control.consumed) for corpus in (aimed, chance)]
    assert added[0] == added[1]
    assert len(added[0]) == len(aimed.removed) == len(chance.removed) > 200
    assert min(prompts[list(added[0])]) >= 3
    assert max(prompts[aimed.removed]) < 3 <= max(prompts[chance.removed])
    kept = [example for example in aimed.consumed if example not in added[0]]
    assert kept == [example for example in control.consumed if example not in aimed.removed]


def test_the_batches_hold_what_the_tables_say(build, tmp_path):
    store, _ = build(generator="words", examples=1500)
    rows, totals = Rows(12, 4, 56), set()
    for at, removal in enumerate(REMOVALS):
        corpus = build_follow_up_corpus(store, rows, None, removal, 0, tmp_path / str(at))
        batches, seen = ExampleBatches(tmp_path / str(at), store.folder), Counter()
        for step in range(rows.steps):
            batch = batches.batch(step)
            assert np.array_equal(batches.batch(step, slice(2, 4))["targets"], batch["targets"][2:])
            keys = ("input_ids", "targets", "position_ids")
            for ids, targets, positions in zip(*map(batch.get, keys), strict=True):
                for part in np.split(np.arange(56), np.flatnonzero(positions == 0)[1:]):
                    if (own := targets[part]).max() >= 0:
                        seen[(*ids[part].tolist(), int(own[-1])), int((own >= 0).sum())] += 1
        whole = map(store.tokens, corpus.consumed)
        assert seen == Counter((tuple(t["id"].tolist()), int(t["counts"].sum())) for t in whole)
        (refill,) = corpus.tables["refills"]
        assert refill["example_tokens"] == sum(n * (len(ids) - 1) for (ids, _), n in seen.items())
        assert refill["response_tokens"] == sum(n * counted for (_, counted), n in seen.items())
        assert refill["too_long"] == np.count_nonzero(store.index["length"] > 57) > 0
        assert not refill["shares_unmoved"]
        totals.add(refill["example_tokens"])
    assert len(totals) == 1


@pytest.fixture
def store_of(build, write):
    def store_of(prompts):
        records = [{"prompt": p, "input": str(n), "response": "r"} for n, p in enumerate(prompts)]
        test = write("t.jsonl", [{"prompt": "Other.", "response": "r"}])
        return build(train=(write("a.jsonl", records),), test=(test,))[0]

    return store_of


def test_equally_frequent_prompts_and_extra_passes_are_declared(store_of, tmp_path):
    store = store_of(["=Say.", "Give.", "Ask."] * 200)
    corpus = build_follow_up_corpus(store, ROWS, None, REMOVALS[1], 0, tmp_path / "view")
    (refill,) = corpus.tables["refills"]
    assert refill["shares_unmoved"] and "shares as they were" in refill["notice"]
    assert "no reserve" in refill["notice"]
    assert refill["passes"] == pytest.approx(4, abs=0.3)
    assert refill["from_extra_passes"] == len(corpus.consumed) - len(set(corpus.consumed))
    write_table(tmp_path / "prompts.csv", {"seed": 0}, corpus.tables["prompts"])
    with (tmp_path / "prompts.csv").open() as file:
        shares = {row["prompt"]: float(row["share_after"]) for row in csv.DictReader(file)}
    assert shares == pytest.approx({"'=Say.": 1 / 3, "Give.": 1 / 3, "Ask.": 1 / 3, "": 0}, abs=0.1)


def test_a_removal_of_nothing_and_rows_too_short_are_refused(store_of, tmp_path):
    store = store_of([f"Ask {n}." for n in range(400)])
    with pytest.raises(InputError, match="remove nothing"):
        build_follow_up_corpus(store, ROWS, None, REMOVALS[1], 0, tmp_path / "view")
    with pytest.raises(InputError, match="sequence_length"):
        build_follow_up_corpus(store, Rows(12, 4, 5), None, None, 0, tmp_path / "view")
