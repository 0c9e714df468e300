"""Generated answers, with continuous batching.

Prompts of about one length form a *cohort*, which has its own keys and values. A step takes the
rows of all cohorts through the model together, and attention runs cohort by cohort. So little is
padded, an answer that ends leaves at once, and the next cohort joins as soon as there is room.
A prompt is read once, for its own answer and for the likelihood of its reference answer.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from diagnostics.benchmarks.engine.likelihood import batch_tokens, predict
from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.engine.requests import (
    Generated,
    Likelihood,
    Prompt,
    Request,
    Tokens,
    shared_length,
)
from diagnostics.benchmarks.engine.sampling import Answers
from shadows_core.progress import progress

_MOST_ROWS = 256
_CPU_CACHE_BYTES = 2**30
#: A longer text attends in blocks, or its mask would grow with the square of its length.
_QUERY_TOKENS = 512
#: The rows that fit at once are split into so many cohorts.
_COHORTS = 4
#: A batch, which is what a killed job has to repeat, has so many times the rows that fit at once.
_TURNS = 8


def generate_and_score(
    model: Model, tokenizer: Any, prompts: Sequence[Prompt], references: Mapping[Prompt, Request]
) -> tuple[list[Generated], dict[Request, Likelihood]]:
    """With the likelihoods of those `references` that could be read along with their prompts."""
    # The harness applies a model's own penalties, and only transformers' loop knows them.
    own_loop = model.maskable and model.module.generation_config.repetition_penalty in (None, 1)
    ends, different = end_tokens(model, tokenizer), list(dict.fromkeys(prompts))
    references = {p: r for p, r in references.items() if own_loop and _continues(r, p)}
    results: dict[Prompt, Generated] = {}
    likelihoods: dict[Request, Likelihood] = {}
    shown = 0

    def show(answered: int) -> None:
        nonlocal shown
        advance(len(results) + answered - shown)
        shown = len(results) + answered

    def answer(batch: list[Prompt], requests: Mapping[int, Request]) -> list[Any]:
        answers = Answers(batch[0].decoding, [prompt.seed for prompt in batch], tokenizer, ends)
        scored: list[tuple[float, bool]] = []
        if own_loop:
            with _attention_by_cohort(model):
                scored = _decode(model, batch, requests, answers, show)
        else:
            tokens = torch.tensor([prompt.tokens for prompt in batch], device=model.device)
            inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
            decode_with_transformers(model, inputs, answers)
        return [[vars(result) for result in answers.results()], scored]

    with progress("Generating", len(different)) as advance, torch.inference_mode():
        for batch in _batches(model, different, own_loop):
            requests = {row: references[p] for row, p in enumerate(batch) if p in references}
            key = repr([batch, requests]).encode()
            found, scored = model.pieces.get(key, partial(answer, batch, requests))
            results |= {p: Generated(**fields) for p, fields in zip(batch, found, strict=True)}
            if requests:
                logprobs, greedy = map(np.array, zip(*scored, strict=True))
                sizes = [len(request.tokens) - request.first for request in requests.values()]
                split = Likelihood.split(logprobs, greedy, sizes)
                likelihoods.update(zip(requests.values(), split, strict=True))
            show(0)
    return [results[prompt] for prompt in prompts], likelihoods


def _continues(request: Request, prompt: Prompt) -> bool:
    """The prompt's last token may differ, as where one token spans prompt and answer."""
    is_whole = not request.truncated and request.first < len(request.tokens)
    return is_whole and shared_length(request.tokens[:-1], prompt.tokens) >= len(prompt.tokens) - 1


def end_tokens(model: Model, tokenizer: Any) -> set[int]:
    stated = model.module.generation_config.eos_token_id
    ends = [*(stated if isinstance(stated, list) else [stated]), tokenizer.eos_token_id]
    return {token for token in ends if token is not None}


def _batches(model: Model, prompts: Sequence[Prompt], own_loop: bool) -> Iterator[list[Prompt]]:
    """Longest first, so that a lack of memory shows at once."""

    def group(prompt: Prompt) -> tuple[str, int]:
        return repr(prompt.decoding), 0 if own_loop else -len(prompt.tokens)

    ordered = sorted(prompts, key=lambda prompt: (group(prompt), -len(prompt.tokens)))
    for _, members in itertools.groupby(ordered, group):
        for first in members:
            size = _fitting_rows(model, first) * (_TURNS if own_loop else 1)
            yield [first, *itertools.islice(members, size - 1)]  # noqa: B031


def _fitting_rows(model: Model, longest: Prompt) -> int:
    fitting = _cache_tokens(model) // (len(longest.tokens) + longest.decoding.max_new_tokens)
    return model.batch_size or max(1, min(_MOST_ROWS, fitting))


