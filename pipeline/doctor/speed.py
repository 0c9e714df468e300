"""Steps of a preset's model: their memory against the estimate, and their speed."""

import time
from collections.abc import Callable
from typing import Any, Literal

import torch
from transformers import AutoModelForCausalLM

from pipeline.doctor.check import Failed, Site
from train.architecture import transformers_config
from train.config import LaunchConfig, ModelConfig, TrainingConfig
from train.cost import model_size
from train.engines.hardware import why_no_compiling
from train.engines.ranks import Ranks
from train.engines.setup import Setup, set_up

#: A model, its vocabulary, and the rows and length of a batch.
Shape = tuple[ModelConfig, int, int, int]
#: The first two are the presets'.
SHAPES: dict[str, Shape] = {
    "paper": (ModelConfig("qwen3", 32, 1024, 3584, 16, 8, 128), 32768, 16, 4096),
    "gpu": (ModelConfig("qwen3", 12, 768, 2176, 12, 4), 32768, 64, 1024),
    "small": (ModelConfig("qwen3", 2, 192, 512, 4), 2048, 8, 128),
}
_BYTES_FOR_PAPER = 39e9
_WARM_STEPS, _TIMED_STEPS = 2, 4
#: Of the FLOP/s of one large product. Below it, something other than arithmetic takes the time.
_LEAST_SHARE = 0.1


def memory(site: Site, device: str, name: str | None = None) -> str:
    site.require(device)
    name = name or _largest_shape(site)
    _, setup, step = prepare(site, SHAPES[name], LaunchConfig(compile=False))
    for _step in range(_WARM_STEPS):  # the first makes the optimiser's state
        step()
    peak = torch.cuda.max_memory_allocated()
    detail = (
        f"At the {name} shape, {setup.hardware['micro_batch_size']} rows took {peak / 1e9:.1f} GB, "
        f"and the estimate is {setup.estimated_bytes / 1e9:.1f} GB."
    )
    if peak > setup.estimated_bytes:
        raise Failed(detail)
    return detail


def speed(site: Site, name: str | None = None) -> str:
    if not site.gpus:
        torch.set_num_threads(1)
    compiled = bool(site.gpus) and why_no_compiling(torch.device("cuda")) is None
    name = name or _largest_shape(site)
    training, setup, step = prepare(site, SHAPES[name], LaunchConfig(compile=compiled))
    rate = setup.throughput.tokens_a_step / _seconds(site, step)
    flops = rate * setup.throughput.flops_per_token
    share = flops / _product_flops(site, training.precision)
    detail = (
        f"At the {name} shape in {training.precision}, {'' if compiled else 'un'}compiled, one "
        f"{'GPU' if site.gpus else 'core'} trains {rate:,.0f} tokens a second, which is "
        f"{share:.0%} of the FLOP/s of its matrix product (at least {_LEAST_SHARE:.0%})."
    )
    if peak := setup.throughput.peak_flops:
        size = model_size(*SHAPES[name][:2], training.sequence_length)
        causal = rate * size.flops_per_token(training.sequence_length // 2)
        detail += f" MFU is {flops / peak:.1%}, or {causal / peak:.1%} counted causally."
    if share < _LEAST_SHARE:
        raise Failed(detail)
    return detail


def _largest_shape(site: Site) -> str:
    if not site.gpus:
        return "small"
    is_large = torch.cuda.get_device_properties(0).total_memory >= _BYTES_FOR_PAPER
    return "paper" if is_large else "gpu"


def best_precision(site: Site) -> Literal["bf16", "float32"]:
    return "bf16" if site.gpus and torch.cuda.get_device_properties(0).major >= 8 else "float32"


def prepare(
    site: Site, shape: Shape, launcher: LaunchConfig, **settings: Any
) -> tuple[TrainingConfig, Setup, Callable[[], torch.Tensor]]:
    """The last is one step on random tokens. `settings` are further keys of training."""
    sizes, vocabulary, rows, length = shape
    training = TrainingConfig(
        batch_size=rows, sequence_length=length, precision=best_precision(site), **settings
    )
    model = AutoModelForCausalLM.from_config(transformers_config(sizes, vocabulary, length))
    ranks = Ranks(torch.device("cuda:0" if site.gpus else "cpu"))
    setup = set_up(model, training, launcher, ranks)
    tokens = torch.randint(vocabulary, (rows, length + 1))
    batch = {"input_ids": tokens[:, :-1].contiguous(), "targets": tokens[:, 1:].contiguous()}
    return training, setup, lambda: setup.engine.step(batch, rows * length, 1e-4, (0,))


def _product_flops(site: Site, precision: str) -> float:
    side, dtype = 8192 if site.gpus else 768, torch.bfloat16 if precision == "bf16" else None
    matrix = torch.randn(side, side, device=site.device, dtype=dtype)
    return 2 * side**3 / _seconds(site, lambda: matrix @ matrix)


def _seconds(site: Site, work: Callable[[], object]) -> float:
    """For one call. A CPU's are those of the process, so that a busy machine does not fail."""

    def now() -> float:
        if not site.gpus:
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    for _ in range(_WARM_STEPS):
        work()
    start = now()
    for _ in range(_TIMED_STEPS):
        work()
    return (now() - start) / _TIMED_STEPS
