"""Log-likelihoods of continuations."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from diagnostics.benchmarks.engine.model import Model
from diagnostics.benchmarks.engine.packing import Batch, Ints, pack
from diagnostics.benchmarks.engine.requests import Likelihood, Request, Tokens
from shadows_core.progress import progress

# A CPU is fastest while a batch's activations stay in its cache; a GPU needs more to be busy.
_CPU_BATCH_ACTIVATIONS = 2**18
_LEAST_BATCH_TOKENS = 512
_ACCELERATOR_BATCH_TOKENS = 8192


def batch_tokens(model: Model) -> int:
    if model.device.type != "cpu":
        return _ACCELERATOR_BATCH_TOKENS
    width: int = model.module.get_input_embeddings().weight.shape[1]
    return max(_LEAST_BATCH_TOKENS, _CPU_BATCH_ACTIVATIONS // width)


class Workload:
    """Requests that are laid out once, and then scored on any number of checkpoints."""

    def __init__(self, requests: Sequence[Request], context: int) -> None:
        self._requests, self._context = tuple(requests), context
        self._packed: dict[object, list[Batch]] = {}

    def score(
        self, model: Model, known: Mapping[Request, Likelihood] | None = None
    ) -> list[Likelihood]:
        """Those that are `known` are not computed again."""
        given = [known.get(request) if known else None for request in self._requests]
        rest = tuple(r for r, found in zip(self._requests, given, strict=True) if not found)
        if (key := (rest, self._context)) not in model.memo:
            model.memo[key] = self._score(model, rest) if rest else []
        computed = iter(model.memo[key])
        return [found or next(computed) for found in given]

    def _score(self, model: Model, requests: tuple[Request, ...]) -> list[Likelihood]:
        layout = (model.maskable, batch_tokens(model), model.batch_size)
        if (batches := self._packed.get((requests, layout))) is None:
            batches = self._packed[requests, layout] = pack(requests, self._context, *layout)

        sizes = [len(request.tokens) - request.first for request in requests]
        logprobs, greedy = np.zeros(sum(sizes)), np.zeros(sum(sizes), bool)
        cache_of = lru_cache(maxsize=1)(partial(_read_prefix, model))
        with progress("Scoring", sum(batch.tokens.size for batch in batches)) as advance:
            for batch in batches:
                logprobs[batch.places], greedy[batch.places] = _predicted(model, batch, cache_of)
                advance(batch.tokens.size)
        return Likelihood.split(logprobs, greedy, sizes)


class _PrefixLayer(DynamicLayer):
    """The keys and values of a prefix, put before those of each row, which it does not keep."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()
        self._states = (keys, values)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        pairs = zip(self._states, (key_states, value_states), strict=True)
        return tuple(torch.cat([old.expand(len(new), -1, -1, -1), new], 2) for old, new in pairs)

    def get_seq_length(self) -> int:
        return self._states[0].shape[2]


@torch.inference_mode()
def _read_prefix(model: Model, prefix: Tokens) -> Cache:
    cache: Any = DynamicCache()
    tokens = torch.tensor([prefix], device=model.device)
    model.module(input_ids=tokens, cache=cache, use_cache=True, logits_to_keep=1)
    return Cache(layers=[_PrefixLayer(layer.keys, layer.values) for layer in cache.layers])


def _predicted(model: Model, batch: Batch, cache_of: Callable[[Tokens], Cache]) -> Any:
    def compute() -> list[Any]:
        inputs = _inputs(model, batch) | ({"cache": cache_of(batch.prefix)} if batch.prefix else {})
        found = predict(model, inputs, batch.needed, batch.sources, batch.targets)
        return [values.tolist() for values in found]

    arrays = (batch.tokens, batch.positions, batch.needed, batch.sources, batch.targets)
    shapes = repr([*(array.shape for array in arrays), *batch.prefix]).encode()
    return model.pieces.get(b"".join([shapes, *(array.tobytes() for array in arrays)]), compute)


@torch.inference_mode()
def predict(
    model: Model, inputs: Mapping[str, Any], needed: Ints, sources: Ints, targets: Ints
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each target's log-probability, and whether it is the likeliest token there.

    The last three arguments are as in a `Batch`.
    """
    at, source, target = (torch.from_numpy(a).to(model.device) for a in (needed, sources, targets))
    logprobs = torch.log_softmax(_logits_at(model.module, inputs, at), dim=-1, dtype=torch.float32)
    chosen, best = logprobs[source, target], logprobs.amax(dim=-1)[source]
    return chosen.cpu().double().numpy(), (chosen >= best).cpu().numpy()


def _inputs(model: Model, batch: Batch) -> dict[str, Any]:
    def tensor(array: Ints) -> torch.Tensor:
        return torch.from_numpy(array).to(model.device)

    inputs = {"input_ids": tensor(batch.tokens)}
    if batch.ends is not None:
        inputs["position_ids"] = tensor(batch.positions)
        mask = _tree_mask(tensor(batch.ends), model.module.dtype)
        inputs["attention_mask"] = torch.nn.functional.pad(mask, (len(batch.prefix), 0))
    return inputs


def _tree_mask(ends: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    index = torch.arange(ends.shape[1], device=ends.device)
    query, key = index[:, None], index[None, :]
    hidden = (key > query) | (query >= ends[:, None, None, :])
    mask = torch.zeros(hidden.shape, dtype=dtype, device=ends.device)
    return mask.masked_fill_(hidden, torch.finfo(dtype).min)


def _logits_at(
    module: Any, inputs: Mapping[str, torch.Tensor], needed: torch.Tensor
) -> torch.Tensor:
    """Logits of the needed tokens only, which spares most of the output layer's work and memory.

    The choice is made on the way into that layer, so whatever a family does to its logits
    afterwards, such as scaling or capping them, still happens.
    """
    selected = False

    def select(_: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
        nonlocal selected
        selected = True
        return (arguments[0].flatten(0, 1)[needed][None],)

    # A family with no such layer, or one that does not call it, gives all its logits.
    head = module.get_output_embeddings() or torch.nn.Identity()
    with head.register_forward_pre_hook(select):
        logits: torch.Tensor = module(**inputs, use_cache=False).logits
    return logits[0] if selected else logits.flatten(0, 1)[needed]
