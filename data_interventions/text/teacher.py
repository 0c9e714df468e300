"""Answers of an instruction model, each independent of the others in its batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationConfig
from xxhash import xxh3_64_intdigest

from data_interventions.text.models import load_released
from shadows_core.errors import InputError

_SPARE_TOKENS = 16  # so that a very short text can be answered at all


@dataclass(frozen=True)
class Answer:
    text: str
    flaw: str | None = None


@dataclass(frozen=True)
class Teacher:
    tokenizer: Any
    model: Any
    stops: tuple[int, ...]

    def answer(
        self, texts: Sequence[str], prompt: str, max_growth: float, temperature: float, seed: int
    ) -> list[Answer]:
        before, after = self._frame(prompt)
        # A text that spells a control token must not become one.
        bodies = self.tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True)
        context = getattr(self.model.config, "max_position_embeddings", None) or math.inf
        prompts = [before + body + after for body in bodies["input_ids"]]
        limits = [math.ceil(max_growth * len(body)) + _SPARE_TOKENS for body in bodies["input_ids"]]
        fitting = [i for i in range(len(texts)) if len(prompts[i]) + limits[i] <= context]

        answers = [Answer("", "too long for the teacher")] * len(texts)
        if fitting:
            seeds = [xxh3_64_intdigest(texts[i].encode(), seed % 2**64) for i in fitting]
            outputs = self._generate(
                [prompts[i] for i in fitting], [limits[i] for i in fitting], temperature, seeds
            )
            for index, output in zip(fitting, outputs, strict=True):
                end = next((n for n, token in enumerate(output) if token in self.stops), None)
                text = self.tokenizer.decode(output[:end], skip_special_tokens=True).strip()
                answers[index] = Answer(text, "output cut off" if end is None else None)
        return answers

    def _frame(self, prompt: str) -> tuple[list[int], list[int]]:
        """The tokens before and after the document."""
        is_chat = bool(self.tokenizer.chat_template)
        if is_chat:
            prompt = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        before, _, after = prompt.partition("{text}")
        return (
            self.tokenizer.encode(
                before, add_special_tokens=not is_chat, split_special_tokens=False
            ),
            self.tokenizer.encode(after, add_special_tokens=False, split_special_tokens=False),
        )

    def _generate(
        self, prompts: list[list[int]], limits: list[int], temperature: float, seeds: list[int]
    ) -> list[list[int]]:
        device, width = self.model.device, max(map(len, prompts))
        ids = torch.tensor([[self.stops[0]] * (width - len(p)) + p for p in prompts], device=device)
        mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=device)
        ends = torch.tensor(limits, device=device) + width
        generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]

        def sample(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """The largest score after Gumbel noise is a sample, and each row has its own noise."""
            noise = [torch.empty_like(scores[0]).exponential_(generator=g) for g in generators]
            return scores / temperature - torch.stack(noise).log()

        outputs = self.model.generate(
            input_ids=ids,
            attention_mask=mask,
            max_new_tokens=max(limits),
            logits_processor=[sample] if temperature else None,
            stopping_criteria=[lambda so_far, *_, **__: so_far.shape[1] >= ends],
        )
        return [row[width : width + n] for row, n in zip(outputs.tolist(), limits, strict=True)]


@lru_cache(maxsize=1)
def load_teacher(name: str, revision: str | None, precision: str) -> Teacher:
    tokenizer, model = load_released(
        AutoModelForCausalLM, name, revision, precision, "teacher_rewrite"
    )
    own = model.generation_config.eos_token_id
    candidates = [*(own if isinstance(own, list) else [own]), tokenizer.eos_token_id]
    stops = tuple(dict.fromkeys(token for token in candidates if token is not None))
    if not stops:
        raise InputError(f'teacher_rewrite: "{name}" has no end-of-text token. Name another model.')
    # A release's own sampling settings and penalties would make answers depend on the padding.
    model.generation_config = GenerationConfig(eos_token_id=list(stops), pad_token_id=stops[0])
    return Teacher(tokenizer, model, stops)
