"""Tokens a second of our loop beside the transformers Trainer.

Both get the same model, batches, micro-batch, precision, device and threads. Each measurement is
a process of its own, as our allocator settings would otherwise help the Trainer too, and the two
take turns. The figure is the median step after a warm-up, as the median of the rounds. The
limit is the time of a step's matrix products alone.

    python perf/training.py wide 30m
    python perf/training.py wide --precision bf16 --compile
    python perf/training.py paper --precision bf16 --compile     # on a GPU
"""

import argparse
import dataclasses
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from limit import add_flags, profiler, seconds_in_products, spread

from train.config import LaunchConfig, ModelConfig, TrainingConfig
from train.plan import RunPlan


@dataclass(frozen=True)
class Size:
    model: ModelConfig
    vocabulary: int
    batch_size: int
    sequence_length: int
    steps: int


SIZES = {
    "laptop": Size(
        ModelConfig(layers=2, hidden_size=64, intermediate_size=192, heads=2), 2048, 8, 128, 120
    ),
    "wide": Size(ModelConfig(), 2048, 8, 128, 60),
    "30m": Size(
        ModelConfig(layers=8, hidden_size=512, intermediate_size=1536, heads=8), 8192, 4, 256, 8
    ),
    "paper": Size(
        ModelConfig(
            layers=32, hidden_size=1024, intermediate_size=3584, heads=16, kv_heads=8, head_size=128
        ),
        32768,
        16,
        4096,
        20,
    ),
}
WARMUP_STEPS = 3


@dataclass(frozen=True)
class RandomBatches:
    size: Size

    def __call__(self):
        return self

    def batch(self, step, rows=slice(None)):
        shape = (self.size.batch_size, self.size.sequence_length + 1)
        tokens = np.random.default_rng(step).integers(0, self.size.vocabulary, shape)[rows]
        return {"input_ids": tokens[:, :-1], "targets": tokens[:, 1:]}


def make_plan(size, precision, folder):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = models.WordLevel({str(n): n for n in range(size.vocabulary)}, unk_token="0")
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words)).save_pretrained(folder / "words")
    training = TrainingConfig(
        size.steps, size.batch_size, size.sequence_length, precision=precision, checkpoints=()
    )
    paths = (folder / name for name in ("words", "output", "state"))
    return RunPlan(size.model, training, 0, RandomBatches(size), "random", *paths)


def median_step(ends):
    return statistics.median(after - before for before, after in pairwise(ends[WARMUP_STEPS - 1 :]))


def ours(size, precision, compiled, clock):
    from shadows_core.formats import RUN
    from train.checkpoints.tensors import read_history
    from train.launch import launch

    ends = []

    def tracker():
        return nullcontext(lambda *_: ends.append(clock()))

    with tempfile.TemporaryDirectory() as folder:
        plan = dataclasses.replace(make_plan(size, precision, Path(folder)), trackers=(tracker,))
        launch(plan, LaunchConfig(compile=compiled, log_every=1))
        history = read_history(next(plan.state.glob("*/history.json")).parent)
        steady = history[WARMUP_STEPS:-1]
        waited = sum(step.waited for step in steady) / sum(step.seconds for step in steady)
        record = RUN.read(plan.output / "run.json")
    return median_step(ends[:-1]), waited, history[0].seconds, record  # the last step also saves


def products_a_step(size, precision):
    from train.launch import launch

    size, profile = dataclasses.replace(size, steps=WARMUP_STEPS + 3), profiler()
    at_step = iter([*[None] * (WARMUP_STEPS - 1), profile.start, None, profile.stop, None])

    def tracker():
        return nullcontext(lambda *_: (next(at_step, None) or int)())

    with tempfile.TemporaryDirectory() as folder:
        plan = dataclasses.replace(make_plan(size, precision, Path(folder)), trackers=(tracker,))
        launch(plan, LaunchConfig(compile=False, log_every=1))
    return [seconds / 2 for seconds in seconds_in_products(profile)]


def fit_with_trainer(plan, clock, **settings):
    """The trained model, and the time at the end of each step. `settings` are Trainer's."""
    import torch
    from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

    from train.model import initial_model

    ends, training, on_gpu = [], plan.training, torch.cuda.is_available()

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(clock())

    batches = map(plan.open_batches().batch, range(training.steps))
    rows = [torch.tensor(row) for batch in batches for row in batch["input_ids"]]
    arguments = TrainingArguments(
        plan.output,
        max_steps=training.steps,
        learning_rate=training.learning_rate,
        weight_decay=training.weight_decay,
        adam_beta2=training.beta2,
        bf16=training.precision == "bf16",
        tf32=training.precision != "float32" if on_gpu else None,
        use_cpu=not on_gpu,
        dataloader_pin_memory=on_gpu,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **{"per_device_train_batch_size": training.batch_size} | settings,
    )
    examples = [{"input_ids": row, "labels": row} for row in rows]
    peer = Trainer(initial_model(plan), arguments, train_dataset=examples, callbacks=[Clock()])
    peer.remove_callback(PrinterCallback)
    peer.train()
    return peer.model, ends


def trainer(size, precision, compiled, clock, hardware):
    with tempfile.TemporaryDirectory() as folder:
        _, ends = fit_with_trainer(
            make_plan(size, precision, Path(folder)),
            clock,
            per_device_train_batch_size=hardware["micro_batch_size"],
            gradient_accumulation_steps=hardware["accumulation"],
            torch_compile=compiled,
        )
    return median_step(ends)


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(name, size, options):
    from train.cost import peak_flops

    our_runs, peer_seconds = [], []
    for _ in range(options.rounds):
        our_runs.append(alone(ours, size, options.precision, options.compile, options.clock))
        hardware = our_runs[-1][-1]["hardware"]
        peer = (size, options.precision, options.compile_peer, options.clock, hardware)
        peer_seconds.append(alone(trainer, *peer))
    seconds, waited, first_step, record = sorted(our_runs, key=lambda run: run[0])[
        len(our_runs) // 2
    ]
    ratios = [peer / run[0] for peer, run in zip(peer_seconds, our_runs, strict=True)]
    tokens = size.batch_size * size.sequence_length
    print(
        f"{name}: {record['parameters'] / 1e6:.1f}M parameters, {options.precision}, {hardware}\n"
        f"  ours {tokens / seconds:,.0f} tokens/s, "
        f"Trainer {tokens / statistics.median(peer_seconds):,.0f}: {spread(ratios)}\n"
        f"  waiting for data {waited:.2%} of a step; first step {first_step:.1f} s"
    )
    if peak := peak_flops(hardware["device"], options.precision):
        print(f"  MFU {tokens / seconds * record['flops_per_token'] / peak:.1%}")
    else:
        products, attention = alone(products_a_step, size, options.precision)
        print(
            f"  a step takes {1000 * seconds:.1f} ms; its matrix products {1000 * products:.1f}, "
            f"and attention {1000 * attention:.1f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="+", choices=SIZES)
    parser.add_argument("--precision", default="float32", choices=["float32", "tf32", "bf16"])
    parser.add_argument("--compile", action="store_true", help="compile our loop")
    parser.add_argument("--compile-peer", action="store_true", help="compile the Trainer's")
    add_flags(parser)
    parser.add_argument("--steps", type=int)
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="count processor time; for one thread on a machine that is doing other work",
    )
    options = parser.parse_args()
    for name in options.sizes:
        size = dataclasses.replace(SIZES[name], steps=options.steps or SIZES[name].steps)
        measure(name, size, options)


if __name__ == "__main__":
    main()
