"""Spectra and scores on a device, against NumPy's SVD and plain transformers on the CPU."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from diagnostics.benchmarks.engine.generation import generate_and_score
from diagnostics.benchmarks.engine.likelihood import Workload
from diagnostics.benchmarks.engine.model import load_model
from diagnostics.benchmarks.engine.requests import Decoding, Prompt, Request, Tokens
from diagnostics.weights.devices import choose_solver
from diagnostics.weights.eigenvalues import effective_rank, squared_singular_values
from diagnostics.weights.power_law import fit_power_law
from pipeline.doctor.check import Failed, Site
from pipeline.doctor.trial import MODEL, VOCABULARY, tokenizer
from train.architecture import transformers_config

_SPECTRUM_TOLERANCE = 1e-8
#: In nats a token. Attending to the wrong tokens costs this model several.
_SCORE_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.5}
_CONTEXT, _NEW_TOKENS = 384, 32


def spectra(site: Site, device: str) -> str:
    site.require(device)
    random, solver, errors = np.random.default_rng(0), choose_solver(device, work=0), []
    for shape in [(384, 1024), (640, 256)]:
        matrix = random.standard_t(3, shape).astype(np.float32)  # heavy tails, as after training
        ours, theirs = (
            np.array([fit_power_law(values).alpha, effective_rank(values), values[-1]])
            for values in (
                squared_singular_values(matrix, solver),
                np.linalg.svdvals(matrix.astype(np.float64))[::-1].astype(np.float64) ** 2,
            )
        )
        errors.append(ours / theirs - 1)
    error = np.abs(errors).max()
    detail = (
        f"α, the effective rank and the largest eigenvalue differ from those of NumPy's SVD by "
        f"{error:.1e} (allowed: {_SPECTRUM_TOLERANCE:.0e})."
    )
    if not error <= _SPECTRUM_TOLERANCE:
        raise Failed(detail)
    return detail


def scores(site: Site, device: str) -> str:
    site.require(device)
    plain, words = _random_model(), tokenizer()
    plain.save_pretrained(site.folder / "scored")
    random = np.random.default_rng(0)

    def text(length: int) -> Tokens:
        return tuple(random.integers(1, VOCABULARY, length).tolist())

    examples = text(24)
    questions = [examples + text(length) for length in (3, 17, 40, 41, 104, 300)]
    requests = [Request(q + text(n), len(q)) for q in questions for n in (1, 5, 20)]
    prompts = [Prompt(question, Decoding(_NEW_TOKENS)) for question in questions]
    references = dict(zip(prompts, requests[1::3], strict=True))
    expected = np.concatenate([_logprobs(plain, r.tokens, r.first)[0] for r in requests])

    found, is_close = [], True
    for precision, allowed in _SCORE_TOLERANCES.items():
        model = load_model(site.folder / "scored", precision, device)  # type: ignore[arg-type]
        scored = Workload(requests, _CONTEXT).score(model)
        errors = [np.concatenate([each.logprobs for each in scored]) - expected]
        answers, known = generate_and_score(model, words, prompts, references)
        errors += [
            own.logprobs - _logprobs(plain, r.tokens, r.first)[0] for r, own in known.items()
        ]
        # Rounding may break a near tie otherwise, so each token is judged by its likelihood.
        for question, answer in zip(questions, answers, strict=True):
            tokens = (*question, *words.convert_tokens_to_ids(answer.text.split()))
            errors.append(np.subtract(*_logprobs(plain, tokens, len(question))))
        error = np.abs(np.concatenate(errors)).max()
        found.append(f"{error:.1e} nats in {precision} (allowed: {allowed:g})")
        is_close &= bool(error <= allowed)
    detail = (
        "Likelihoods and greedy answers differ from those of plain transformers on the CPU by "
        f"{' and '.join(found)}."
    )
    if not is_close:
        raise Failed(detail)
    return detail


def _random_model() -> Any:
    """Its weights are large enough for the context to matter."""
    shape = replace(MODEL, tie_embeddings=False, options={"initializer_range": 0.2})
    torch.default_generator.manual_seed(0)
    return AutoModelForCausalLM.from_config(transformers_config(shape, VOCABULARY, _CONTEXT)).eval()


@torch.no_grad()
def _logprobs(model: Any, tokens: Tokens, first: int) -> tuple[Any, Any]:
    """Of each token from `first` on, and of the likeliest token in its place."""
    row = torch.tensor(tokens)
    logprobs = model(row[None, :-1]).logits[0, first - 1 :].log_softmax(-1)
    return logprobs.gather(1, row[first:, None])[:, 0].numpy(), logprobs.amax(-1).numpy()
