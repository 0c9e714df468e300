import random

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from diagnostics.benchmarks.engine.generation import generate_and_score
from diagnostics.benchmarks.engine.likelihood import Workload
from diagnostics.benchmarks.engine.model import MASKABLE, ResidentModel, load_model, load_tokenizer
from diagnostics.benchmarks.engine.requests import Decoding, Prompt, Request

EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
OPTIONS = {
    "mistral": {"sliding_window": None},
    "mixtral": {"num_local_experts": 4, **EXPERTS},
    "qwen3_moe": {"num_experts": 4, **EXPERTS},
    "granite": {"logits_scaling": 4.0},
    "gpt2": {"n_inner": 48},
}
DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
NOT_MASKABLE = {
    "sliding window": ("mistral", {"sliding_window": 4}),
    "capped logits": ("gemma2", {"sliding_window": 4, "final_logit_softcapping": 2.0}),
    "ALiBi": ("bloom", {}),
    "recurrent": ("mamba", {"state_size": 4}),
    "positions scaled by length": ("llama", {"rope_parameters": DYNAMIC_ROPE}),
}


def branching_requests():
    rng = random.Random(0)
    requests = []
    for _ in range(5):
        prompt = (5, 6, *rng.choices(range(2, 300), k=rng.randint(1, 12)))
        for _ in range(3):
            requests.append(
                Request((*prompt, *rng.choices(range(2, 5), k=rng.randint(1, 4))), len(prompt))
            )
    shots = tuple(rng.choices(range(2, 300), k=100))
    for _ in range(4):  # more than fits in one row
        requests.append(Request((*shots, *rng.choices(range(2, 300), k=rng.randint(50, 60))), 140))
    return requests


def assert_agrees_with_transformers(folder, maskable):
    model, plain = (
        load_model(folder, "float32", "cpu"),
        AutoModelForCausalLM.from_pretrained(folder),
    )
    assert model.maskable == maskable
    requests = branching_requests()
    tokenizer = load_tokenizer(folder)
    # A prompt may end before, at or after the first scored token, or in another token.
    references = {
        Prompt(r.tokens[: r.first + at % 3 - 1] + (9,) * (at % 4 == 3), Decoding(5)): r
        for at, r in enumerate(requests[:17:2])
    }
    prompts = [Prompt(requests[1].tokens, Decoding(5)), *references]
    answers, known = generate_and_score(model, tokenizer, prompts, references)
    assert len(known) > 5 if maskable else not known
    scored = zip(requests, Workload(requests, 256).score(model), strict=True)
    for request, found in (*scored, *known.items()):
        tokens = torch.tensor(request.tokens)
        with torch.no_grad():
            logprobs = plain(tokens[None, :-1]).logits[0].log_softmax(-1)[request.first - 1 :]
        expected = logprobs.gather(1, tokens[request.first :, None])[:, 0]
        np.testing.assert_allclose(found.logprobs, expected, atol=2e-5)
        assert found.greedy == torch.equal(logprobs.argmax(-1), tokens[request.first :])

    for prompt, answer in zip(prompts[::2], answers[::2], strict=True):
        tokens = torch.tensor([prompt.tokens])
        expected = plain.generate(tokens, max_new_tokens=5, do_sample=False)[0, tokens.shape[1] :]
        assert answer.text == tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize("family", sorted(MASKABLE))
def test_shared_prefixes_change_nothing(make_checkpoint, family):
    assert_agrees_with_transformers(make_checkpoint(family, **OPTIONS.get(family, {})), True)


@pytest.mark.parametrize("case", NOT_MASKABLE)
def test_models_that_a_mask_would_mislead_take_the_plain_route(make_checkpoint, case):
    family, options = NOT_MASKABLE[case]
    assert_agrees_with_transformers(make_checkpoint(family, **options), False)


def test_a_greedy_continuation_is_recognised(checkpoint):
    model = load_model(checkpoint, "float32", "cpu")
    own = model.module.generate(torch.tensor([[5, 6]]), max_new_tokens=3, do_sample=False)[
        0
    ].tolist()
    requests = [Request(tuple(own), 2), Request((*own[:-1], own[-1] ^ 1), 2)]
    assert [each.greedy for each in Workload(requests, 256).score(model)] == [True, False]


def test_bfloat16_is_close_to_float32(checkpoint):
    workload = Workload(branching_requests(), 256)
    exact, rough = (
        [each.total for each in workload.score(load_model(checkpoint, precision, "cpu"))]
        for precision in ("float32", "bfloat16")
    )
    assert rough == pytest.approx(exact, rel=0.02)
    assert rough != exact


def test_a_resident_model_gives_the_very_numbers_of_a_fresh_one(make_checkpoint, monkeypatch):
    """Each kind follows another, and then itself with other weights."""
    kinds = [(family, OPTIONS.get(family, {})) for family in sorted(MASKABLE)]
    kinds += [("qwen3", {"tie_word_embeddings": tied}) for tied in (True, False)]
    kinds += [("qwen3", {"hidden_size": 16}), ("qwen3", {"rms_norm_eps": 0.1})]
    kinds += [("llama", {"rope_parameters": DYNAMIC_ROPE, "max_position_embeddings": 16})]
    workload, resident, built = Workload(branching_requests(), 256), ResidentModel("cpu"), []
    monkeypatch.setattr(
        "diagnostics.benchmarks.engine.model.load_model",
        lambda *arguments: built.append(arguments) or load_model(*arguments),
    )
    kept = []
    for family, options in kinds:
        built.clear()
        for seed in (0, 1):
            folder = make_checkpoint(family, seed, **options)
            with resident.holding(folder, "float32") as model:
                found = [each.logprobs.tolist() for each in workload.score(model)]
            fresh = workload.score(load_model(folder, "float32", "cpu"))
            assert found == [each.logprobs.tolist() for each in fresh], (family, options)
        kept += [family] * (len(built) == 1)
    assert kept.count("qwen3") == 5 and kept.count("llama") == 1
    assert not any(parameter.numel() for parameter in model.module.parameters())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["qwen3", "mixtral", "mamba"])
def test_weights_in_memory_score_as_their_checkpoint_does(make_checkpoint, family, precision):
    options = OPTIONS.get(family, {}) | {"tie_word_embeddings": True}
    first, later = (make_checkpoint(family, seed, **options) for seed in (0, 1))
    workload, resident = Workload(branching_requests()[:6], 256), ResidentModel("cpu")
    weights = AutoModelForCausalLM.from_pretrained(later).state_dict()
    for folder, given in ((later, weights), (first, None), (later, weights)):
        with resident.holding(first, precision, given) as model:
            found = [each.total for each in workload.score(model)]
        fresh = workload.score(load_model(folder, precision, "cpu"))
        assert found == pytest.approx([each.total for each in fresh], abs=1e-5)
