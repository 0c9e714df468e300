"""The tiny run that the checks train, and the same run in plain PyTorch."""

import csv
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from pipeline.doctor.check import Site
from train.config import ModelConfig, TrainingConfig, learning_rate
from train.model import initial_model
from train.plan import IGNORED, RunPlan

VOCABULARY = 128
MODEL = ModelConfig(layers=2, hidden_size=64, intermediate_size=128, heads=4, kv_heads=2)
TRAINING = TrainingConfig(
    steps=8, batch_size=16, sequence_length=128, max_grad_norm=0.5, checkpoints=(), save_every=3
)


@dataclass(frozen=True)
class Counting:
    """Rows that count upwards in strides. Each masks another number of targets."""

    #: The step whose batch never comes, so that the run can be killed before its end.
    stalls_at: int | None = None

    def __call__(self) -> "Counting":
        return self

    def batch(self, step: int, rows: slice = slice(None)) -> dict[str, np.ndarray]:
        while step == self.stalls_at:
            time.sleep(1)
        random, length = np.random.default_rng(step), TRAINING.sequence_length
        first, stride, masked = (
            random.integers(low, high, (TRAINING.batch_size, 1))
            for low, high in [(0, VOCABULARY), (1, 4), (0, length)]
        )
        tokens = (first + stride * np.arange(length + 1)) % VOCABULARY
        targets = np.where(np.arange(length) < masked, IGNORED, tokens[:, 1:])
        return {"input_ids": tokens[rows, :-1], "targets": targets[rows]}


@dataclass(frozen=True)
class Trained:
    losses: list[float]
    grad_norms: list[float]
    #: By name, what training added to each weight.
    changes: dict[str, torch.Tensor]

    @classmethod
    def read(cls, run: Path) -> "Trained":
        with (run / "log.csv").open() as file:
            rows = list(csv.DictReader(file))
        first, last = (load_file(run / f"step{n}/model.safetensors") for n in (0, TRAINING.steps))
        return cls(
            [float(row["loss"]) for row in rows],
            [float(row["grad_norm"]) for row in rows],
            {name: last[name] - first[name] for name in first},
        )

    def errors(self, expected: "Trained") -> tuple[float, float]:
        """Relative: the largest in a loss or a gradient's norm, and that of the weights' change."""
        ours, theirs = (np.array([run.losses, run.grad_norms]) for run in (self, expected))
        moved, should = (
            torch.cat([run.changes[name].flatten() for name in expected.changes])
            for run in (self, expected)
        )
        return float(np.abs(ours / theirs - 1).max()), float(
            (moved - should).norm() / should.norm()
        )


def tokenizer() -> Any:
    words = models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, unk_token="w0")
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words))


def trial_plan(site: Site, name: str, precision: Any = "float32") -> RunPlan:
    if not (site.folder / "tokenizer").exists():
        tokenizer().save_pretrained(site.folder / "tokenizer")
    return RunPlan(
        model=MODEL,
        training=replace(TRAINING, precision=precision),
        seed=0,
        open_batches=Counting(),
        data_fingerprint="counting",
        tokenizer=site.folder / "tokenizer",
        output=site.folder / name / "run",
        state=site.folder / name / "state",
    )


def plain_run(site: Site) -> Trained:
    """On the CPU in float32, with none of the trainer's engines or kernels."""
    model = initial_model(trial_plan(site, "plain")).train()
    first = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    groups = [
        {"params": [weight], "weight_decay": TRAINING.weight_decay * (weight.ndim > 1)}
        for weight in model.parameters()
    ]
    adam = torch.optim.AdamW(groups, betas=(TRAINING.beta1, TRAINING.beta2), eps=TRAINING.epsilon)
    losses, norms = [], []
    for step in range(TRAINING.steps):
        batch = {key: torch.tensor(array) for key, array in Counting().batch(step).items()}
        logits = model(input_ids=batch["input_ids"], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["targets"].flatten())
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), TRAINING.max_grad_norm or np.inf)
        for group in adam.param_groups:
            group["lr"] = learning_rate(TRAINING, step)
        adam.step()
        adam.zero_grad()
        losses.append(loss.item())
        norms.append(norm.item())
    changes = {name: weight.detach() - first[name] for name, weight in model.named_parameters()}
    return Trained(losses, norms, changes)
