"""How fast this machine's processor is, for a study of which nothing has run.

Training is timed in a process of its own, on a stand-in that is small enough for seconds, and the
answer is kept for the machine. Processor time is counted, so a busy machine gives an idle one's.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import yaml
from platformdirs import user_cache_path

from shadows_core.atomic import atomic_file
from shadows_core.errors import note
from shadows_core.fingerprint import fingerprint
from shadows_core.process import collect_rarely, spin_briefly, thread_limits
from shadows_core.schema import parse, plain
from train.config import LaunchConfig, ModelConfig, TrainingConfig
from train.cost import ModelSize, has_closed_form, model_size

_MOST_LAYERS, _MOST_WIDTH, _MOST_WORDS, _MOST_TOKENS = 2, 512, 4096, 1024
_SECONDS_A_TIMING, _PATIENCE_SECONDS = 0.3, 300
#: What the work in `slowness` takes on a machine for which the figures in `estimate.py` hold.
_USUAL_SECONDS = 0.009


@dataclass(frozen=True)
class Shape:
    """What is timed in the place of a model's training."""

    model: ModelConfig
    vocabulary: int
    training: TrainingConfig
    threads: int

    @classmethod
    def like(
        cls, model: ModelConfig, size: ModelSize, training: TrainingConfig, threads: int
    ) -> "Shape":
        """A small model is its own stand-in. Of a large one, a part gives the FLOP/s."""
        if model.pretrained or not has_closed_form(model) or model.hidden_size > _MOST_WIDTH:
            heads = max(1, min(size.hidden_size, _MOST_WIDTH) // 64)
            model = ModelConfig("qwen3", size.layers, 64 * heads, 192 * heads, heads)
        length = min(training.sequence_length, _MOST_TOKENS)
        timed = TrainingConfig(
            batch_size=min(training.batch_size, _MOST_TOKENS // length),
            sequence_length=length,
            precision=training.precision,
            optimizer=training.optimizer,
        )
        model = replace(model, layers=min(model.layers, _MOST_LAYERS))
        return cls(model, min(size.vocabulary, _MOST_WORDS), timed, threads)

    @property
    def path(self) -> Path:
        key = fingerprint([self, socket.gethostname(), _version("torch")])
        return user_cache_path("benchmark-shadows") / "speeds" / key

    def flops_a_second(self, training: TrainingConfig) -> float | None:
        """With the batches of `training`, if it was timed. The optimiser steps once a batch."""
        with suppress(OSError, ValueError):
            step, forward = json.loads(self.path.read_bytes())
            tokens, length = training.tokens // training.steps, self.training.sequence_length
            parts = tokens / (self.training.batch_size * length)
            flops = model_size(self.model, self.vocabulary, length).flops_per_token(length)
            return float(flops * tokens / (step + (parts - 1) * min(3 * forward, step)))
        return None


_version = cache(version)


def probe(shapes: Iterable[Shape]) -> None:
    """Time those that this machine has not. One that fails stays without a speed."""
    new = {shape.path: shape for shape in shapes if not shape.path.exists()}
    if new:
        note("Timing a few steps of training on this machine, once. That takes some seconds.")
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                input=json.dumps(plain(list(new.values()))).encode(),
                env=os.environ | thread_limits(max(shape.threads for shape in new.values())),
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
            )


@cache
def slowness() -> float:
    """How many times as long as usual Python takes here, which is what a stage's overhead is."""
    text = "".join(f"key{number}: [{number}, word]\n" for number in range(100))
    return _seconds(lambda: yaml.safe_load(text), 0.05) / _USUAL_SECONDS


def _seconds(work: Callable[[], object], within: float) -> float:
    """Of the fastest call. Processor time counts every thread, and the clock other programs."""
    taken = list[float]()
    while len(taken) < 3 or sum(taken[1:]) < within:
        clock, processor = time.perf_counter(), time.process_time()
        work()
        taken.append(min(time.perf_counter() - clock, time.process_time() - processor))
    return min(taken)


def _time(shape: Shape) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    from train.architecture import transformers_config
    from train.engines.ranks import Ranks
    from train.engines.setup import set_up

    torch.set_num_threads(shape.threads)
    rows, length = shape.training.batch_size, shape.training.sequence_length
    config = transformers_config(shape.model, shape.vocabulary, length)
    model = AutoModelForCausalLM.from_config(config)
    launcher, ranks = LaunchConfig(compile=False), Ranks(torch.device("cpu"))
    engine = set_up(model, shape.training, launcher, ranks).engine
    tokens = torch.randint(shape.vocabulary, (rows, length))
    batch = {"input_ids": tokens, "targets": tokens}
    step = _seconds(lambda: engine.step(batch, rows * length, 1e-4, (0,)), _SECONDS_A_TIMING)
    with torch.no_grad():
        forward = _seconds(lambda: model(tokens), _SECONDS_A_TIMING / 3)
    with atomic_file(shape.path) as scratch:
        scratch.write_text(json.dumps([step, forward]))


if __name__ == "__main__":
    collect_rarely()
    spin_briefly()
    for asked in json.load(sys.stdin):
        _time(parse(Shape, asked))
