import math

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.evaluation import Evaluator
from diagnostics.benchmarks.sources.heldout import (
    bytes_by_domain,
    freeze_heldout,
    opening,
    rare_tokens,
)


def test_rare_tokens_are_the_least_frequent_up_to_their_share():
    assert rare_tokens(np.array([50, 4, 0, 33, 6, 7]), 0.1) == (1, 2, 4)


def test_a_document_is_cut_between_words_where_it_has_any():
    assert [opening("one two three", n) for n in (7, 9, 13, None)] == ["one two"] * 2 + [
        "one two three"
    ] * 2
    assert opening("一二三四五六", 4) == "一二三四"


def test_bits_per_byte_is_the_models_own_loss(checkpoint, sentences, write, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    texts, (rare,) = sentences[:20], tokenizer.encode(" café")
    nats, rare_nats = 0.0, []
    for text in texts:
        tokens = torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode(text)]])
        output = model(tokens, labels=tokens)
        nats += output.loss.item() * (tokens.shape[1] - 1)
        rare_nats += (-output.logits[0, :-1].log_softmax(-1)[tokens[0, 1:] == rare, rare]).tolist()

    write("heldout.jsonl", [{"text": text} for text in texts])
    counts = np.where(np.arange(len(tokenizer)) == rare, 1, 1000)
    folders = {name: tmp_path / name for name in ("in_domain", "rare_tokens")}
    for name, folder in folders.items():
        config = BenchmarkConfig(heldout=name, rare_share=1e-4 if name == "rare_tokens" else 0.1)
        freeze_heldout(config, tmp_path / "heldout.jsonl", counts).write(folder)
    scored = Evaluator(folders, tmp_path / "cache").score(checkpoint)

    (whole,), (of_rare,) = scored["in_domain"].scores, scored["rare_tokens"].scores
    assert whole.value == pytest.approx(nats / math.log(2) / len("".join(texts).encode()), rel=1e-5)
    assert of_rare.value == pytest.approx(np.mean(rare_nats) / math.log(2) / 6, rel=1e-5)
    assert (whole.items, of_rare.items) == (20, sum(" café" in text for text in texts))


@pytest.fixture
def freeze(sentences, write, tmp_path):
    """Of 30 documents that are nearly all news, and 10 more of law."""
    rows = [
        {"text": text, "domain": "news" if n else "law"} for n, text in enumerate(sentences[:30])
    ]
    write("plain.jsonl", [{"text": row["text"]} for row in rows])
    added = [{"text": text, "domain": "law", "added": True} for text in sentences[30:40]]
    write("labelled.jsonl", rows + added)

    def freeze(name="labelled", **settings):
        config = BenchmarkConfig(**{"heldout": "in_domain", "limit": 20, **settings})
        return freeze_heldout(config, tmp_path / f"{name}.jsonl", np.ones(9))

    return freeze


def test_domains_are_topped_up_only_when_asked(freeze):
    assert freeze() == freeze("plain")
    items = freeze(domain_bytes=100).items
    assert [item.options for item in items[:20]] == [item.options for item in freeze().items]
    assert {item.kind for item in items[20:]} == {"law"}
    assert bytes_by_domain(items[:-1])["law"] < 100 <= bytes_by_domain(items)["law"]


def test_equal_domains_weigh_the_same_though_one_has_less(freeze):
    sizes = bytes_by_domain(freeze(domain_bytes=10**6, equal_domains=True).items)
    assert sizes["law"] == bytes_by_domain(freeze(domain_bytes=10**6).items)["law"]
    assert 0 <= sizes["law"] - sizes["news"] < 12


def test_a_domain_s_score_is_that_of_its_text_alone(freeze, checkpoint, write, tmp_path):
    both = freeze(domain_bytes=200)
    write("law.jsonl", [{"text": item.options[0]} for item in both.items if item.kind == "law"])
    both.write(tmp_path / "both")
    freeze("law").write(tmp_path / "law")
    folders = {name: tmp_path / name for name in ("both", "law")}
    scored = Evaluator(folders, tmp_path / "cache").score(checkpoint)
    values = {score.kind: score.value for score in scored["both"].scores}
    assert list(values) == ["", "law", "news"]
    assert values["law"] == pytest.approx(scored["law"].scores[0].value, rel=1e-5)
