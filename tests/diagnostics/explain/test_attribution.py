"""Slices, their tests and their rank, on losses whose causes are known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from diagnostics.benchmarks.engine.packing import _windows
from diagnostics.benchmarks.engine.requests import Request
from diagnostics.benchmarks.frozen import Item
from diagnostics.explain.attribution import Losses, attribute, focus_of, is_concentrated
from diagnostics.explain.items import moved_items
from diagnostics.explain.result import Effect, Explanation
from diagnostics.explain.slices import Origin, fields_of, slices_of
from diagnostics.explain.text import Text, tokens_in_context
from diagnostics.runs.csv_files import as_stored

COUNT = 6000
_RNG = np.random.default_rng(0)
TOKENS = np.minimum(_RNG.zipf(1.2, COUNT), 10**5) % 500
SIZES = _RNG.integers(1, 8, COUNT)
KINDS = {
    "domain": (np.arange(COUNT) * 5 // COUNT).astype(str).astype(object),
    "token": TOKENS.astype(str).astype(object),
    "frequency": np.digitize(TOKENS, [2, 10, 100]).astype(str).astype(object),
    "document": (np.arange(COUNT) // 100).astype(str).astype(object),
}


def runs(rng, seeds=3, luck=0.01):
    """Heavy tails, a noise that differs by token, and the luck of a run with each broad slice."""
    scales = np.random.default_rng(1).lognormal(-1, 0.7, 500)[TOKENS]
    bits = 6 + scales * (
        rng.standard_t(3, (seeds, COUNT)) + 0.2 * rng.normal(size=(seeds, 500))[:, TOKENS]
    )
    for kind in ("domain", "frequency"):
        bits += luck * rng.normal(size=(seeds, 5))[:, KINDS[kind].astype(int)]
    return bits + luck * rng.normal(size=(seeds, 1))


def explained(effect=0.0, seed=0, stopping="anytime", **noise):
    rng = np.random.default_rng(seed)
    losses = Losses(runs(rng, **noise) + effect, runs(rng, **noise), SIZES)
    return losses, attribute(losses, KINDS, stopping)


def test_contributions_add_up_and_intervals_are_scipys():
    losses, slices = explained(0.1)
    effect = losses.changes.sum(1).mean() / SIZES.sum()
    assert np.allclose(slices.groupby("kind")[["contribution", "share"]].sum(), [effect, 1])
    row, inside = slices.set_index(["kind", "slice"]).loc["token", "7"], TOKENS == 7
    sides = (
        one[:, inside].sum(1) / SIZES[inside].sum() for one in (losses.condition, losses.control)
    )
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_rel(*sides).confidence_interval())


@pytest.mark.parametrize("seeds, luck", [(2, 0.01), (3, 0.01), (3, 0.1), (3, 1), (5, 0.1)])
def test_nothing_is_found_in_noise_even_where_the_luck_of_whole_runs_is_most_of_it(seeds, luck):
    tables = (explained(0, n, "fixed", seeds=seeds, luck=luck)[1] for n in range(150))
    found = sum(table["p_adjusted"].min() < 0.05 for table in tables)
    assert stats.binomtest(found, 150, 0.05, "greater").pvalue > 0.05


@pytest.mark.parametrize(
    "kind, label, bits", [("token", "9", 4), ("domain", "2", 0.4), ("document", "11", -2)]
)
def test_a_cause_comes_before_the_slices_that_hold_it_and_those_that_it_holds(kind, label, bits):
    losses, slices = explained(bits * (KINDS[kind] == label))
    assert focus_of(slices)[["kind", "slice"]].to_numpy().tolist() == [[kind, label]]
    assert is_concentrated(focus_of(slices), losses.changes.mean(0).sum() / SIZES.sum())


def test_leaked_documents_come_before_the_domain_that_they_share():
    leaked = {"12", "13", "14"}
    _, slices = explained(-2 * np.isin(KINDS["document"], list(leaked)))
    assert set(slices["slice"][:3]) == leaked


def test_an_even_effect_moves_large_slices_and_none_stands_out():
    _, slices = explained(3.0, seeds=5)
    assert (slices["p_adjusted"][slices["kind"] == "domain"] < 0.05).all()
    assert focus_of(slices).empty


def test_a_slice_that_stands_out_of_a_larger_even_effect_leaves_it_diffuse():
    losses, slices = explained(1 + 4 * (TOKENS == 9))
    assert focus_of(slices)["slice"].tolist() == ["9"]
    assert not is_concentrated(focus_of(slices), losses.changes.mean(0).sum() / SIZES.sum())


def test_a_slice_that_moved_against_the_effect_is_not_where_it_lies():
    losses, slices = explained(0.2 - 6 * (KINDS["document"] == "11"))
    size = losses.changes.mean(0).sum() / SIZES.sum()
    effect = Effect("leak", "control", 1, 3, size, size / 2, 2 * size, 0.01)
    where = Explanation(effect, slices, *[None] * 6).where
    assert size > 0 and where.startswith("The effect is diffuse")
    assert "What moved the other way is the document “11”" in where


def test_added_seeds_cost_power_unless_their_number_is_fixed():
    effect = 4 * (TOKENS == 9)
    anytime, fixed = (explained(effect, 0, s)[1]["p_adjusted"][0] for s in ("anytime", "fixed"))
    assert anytime == pytest.approx(2 * fixed)


def test_equal_runs_and_seeds_that_agree_exactly_find_nothing():
    flipped = np.zeros((3, 40))
    flipped[:, 0] = 1
    for ours in (flipped, 0 * flipped):
        losses = Losses(ours, 0 * flipped, np.ones(40, int))
        table = attribute(losses, {"item": np.arange(40).astype(str).astype(object)}, "fixed")
        assert (table["p_adjusted"] == 1).all()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 40), st.integers(1, 12))
def test_a_tokens_context_is_the_one_that_the_engine_gives_it(length, context):
    windows = _windows([Request((-1, *range(length)), 1)], context)
    seen = [
        sum(0 <= token < target for token in window.inputs)
        for window in windows
        for target in window.targets
    ]
    assert tokens_in_context(length, context).tolist() == seen


def sliced(passages, origins):
    """Each passage is a list of a token's id and its bytes."""
    items = [Item(str(n), "", (text,)) for n, (text, _) in enumerate(passages)]
    tokens, sizes = np.array([pair for _, pairs in passages for pair in pairs]).T
    lengths = [len(pairs) for _, pairs in passages]
    owners = np.repeat(np.arange(len(items)), lengths)
    text = Text(items, tokens, sizes, owners, np.concatenate(list(map(np.arange, lengths))))
    return slices_of(text, origins, text.opens_piece, np.arange(1, 10))


