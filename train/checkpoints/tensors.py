"""Tensors to and from checkpoints and resume checkpoints.

A resume checkpoint holds whole tensors under their names, so any other launcher can continue it.
"""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from shadows_core.formats import Format
from train.checkpoints.history import StepRecord
from train.engines.engine import Engine
from train.state import RunState

HISTORY = Format("benchmark-shadows-history", 1)


def tokenizer_files(tokenizer: Path) -> list[Path]:
    return sorted(path for path in tokenizer.iterdir() if path.is_file())


def save_checkpoint(
    state: RunState, step: int, model: Any, weights: dict[str, torch.Tensor], tokenizer: Path
) -> None:
    """An ordinary Hugging Face folder, tokenizer included."""
    with state.new_checkpoint(step) as folder:
        for path in tokenizer_files(tokenizer):
            shutil.copyfile(path, folder / path.name)
        model.save_pretrained(folder, state_dict=weights)


def save_resume_checkpoint(state: RunState, engine: Engine, history: Sequence[StepRecord]) -> None:
    """Collective."""
    step = history[-1].step
    with state.new_resume_checkpoint(step) if engine.ranks.writes else nullcontext() as folder:
        write_state(folder, engine, history)


def write_state(folder: Path | None, engine: Engine, history: Sequence[StepRecord]) -> None:
    """Collective. The writer, which alone has a folder, holds one set of tensors at a time."""
    if folder is not None:
        write_history(folder, history)
    for part in ("weights", *engine.state_keys):
        tensors = engine.weights() if part == "weights" else engine.optimizer_state(part)
        if folder is not None:
            save_file(_untied(tensors), folder / f"{part}.safetensors")
        del tensors


def _untied(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Each tensor once, under one of its names."""
    names = {id(tensor): name for name, tensor in tensors.items()}
    return {name: tensors[name].contiguous() for name in names.values()}


def write_history(folder: Path, history: Sequence[StepRecord]) -> None:
    HISTORY.write(folder / "history.json", {"steps": [astuple(record) for record in history]})


def read_history(folder: Path) -> list[StepRecord]:
    return [StepRecord(*row) for row in HISTORY.read(folder / "history.json")["steps"]]


def load_weights(folder: Path, model: Any) -> None:
    """Into a model that no engine has taken yet."""
    state = model.state_dict()
    with safe_open(folder / "weights.safetensors", "pt") as file:
        for name in file.keys():  # noqa: SIM118 (not a dict)
            state[name].copy_(file.get_tensor(name))


def load_optimizer_state(folder: Path, engine: Engine, steps: int) -> None:
    for key in engine.state_keys:
        with safe_open(folder / f"{key}.safetensors", "pt") as file:
            engine.load_optimizer_state(key, file.get_tensor, steps)