def _cache_tokens(model: Model) -> int:
    """How many tokens' keys and values there is room for."""
    config = model.module.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    width = (getattr(config, "num_key_value_heads", None) or heads) * head_size
    room = _CPU_CACHE_BYTES
    if model.device.type == "cuda":
        room = torch.cuda.get_device_properties(model.device).total_memory // 4
    return int(room // (2 * config.num_hidden_layers * width * model.module.dtype.itemsize))


class _Cohort:
    """Rows that grow in step. Each is padding, a prompt and its answer."""

    def __init__(self, model: Model, lengths: Mapping[int, int], room: int) -> None:
        """By its number in the batch, how many tokens a row begins with; and how many may come."""
        self.rows, self._first_lengths = list(lengths), lengths
        self.length = max(lengths.values())
        padding = self.length - torch.tensor([*lengths.values()])
        #: For each row, which of its reserved places are no padding.
        self.real = (torch.arange(self.length + room) >= padding[:, None]).to(model.device)
        self._mask = self.real
        #: By layer, the keys and the values: [2, rows, heads, places, head size].
        self.stores: dict[int, Tensor] = {}

    def begin(self, layer: int, row: int, states: Tensor) -> None:
        """Keep the keys and values that the row begins with, which are the first of `states`."""
        if layer not in self.stores:
            shape = (2, len(self.rows), states.shape[2], self.real.shape[1], states.shape[4])
            self.stores[layer] = states.new_empty(shape)
        kept, own = self._first_lengths[row], self.stores[layer][:, self.rows.index(row)]
        own[:, :, : self.length - kept] = 0  # no mask hides a NaN
        own[:, :, self.length - kept : self.length] = states[:, 0, :, :kept]

    def grow(self, dtype: torch.dtype) -> Tensor:
        """Prepare for one more token a row, and give their positions."""
        self.length += 1
        real = self.real[:, : self.length]
        self._mask = torch.zeros_like(real, dtype=dtype).masked_fill_(~real, torch.finfo(dtype).min)
        return real.sum(dim=1, keepdim=True) - 1

    def attend(self, layer: Any, query: Tensor, states: Tensor, scaling: float) -> Tensor:
        """Keep the new tokens' keys and values, which are `states`, and attend to all so far."""
        filled, mask = self.stores[layer.layer_idx][:, :, :, : self.length], self._mask
        filled[:, :, :, -1:] = states
        output: Tensor = _sdpa(layer, query, *filled, mask[:, None, None], scaling=scaling)[0]
        return output

    def keep(self, rows: list[int]) -> None:
        """The memory of the other rows is freed."""
        kept = torch.tensor([self.rows.index(row) for row in rows], device=self.real.device)
        self.rows, self.real = rows, self.real[kept]
        for layer, old in self.stores.items():
            self.stores[layer] = new = old.new_empty(2, len(rows), *old.shape[2:])
            new[:, :, :, : self.length] = old[:, kept, :, : self.length]


@dataclass(frozen=True)
class _Reading:
    """Texts with which rows of a cohort begin, end to end in one row, so that none is padded."""

    cohort: _Cohort
    #: By row, its tokens after those of `start`, which all rows share.
    sizes: Mapping[int, int]
    start: _Cohort | None
    rows = (0,)

    def attend(self, layer: Any, query: Tensor, states: Tensor, scaling: float) -> Tensor:
        sizes, outputs = list(self.sizes.values()), []
        texts = zip(self.sizes, query.split(sizes, 2), states.split(sizes, 3), strict=True)
        for row, queries, own in texts:
            own = torch.cat([self.start.stores[layer.layer_idx], own], 3) if self.start else own
            self.cohort.begin(layer.layer_idx, row, own)
            end = own.shape[3] - queries.shape[2]
            for block in queries.split(_QUERY_TOKENS, 2):
                before, end = end, end + block.shape[2]
                mask = block.new_ones(1, 1, end - before, end, dtype=torch.bool).tril(before)
                outputs.append(_sdpa(layer, block, *own[:, :, :, :end], mask, scaling=scaling)[0])
        return torch.cat(outputs, 1)


def _attend(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, _: None, **options: Any
) -> tuple[Tensor, None]:
    cohorts, scaling = options["cohorts"], options["scaling"]
    sizes = [len(cohort.rows) for cohort in cohorts]
    parts = zip(cohorts, query.split(sizes), torch.stack([key, value]).split(sizes, 1), strict=True)
    return torch.cat([cohort.attend(layer, *own, scaling) for cohort, *own in parts]), None


_ATTENTION = AttentionInterface()
_ATTENTION.register("cohorts", _attend)
_sdpa = _ATTENTION["sdpa"]


@contextmanager
def _attention_by_cohort(model: Model) -> Iterator[None]:
    config = model.module.config
    usual, config._attn_implementation = config._attn_implementation, "cohorts"
    try:
        yield
    finally:
        config._attn_implementation = usual


def _step(model: Model, cohorts: Sequence[_Cohort], tokens: Sequence[int]) -> Tensor:
    """Add a token to each row of `cohorts`, and give each row's next logits."""
    output = model.module(
        input_ids=torch.tensor(tokens, device=model.device)[:, None],
        position_ids=torch.cat([cohort.grow(model.module.dtype) for cohort in cohorts]),
        cohorts=cohorts,
        use_cache=False,
    )
    logits: Tensor = output.logits[:, -1]
    return logits


def _prefill(
    model: Model,
    cohort: _Cohort,
    texts: Sequence[Tokens],
    requests: Mapping[int, Request],
    start: _Cohort | None = None,
) -> list[tuple[float, bool]]:
    """Read each row's text, or the request that continues it. All begin as `start` does.

    Returns what `predict` finds for each scored token of the requests, row after row.
    """
    shared, waiting, scored = start.length if start else 0, cohort.rows[::-1], []
    while waiting:
        tokens, positions, needed, targets = (list[int]() for _ in range(4))
        sizes: dict[int, int] = {}
        while waiting and len(tokens) < batch_tokens(model):
            request = requests.get(row := waiting.pop())
            text = request.tokens[:-1] if request else texts[row]
            tokens += text[shared:]
            positions += range(shared, len(text))
            sizes[row] = len(text) - shared
            if request:
                targets += request.tokens[request.first :]
                needed += range(len(tokens) - len(request.tokens) + request.first, len(tokens))
        ids, places = torch.tensor([[tokens], [positions]], device=model.device)
        reading = _Reading(cohort, sizes, start)
        inputs = {"input_ids": ids, "position_ids": places, "cohorts": [reading]}
        if targets:
            at = np.array(needed), np.arange(len(needed)), np.array(targets)
            scored += [*zip(*(each.tolist() for each in predict(model, inputs, *at)), strict=True)]
        else:
            model.module(**inputs, use_cache=False, logits_to_keep=1)
    return scored


def _decode(
    model: Model,
    prompts: Sequence[Prompt],
    requests: Mapping[int, Request],
    answers: Answers,
    show: Callable[[int], None],
) -> list[tuple[float, bool]]:
    """`prompts` come longest first. `show` is told how many have their answer.

    Returns what `_prefill` does. A prompt's last token is left to the first step of its answer.
    """
    texts, room = [prompt.tokens for prompt in prompts], answers.decoding.max_new_tokens
    ends = [len(texts[-1]), *(request.first for request in requests.values())]
    shared = min(shared_length(min(texts), max(texts)), min(ends) - 1)
    if start := _Cohort(model, {0: shared}, 0) if shared else None:
        _prefill(model, start, [texts[0][:shared]], {})
    most_rows, most_places = model.batch_size or _MOST_ROWS, _cache_tokens(model)
    cohorts: list[_Cohort] = []
    begun, scored = 0, []
    while cohorts or begun < len(texts):
        rows = [row for cohort in cohorts for row in cohort.rows]
        show(begun - len(rows))
        joining = range(begun, len(texts))
        if joining:
            fitting = min(len(texts), _fitting_rows(model, prompts[begun]))
            joining = joining[: -(-fitting // _COHORTS)]
        places = sum(c.real.numel() for c in cohorts) + sum(len(texts[r]) + room for r in joining)
        fits = len(rows) + len(joining) <= most_rows and (model.batch_size or places <= most_places)
        if joining and (fits or not cohorts):
            cohorts.append(_Cohort(model, {row: len(texts[row]) - 1 for row in joining}, room))
            scored += _prefill(model, cohorts[-1], texts, requests, start)
            begun = joining.stop
            continue
        latest = [(answers.tokens[row] or texts[row])[-1] for row in rows]
        answers.extend(_step(model, cohorts, latest), rows)
        cohorts = [cohort for cohort in cohorts if any(map(answers.is_open, cohort.rows))]
        for cohort in cohorts:
            if (still := list(filter(answers.is_open, cohort.rows))) != cohort.rows:
                cohort.keep(still)
    return scored


def decode_with_transformers(model: Model, inputs: Mapping[str, Tensor], answers: Answers) -> None:
    """For any family: transformers' loop, with our choice of tokens."""
    rows = list(range(len(inputs["input_ids"])))

    def force(_: Tensor, logits: Tensor) -> Tensor:
        chosen = answers.extend(logits, rows)
        return torch.full_like(logits, -torch.inf).scatter_(1, chosen[:, None], 0.0)

    def is_done(*_: Any, **__: Any) -> Tensor:
        return torch.tensor([not answers.is_open(row) for row in rows], device=model.device)

    model.module.generate(
        **inputs,
        max_new_tokens=answers.decoding.max_new_tokens,
        do_sample=False,
        num_beams=1,
        pad_token_id=0,
        logits_processor=[force],
        stopping_criteria=[is_done],
    )