def test_tokens_go_by_their_text_and_those_of_one_character_stay_together():
    passage = ("A 7,\n語A", [(1, 1), (2, 2), (3, 1), (4, 1), (5, 3), (6, 0), (1, 1)])
    kinds = sliced([passage], [Origin("a", "")])
    assert kinds["token"].tolist() == ["A", " 7", ",", "\n", "語", "語", "A"]
    classes = ["capitals", "numbers", "punctuation", "white space", *["other letters"] * 2]
    assert kinds["token_class"].tolist() == [*classes, "capitals"]
    assert kinds["in_context"].tolist() == ["new"] * 6 + ["seen earlier"]
    assert kinds["position"].tolist() == ["0", *["1 to 3"] * 3, *["4 to 15"] * 3]


def test_the_start_of_a_word_is_told_from_its_later_parts():
    kinds = sliced([(" cruisers", [(1, 4), (2, 5)])], [Origin("a", "")])
    assert kinds["token_class"].tolist() == ["starts of words", "later parts of words"]


def test_fields_are_flattened_and_binned_and_ids_stay_apart():
    origins = [
        Origin(
            f"{n // 2:03}",
            "web",
            "ab"[n % 2],
            {"meta": {"score": str(n)}, "site": n % 2 or None, "all": 1},
        )
        for n in range(20)
    ]
    kinds = sliced([("x", [(1, 1)])] * 20, origins)
    assert [kind for kind in kinds if ":" in kind] == ["field:meta.score", "field:site"]
    assert kinds["field:meta.score"].tolist() == [
        f"{n // 4 * 4} to {n // 4 * 4 + 3}" for n in range(20)
    ]
    assert kinds["field:site"][:2].tolist() == ["(none)", "1"]
    assert kinds["document"][:2].tolist() == ["000 (a, web)", "000 (b, web)"]
    assert set(kinds["in_context"]) == {"new"}


def test_a_training_records_value_is_in_a_slice_only_if_the_name_holds_for_it():
    fields = [{"score": n, "site": "ab"[n % 2], "key": f"k{n}"} for n in range(40)]
    labels = fields_of([Origin(one["key"], "", "", one) for one in fields])
    assert list(labels) == ["score", "site"]
    scores = [labels["score"](value) for value in (0, "9.5", 7.5, None, "high")]
    assert scores == ["0 to 7", "8 to 15", "(other)", "(none)", "(other)"]
    assert [labels["site"](value) for value in "ac"] == ["a", "(other)"]


def test_any_text_of_a_token_survives_the_table():
    texts = ["NA", "=1+1", "\n", "\r", "\r\n", " ", "007", "1.0", '"', ",", "-", "'", "nan", "\t"]
    texts += ["'-", "'=1"]
    table = pd.DataFrame({"kind": "token", "slice": texts, "id": texts})
    assert as_stored(table)[["slice", "id"]].to_numpy().T.tolist() == [texts, texts]


def test_a_benchmark_that_outran_held_out_text_has_its_items_asked_about_though_none_stands_out():
    ends = {"heldout_in_domain": (0.02, 0.06), "leaked": (-2, -1), "along": (0.03, 0.08)}
    rows = [(f"{name}/bits_per_byte", *own) for name, own in ends.items()]
    contrasts = pd.DataFrame(rows, columns=["metric", "low", "high"])
    items = pd.DataFrame(
        {
            "benchmark": ["leaked"] * 3 + ["along"] * 2 + ["accuracy_only"],
            "difference": [-1, 0.5, -4, 0.05, 3, 1],
            "share": 0.3,
            "stands_out": [False] * 4 + [True, False],
        }
    )
    assert moved_items(items, contrasts).index.tolist() == [4, 2, 0]
    assert moved_items(items[:0].astype(object), contrasts).empty
