import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_interventions.instructions.budget import Rows, exactly, lay_out, token_budget
from data_interventions.instructions.corpus import select
from shadows_core.errors import InputError


def examples(seed, count, lengths):
    """Their sizes and prompts. The dominant prompts are the short ones."""
    rng, middle = np.random.default_rng(seed), (sum(lengths) + 1) // 2
    prompts = np.where(rng.random(count) < 0.7, rng.integers(0, 3, count), 3 + np.arange(count))
    return rng.integers(lengths[0], np.where(prompts < 3, middle, lengths[1])), prompts


@given(
    st.integers(0, 1000),
    st.sampled_from([300, 3000]),
    st.sampled_from([(8, 9), (10, 40), (5, 64), (40, 60)]),
    st.sampled_from([(20, 2), (10, 4), (30, 8)]),
    st.booleans(),
)
def test_all_fine_tuning_runs_have_the_same_tokens_in_rows_that_hold_them(
    removals, seed, count, lengths, shape, packed
):
    (sizes, prompts), rows = examples(seed, count, lengths), Rows(*shape, 64, packed)
    budget = token_budget(sizes, prompts, rows)
    for removal in removals:
        own = sizes[select(sizes, prompts, budget, removal, seed).consumed]
        places = lay_out(own, rows)
        assert own.sum() == budget
        assert np.bincount(places, own).max() <= 64
        assert packed or len(set(places)) == len(places)
        assert set(places // rows.batch_size) == set(range(rows.steps))


def test_very_few_examples_fit_too_or_else_the_refusal_names_a_fill_that_does(removals):
    """Of 30 examples, those that a removal leaves may be far shorter than the average."""
    rows, refusals = Rows(30, 8, 64, packed=False), 0

    def lay_out_all(seed, fill):
        sizes, prompts = examples(seed, 30, (10, 40))
        budget = token_budget(sizes, prompts, rows, fill)
        for removal in removals:
            own = sizes[select(sizes, prompts, budget, removal, seed).consumed]
            assert own.sum() == budget and len(set(lay_out(own, rows))) == len(own)

    for seed in range(60):
        try:
            lay_out_all(seed, None)
        except InputError as refusal:
            refusals += 1
            lay_out_all(seed, float(str(refusal).partition("tuning.fill=")[2].rstrip(".")))
    assert 0 < refusals < 6


def test_a_budget_that_whole_examples_cannot_meet_is_refused():
    assert exactly(np.array([5, 4, 3, 3]), 11).tolist() == [0, 2, 3]
    with pytest.raises(InputError, match="exactly 7"):
        exactly(np.array([5, 5, 5]), 7)
