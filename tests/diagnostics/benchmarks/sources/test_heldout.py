import math

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.evaluation import Evaluator
from diagnostics.benchmarks.sources.heldout import freeze_heldout, opening, rare_tokens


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
        config = BenchmarkConfig(heldout=name, rare_share=1e-4)
        freeze_heldout(config, tmp_path / "heldout.jsonl", counts).write(folder)
    scored = Evaluator(folders, tmp_path / "cache").score(checkpoint)

    (whole,), (of_rare,) = scored["in_domain"].scores, scored["rare_tokens"].scores
    assert whole.value == pytest.approx(nats / math.log(2) / len("".join(texts).encode()), rel=1e-5)
    assert of_rare.value == pytest.approx(np.mean(rare_nats) / math.log(2) / 6, rel=1e-5)
    assert (whole.items, of_rare.items) == (20, sum(" café" in text for text in texts))
