"""Tensors to and from checkpoints and saves.

A save holds whole tensors under their names, so a run can resume under any other launcher.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from shadows_core.formats import Format
from train.engine import MOMENTS, Engine
from train.errors import TrainingError
from train.history import StepRecord
from train.state import RunState

HISTORY = Format("benchmark-shadows-history", 1)


@contextmanager
def writing(state: RunState) -> Iterator[None]:
    """Turn a failure to write into a message."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise TrainingError(
            f"Training stopped, as it cannot write to {state.root} or {state.output}: {error}. "
            "If the disk or your quota is full, free some space. Every finished checkpoint and "
            "save is kept, and running again continues from the last save."
        ) from None


def write_checkpoint(
    state: RunState, step: int, model: Any, weights: dict[str, torch.Tensor], tokenizer: Path
) -> None:
    """An ordinary Hugging Face folder, tokenizer included."""
    with writing(state), state.new_checkpoint(step) as folder:
        shutil.copytree(tokenizer, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        model.save_pretrained(folder, state_dict=weights)


def write_save(state: RunState, engine: Engine, history: Sequence[StepRecord]) -> None:
    """Collective. The writer holds one of the three sets of tensors at a time."""
    with ExitStack() as stack:
        folder = None
        if engine.ranks.writes:
            stack.enter_context(writing(state))
            folder = stack.enter_context(state.new_save(len(history)))
            write_history(folder, history)
        for part in ("weights", *MOMENTS):
            tensors = engine.weights() if part == "weights" else engine.moments(part)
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


def load_weights(save: Path, model: Any) -> None:
    """Into a model that no engine has taken yet."""
    state = model.state_dict()
    with safe_open(save / "weights.safetensors", "pt") as file:
        for name in file.keys():  # noqa: SIM118 (not a dict)
            state[name].copy_(file.get_tensor(name))


def load_moments(save: Path, engine: Engine, steps: int) -> None:
    for key in MOMENTS:
        with safe_open(save / f"{key}.safetensors", "pt") as file:
            engine.load_moments(key, file.get_tensor, steps)
