"""Generated answers, with continuous batching.

Prompts of about one length form a *cohort*, which has its own keys and values. A step takes the
rows of all cohorts through the model together, and attention runs cohort by cohort. So little is
padded, an answer that ends leaves at once, and the next cohort joins as soon as there is room.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.engine.requests import Generated, Prompt, Tokens, shared_length
from diagnostics.benchmarks.engine.sampling import Answers
from shadows_core.progress import progress

_MOST_ROWS = 256
_CPU_CACHE_BYTES = 2**30
_PREFILL_TOKENS = 2048
#: The rows that fit at once are split into so many cohorts.
_COHORTS = 4
#: A batch, which is what a killed job has to repeat, has so many times the rows that fit at once.
_TURNS = 8


def generate(model: Model, tokenizer: Any, prompts: Sequence[Prompt]) -> list[Generated]:
    # The harness applies a model's own penalties, and only transformers' loop knows them.
    own_loop = model.maskable and model.module.generation_config.repetition_penalty in (None, 1)
    ends, different = end_tokens(model, tokenizer), list(dict.fromkeys(prompts))
    results: dict[Prompt, Generated] = {}
    shown = 0

    def show(answered: int) -> None:
        nonlocal shown
        advance(len(results) + answered - shown)
        shown = len(results) + answered

    def answer(batch: list[Prompt]) -> list[dict[str, Any]]:
        answers = Answers(batch[0].decoding, [prompt.seed for prompt in batch], tokenizer, ends)
        if own_loop:
            with _attention_by_cohort(model):
                _decode(model, batch, answers, show)
        else:
            tokens = torch.tensor([prompt.tokens for prompt in batch], device=model.device)
            inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
            decode_with_transformers(model, inputs, answers)
        return [vars(result) for result in answers.results()]

    with progress("Generating", len(different)) as advance, torch.inference_mode():
        for batch in _batches(model, different, own_loop):
            found = model.pieces.get(repr(batch).encode(), partial(answer, batch))
            results |= {p: Generated(**fields) for p, fields in zip(batch, found, strict=True)}
            show(0)
    return [results[prompt] for prompt in prompts]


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
    """Rows that grow in step. Each is a shared start, padding, the rest of a prompt, its answer."""

    def __init__(self, rows: list[int], real: Tensor, start: "_Cohort | None" = None) -> None:
        #: Their numbers in the batch; and for each, which of its reserved places are no padding.
        self.rows, self.real = rows, real
        self.length: int = start.length if start else 0
        self._start, self._mask = start, real
        #: By layer, the keys and the values: [2, rows, heads, places, head size].
        self._stores: dict[int, Tensor] = {}

    def grow(self, count: int, dtype: torch.dtype) -> Tensor:
        """Prepare for so many more tokens a row, and give their positions."""
        self.length += count
        real, places = self.real[:, : self.length], torch.arange(self.length).to(self.real.device)
        seen = real[:, None, None, :] & (places <= places[-count:, None])
        self._mask = torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, torch.finfo(dtype).min)
        return (real.cumsum(dim=1)[:, -count:] - 1).clamp(min=0)

    def attend(self, layer: Any, query: Tensor, states: Tensor, scaling: float) -> Tensor:
        """Keep the new tokens' keys and values, which are `states`, and attend to all so far."""
        if (store := self._stores.get(layer.layer_idx)) is None:
            store = states.new_empty(*states.shape[:3], self.real.shape[1], states.shape[4])
            self._stores[layer.layer_idx] = store
            if self._start:
                store[:, :, :, : self._start.length] = self._start._stores[layer.layer_idx]
        filled = store[:, :, :, : self.length]
        filled[:, :, :, -states.shape[3] :] = states
        output: Tensor = _ATTENTION["sdpa"](layer, query, *filled, self._mask, scaling=scaling)[0]
        return output

    def keep(self, rows: list[int]) -> None:
        """The memory of the other rows is freed."""
        kept = torch.tensor([self.rows.index(row) for row in rows], device=self.real.device)
        self.rows, self.real = rows, self.real[kept]
        for layer, old in self._stores.items():
            self._stores[layer] = new = old.new_empty(2, len(rows), *old.shape[2:])
            new[:, :, :, : self.length] = old[:, kept, :, : self.length]


def _attend(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, _: None, **options: Any
) -> tuple[Tensor, None]:
    cohorts, scaling = options["cohorts"], options["scaling"]
    sizes = [len(cohort.rows) for cohort in cohorts]
    parts = zip(cohorts, query.split(sizes), torch.stack([key, value]).split(sizes, 1), strict=True)
    return torch.cat([cohort.attend(layer, *own, scaling) for cohort, *own in parts]), None


_ATTENTION = AttentionInterface()
_ATTENTION.register("cohorts", _attend)


@contextmanager
def _attention_by_cohort(model: Model) -> Iterator[None]:
    config = model.module.config
    usual, config._attn_implementation = config._attn_implementation, "cohorts"
    try:
        yield
    finally:
        config._attn_implementation = usual


def _forward(model: Model, cohorts: Sequence[_Cohort], tokens: Tensor) -> Tensor:
    """Add `tokens` to the rows of `cohorts`, and give each row's next logits."""
    positions = [cohort.grow(tokens.shape[1], model.module.dtype) for cohort in cohorts]
    output = model.module(
        input_ids=tokens.to(model.device),
        position_ids=torch.cat(positions),
        cohorts=cohorts,
        use_cache=False,
        logits_to_keep=1,
    )
    logits: Tensor = output.logits[:, -1]
    return logits


def _prefill(
    model: Model, texts: Mapping[int, Tokens], room: int, start: _Cohort | None = None
) -> tuple[_Cohort, Tensor]:
    """Read `texts`, which begin as `start` does, and reserve `room` more places for each."""
    shared, width = start.length if start else 0, max(map(len, texts.values()))
    tokens = torch.tensor([(0,) * (width - len(text)) + text[shared:] for text in texts.values()])
    real = torch.ones(len(texts), width + room, dtype=torch.bool)
    for row, text in zip(real, texts.values(), strict=True):
        row[shared : shared + width - len(text)] = False
    cohort = _Cohort(list(texts), real.to(model.device), start)
    for piece in tokens.split(max(1, _PREFILL_TOKENS // len(texts)), dim=1):
        logits = _forward(model, [cohort], piece)
    return cohort, logits


def _decode(
    model: Model, prompts: Sequence[Prompt], answers: Answers, show: Callable[[int], None]
) -> None:
    """`prompts` come longest first. `show` is told how many have their answer."""
    texts, room = [prompt.tokens for prompt in prompts], answers.decoding.max_new_tokens
    shared = min(shared_length(min(texts), max(texts)), len(texts[-1]) - 1)
    start = _prefill(model, {0: texts[0][:shared]}, 0)[0] if shared else None
    most_rows, most_places = model.batch_size or _MOST_ROWS, _cache_tokens(model)
    cohorts: list[_Cohort] = []
    begun = 0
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
            cohort, logits = _prefill(model, {row: texts[row] for row in joining}, room, start)
            cohorts, rows, begun = [*cohorts, cohort], cohort.rows, joining.stop
        else:
            logits = _forward(model, cohorts, torch.tensor([answers.tokens[r][-1:] for r in rows]))
        answers.extend(logits, rows)
        cohorts = [cohort for cohort in cohorts if any(map(answers.is_open, cohort.rows))]
        for cohort in cohorts:
            if (still := list(filter(answers.is_open, cohort.rows))) != cohort.rows:
                cohort.keep(still)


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
