"""Counts and leads are held against the batches that a run is given."""

import re
from collections import Counter

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from data_interventions import arrays
from data_interventions.corpus import exposure
from data_interventions.corpus.exposure import Reading, Vocabulary, ngram_hashes
from data_interventions.corpus.leads import search, whole
from data_interventions.corpus.recipe import Recipe
from data_interventions.operations.remove import spelt
from diagnostics.explain.slices import recurs
from shadows_core.errors import InputError

NONE = np.empty(0, np.uint64)


@pytest.fixture(scope="module")
def vocabulary(bench):
    return Vocabulary(bench.pool.tokenizer)


def reading(*built, steps=20):
    return Reading([[[(one.corpus, steps)]] for one in built])


def word(vocabulary, text):
    tokens = vocabulary.encode(text)
    return ngram_hashes(tokens, vocabulary.opens_word(tokens))


def removal(texts):
    return {"op": "remove", "hashes": [spelt(xxh3_64_intdigest(text.encode())) for text in texts]}


@pytest.mark.parametrize("steps", [7, 20])
def test_exposures_are_those_of_the_batches_up_to_the_step(bench, control, vocabulary, steps):
    ours = bench.build({"op": "repeat", "times": 4}, {"op": "scramble"}, window=(0, 0.5))
    rare = next(w for w in re.findall(r" \w+", control.texts()[1]) if len(vocabulary.encode(w)) > 1)
    ngram = vocabulary.encode(rare)
    counts = reading(ours, control, steps=steps).counts(
        vocabulary, word(vocabulary, rare), [ngram], recurs, 10**6
    )
    for side, built in enumerate((ours, control)):
        tokens = built.batches()[:steps, 0].ravel()
        assert counts.tokens[:, side, 1].tolist() == np.bincount(tokens, minlength=400).tolist()
        text = vocabulary.tokenizer.decode(tokens.tolist(), skip_special_tokens=False)
        assert counts.words[0, side, 1] == len(re.findall(rf"{rare}\b", text))
        windows = np.lib.stride_tricks.sliding_window_view(tokens, len(ngram))
        assert counts.ngrams[0, side, 1] == (windows == ngram).all(1).sum()
        assert counts.of_documents[:, side, 1].sum() == len(tokens)


def test_contexts_are_those_of_each_row(control, vocabulary):
    corpus = control.corpus
    counts = Reading([[[(corpus, 9)]]]).counts(vocabulary, NONE, [], recurs, 10**6)
    expected = np.zeros((corpus.shape.sequence_length, 2))
    for row in np.concatenate([corpus.batch(step)["input_ids"] for step in range(9)]).tolist():
        before = []
        for place, token in enumerate(row):
            if token in vocabulary.prefix:
                before = []
            else:
                expected[len(before), int(token in before)] += place > 0
                before.append(token)
    assert counts.contexts[..., 0, 1].tolist() == expected.tolist()


def test_blocks_change_no_count(bench, control, vocabulary, monkeypatch):
    both = reading(bench.build({"op": "repeat", "times": 4}), control, steps=13)
    expected = both.counts(vocabulary, NONE, [], recurs, 10**6).tokens, both.texts().times
    monkeypatch.setattr(arrays, "BLOCK_ROWS", 7)
    monkeypatch.setattr(exposure, "BLOCK_TOKENS", 100)
    assert both.counts(vocabulary, NONE, [], recurs, 10**6).tokens == pytest.approx(expected[0])
    assert both.texts().times == pytest.approx(expected[1])


def test_a_count_takes_a_repeated_text_once_and_a_sample_is_scaled_up(bench, control, vocabulary):
    both = reading(bench.build({"op": "repeat", "times": 4}), control)
    totals = both.counts(vocabulary, NONE, [], recurs, 10**6).tokens.sum(0)
    assert totals == pytest.approx(np.array([[1280, 5120], [5120, 5120]]), rel=0.03)
    sample = both.counts(vocabulary, NONE, [], recurs, 2560)
    assert sample.part == pytest.approx(0.5)
    assert sample.tokens.sum(0)[:, 1] == pytest.approx([5120, 5120])


def test_a_trunks_text_counts_with_its_branchs(control, vocabulary):
    branch = Reading([[[(control.corpus, 5), (control.corpus, 20)]]] * 2)
    assert branch.counts(vocabulary, NONE, [], recurs, 10**6).tokens.sum(0)[0] == pytest.approx(
        [5120, 6400], rel=0.01
    )


@pytest.fixture(scope="module")
def leak(bench, make_texts, write_jsonl):
    texts = make_texts(3, seed=5)
    path = write_jsonl(bench.root / "leak.jsonl", texts)
    return texts, {"op": "insert", "times": 3, "source": {"paths": [str(path)]}}


@pytest.mark.parametrize("most", [10**6, 400])
def test_an_inserted_text_is_the_first_lead_even_of_a_sample(
    bench, control, vocabulary, leak, most
):
    texts, insert = leak
    both = reading(bench.build(insert, {"op": "placebo"}), control)
    found = search(
        both, vocabulary, [dict.fromkeys(word(vocabulary, texts[1]).tolist(), 1.0)], most
    )
    first = found.hits[0][0][:1]
    assert both.dataset.texts(whole(both, found.texts.documents[first])) == [texts[1]]
    assert found.texts.times[first].tolist() == [[3, 0]]
    assert (found.part < 1) == (most == 400)


def test_what_both_read_alike_is_no_lead(bench, control, vocabulary):
    query = dict.fromkeys(word(vocabulary, control.texts()[0]).tolist(), 1.0)
    assert not len(search(reading(control, control), vocabulary, [query], 10**6).hits[0][0])


def test_remove_takes_the_listed_texts_and_its_placebo_as_many_like_them(bench, control):
    before = {row["text"]: row["domain"] for row in control.documents()[:-1]}
    listed = list(before)[:20]
    assert before.keys() - set(bench.build(removal(listed)).texts()) == set(listed)
    gone = before.keys() - set(bench.build({"op": "placebo", "of": [removal(listed)]}).texts())
    assert len(gone) == 20 and not gone & set(listed)
    ours, theirs = (Counter(before[text] for text in texts) for texts in (gone, listed))
    assert (ours - theirs).total() <= 2


def test_remove_reaches_inserted_texts_and_its_placebo_leaves_them(bench, control, leak):
    texts, insert = leak
    controls = (Recipe("coverage", ({"op": "dedup"}, {"op": "balance"})), Recipe("leak", (insert,)))

    def times(operation, **options):
        built = bench.build(operation, controls=controls, **options)
        return [int(row["times"]) for row in built.table("insertions")], built

    assert times(removal(texts[:1]))[0] == [0, 3, 3]
    assert np.array_equal(times(removal(texts))[1].batches(), control.batches())
    shown, placebo = times({"op": "placebo", "of": [removal(texts)]})
    assert shown == [3, 3, 3] and not np.array_equal(
        placebo.batches(), bench.build(insert).batches()
    )
    with pytest.raises(InputError, match="Widen its window"):
        times(removal(texts), window=(0, 0.5))


@pytest.mark.parametrize("hashes", [[], ["doc-7"]])
def test_remove_refuses_what_is_no_hash(bench, hashes):
    with pytest.raises(InputError, match=r"leads\.csv"):
        bench.build({"op": "remove", "hashes": hashes})
