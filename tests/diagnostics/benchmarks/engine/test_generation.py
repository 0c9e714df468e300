from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, TopKLogitsWarper, TopPLogitsWarper

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.engine import generation
from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.generation import generate_and_score
from diagnostics.benchmarks.engine.model import load_model, load_tokenizer
from diagnostics.benchmarks.engine.requests import Decoding, Prompt
from diagnostics.benchmarks.engine.sampling import choose
from diagnostics.benchmarks.frozen import Item
from diagnostics.benchmarks.scoring.answers import AnswerScorer


def generate(model, tokenizer, prompts):
    return generate_and_score(model, tokenizer, prompts, {})[0]


@pytest.fixture(scope="module")
def run(checkpoint, sentences):
    encoder = Encoder(load_tokenizer(checkpoint), 256)
    model = load_model(checkpoint, "float32", "cpu")

    def run(decoding, batch_size=None, seed=0):
        prompts = encoder.prompts([(f"Question: {s}", decoding) for s in sentences[:16]], seed)
        return generate(replace(model, batch_size=batch_size), encoder.tokenizer, prompts)

    return run


def test_rows_that_stop_early_leave_the_others_as_they_were(run):
    stop = ("e", "o")
    whole, stopped = run(Decoding(12), batch_size=1), run(Decoding(12, stop))
    assert [a.text for a in stopped] == [a.text.partition("e")[0].partition("o")[0] for a in whole]
    assert len({len(answer.text) for answer in stopped}) > 3
    assert all(
        b.unfinished == (a.unfinished and a.text == b.text)
        for a, b in zip(whole, stopped, strict=True)
    )


@pytest.mark.parametrize(("temperature", "stop"), [(0.0, ("e", "a", "o")), (1.0, ("a", "o"))])
def test_prompts_join_as_answers_end_and_each_answer_is_that_of_its_prompt_alone(
    make_checkpoint, sentences, monkeypatch, temperature, stop
):
    # GPT-2 has no position past its context, which the prompts and answers fill.
    folder = make_checkpoint("gpt2", max_position_embeddings=32)
    model, encoder = load_model(folder, "float32", "cpu"), Encoder(load_tokenizer(folder), 32)
    decoding, rows = Decoding(16, stop, temperature), []
    prompts = encoder.prompts([(f"{sentences[0]} {s} {s}", decoding) for s in sentences[:24]], 0)
    alone = [generate(model, encoder.tokenizer, [prompt])[0] for prompt in prompts]
    assert any(a.unfinished for a in alone) and not all(a.unfinished for a in alone)
    model.module.register_forward_hook(lambda _, __, output: rows.append(len(output.logits)))

    assert generate(replace(model, batch_size=6), encoder.tokenizer, prompts) == alone
    assert max(rows) == 6
    rows.clear()
    monkeypatch.setattr(generation, "_cache_tokens", lambda _: 8 * 32)
    monkeypatch.setattr(generation, "_QUERY_TOKENS", 7)
    assert generate(model, encoder.tokenizer, prompts) == alone
    assert 2 < max(rows) < 12


def test_a_prompt_is_read_once_for_its_answer_and_its_reference(checkpoint):
    model, read = load_model(checkpoint, "float32", "cpu"), []
    embeddings = model.module.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _, given: read.append(given[0].numel()))
    items = [Item(str(n), "the cat " * n, ("the dog",), accepted=("dog",)) for n in (9, 20, 30)]
    encoder = Encoder(load_tokenizer(checkpoint), 256)
    AnswerScorer(items, encoder, BenchmarkConfig(path="a", max_new_tokens=1))(model)
    assert sum(read) <= sum(len(encoder.tokenizer.encode(item.solved)) for item in items)


def test_a_model_scores_as_before_after_a_generation_that_fails(checkpoint):
    model, tokens = load_model(checkpoint, "float32", "cpu"), torch.tensor([[5, 6, 7]])
    before = model.module(tokens).logits
    with pytest.raises(IndexError):
        generate(model, load_tokenizer(checkpoint), [Prompt((5, 10**6), Decoding(2))])
    assert torch.equal(model.module(tokens).logits, before)


def test_samples_follow_the_seed_and_not_the_batch(run):
    decoding = Decoding(8, ("e",), temperature=1.0, top_p=0.9)
    assert run(decoding) == run(decoding, batch_size=3)
    assert run(decoding) != run(decoding, seed=1)


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1.0), (3, 1.0), (0, 0.7), (4, 0.8)])
def test_draws_have_the_distribution_that_transformers_samples_from(top_k, top_p):
    logits = torch.tensor([[0.3, 2.0, -1.0, 1.2, 0.0, 0.9]])
    warped = TopKLogitsWarper(top_k or 6)(None, logits / 0.7)
    expected = TopPLogitsWarper(top_p)(None, warped).softmax(-1)[0]
    draws = (torch.arange(2000) + 0.5) / 2000
    chosen = choose(logits.expand(2000, -1), Decoding(1, (), 0.7, top_p, top_k), draws)
    assert (torch.bincount(chosen, minlength=6) / 2000).tolist() == pytest.approx(
        expected, abs=1e-3
    )


def test_a_models_own_repetition_penalty_is_applied(checkpoint):
    model, tokenizer = load_model(checkpoint, "float32", "cpu"), load_tokenizer(checkpoint)
    prompts = Encoder(tokenizer, 256).prompts([("the cat", Decoding(40))], 0)
    without = generate(model, tokenizer, prompts)
    model.module.generation_config.repetition_penalty = 5.0
    expected = AutoModelForCausalLM.from_pretrained(checkpoint).generate(
        torch.tensor([prompts[0].tokens]), max_new_tokens=40, repetition_penalty=5.0
    )
    (penalised,) = generate(model, tokenizer, prompts)
    assert "the cat" + penalised.text == tokenizer.decode(expected[0], skip_special_tokens=True)
    assert [penalised] != without
