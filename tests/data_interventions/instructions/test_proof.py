import numpy as np
import pytest
from PIL import Image
from scipy import stats

from data_interventions.instructions.budget import Rows
from data_interventions.instructions.corpus import (
    Selection,
    prompt_rows,
    refill_row,
    select,
    token_rows,
)
from data_interventions.instructions.removal import Removal

DEDUPLICATED = Removal("remove_repeated_prompts")
#: The control read 0 to 5. Examples 1 and 2 went, 6 came from the reserve, and 0 came twice.
PROMPTS = np.array([0, 0, 0, 0, 1, 1, 2, 3])
SELECTION = Selection(*map(np.array, ([0, 3, 4, 5, 6, 0], [0, 1, 2, 3, 4, 5], [1, 2], [6, 7])))


def test_equal_examples_are_exposures_of_one_and_another_image_makes_another(build_on, tmp_path):
    for shade in (0, 255):
        Image.new("L", (4, 4), shade).save(tmp_path / f"{shade}.png")
    dark = {"prompt": "Say.", "response": "yes", "image": "0.png"}
    records = [dark, dark, dark | {"image": "255.png"}, dark | {"response": "one two"}]
    store, consumed = build_on(records, (4, 1))[0], np.array([0, 1, 2, 3, 0])
    corpus, refill = token_rows(store, consumed, Rows(5, 1, 32))

    read = np.concatenate([store.tokens(example)[1:] for example in consumed])
    assert corpus["max_exposures"] == 3
    assert corpus["unique_tokens"] == store.sizes[[0, 2, 3]].sum()
    assert corpus["unigram_entropy"] == pytest.approx(stats.entropy(np.bincount(read["id"])))
    assert (refill["example_tokens"], refill["padding_tokens"]) == (len(read), 160 - len(read))
    assert refill["response_tokens"] == read["counts"].sum()


def test_the_refill_accounts_for_every_example():
    expected = {"examples": 6, "removed": 2, "kept": 4, "from_reserve": 1, "from_extra_passes": 1}
    expected |= {"reserve": 2, "passes": 6 / 5, "max_exposures": 2, "distinct_prompts": 3}
    expected["shares_moved"] = 4 / 6 - 2 / 5  # only the first prompt's share fell
    row = refill_row(SELECTION, PROMPTS, DEDUPLICATED)
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert not row["shares_unmoved"]
    assert row["notice"].startswith("The reserve is too small, so the run makes 1.20 passes")


def test_the_prompts_shares_are_given_before_and_after():
    rows = prompt_rows(SELECTION, PROMPTS, ["Say\n it.", "Ask.", "Give.", "Unused."])
    assert [tuple(row.values()) for row in rows] == [
        (1, "Say it.", 4, 4 / 6, 3, 3 / 6),
        (2, "Ask.", 2, 2 / 6, 2, 2 / 6),
        (None, "", 0, 0, 1, 1 / 6),
    ]


def refill_of(prompts, examples, seed, removal=DEDUPLICATED):
    selection = select(np.ones(len(prompts), int), prompts, examples, removal, seed)
    return refill_row(selection, prompts, removal)


@pytest.mark.parametrize("seed", range(4))
def test_equally_frequent_prompts_are_declared_though_chance_moves_a_short_run_s_shares(seed):
    prompts = np.arange(13_000) % 10
    assert refill_of(prompts, 80, seed)["shares_unmoved"]
    assert not refill_of(prompts, 80, seed, Removal("remove_at_random"))["shares_unmoved"]


def test_a_refill_that_makes_a_prompt_dominant_is_declared():
    templates = np.arange(100_000) % 500
    assert "more often than any" in refill_of(templates, 2000, 0)["notice"]
    few_and_rare = np.concatenate([np.arange(5000) % 5, 5 + np.arange(5000)])
    assert not refill_of(few_and_rare, 2000, 0)["notice"]
