"""The estimate of a training step's memory, beside its peak as traced on tensors with no data.

The kernels are the CPU's, which keep what CUDA's fused ones do. Nothing is compiled.
"""

import argparse
import dataclasses
import weakref
from typing import Any
from unittest import mock

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from shadows_core.models.attention import choose_attention_kernels
from train.architecture import transformers_config
from train.config import LaunchConfig, ModelConfig, TrainingConfig
from train.cost import size_of
from train.engines.hardware import choose_layout
from train.engines.memory import fixed_bytes, row_bytes
from train.engines.objective import Objective
from train.kernels import loss

CARD_BYTES = 85 * 10**9
PAPER = ModelConfig("qwen3", 32, 1024, 3584, 16, 8, 128)
SMOLLM2 = ModelConfig("llama", 30, 576, 1536, 9, 3)
GEMMA2 = dataclasses.replace(PAPER, architecture="gemma2")
MISTRAL = ModelConfig("mistral", 12, 768, 2176, 12, 4, options={"sliding_window": 1024})
#: The model, its vocabulary, the length of a row, the precision, and whether layers are recomputed.
CASES = {
    "paper": (PAPER, 32768, 4096, "bf16", False),
    "paper-recomputed": (PAPER, 32768, 4096, "bf16", True),
    "smollm2": (SMOLLM2, 49152, 2048, "float32", False),
    "gemma2": (GEMMA2, 32768, 2048, "bf16", False),
    "gemma2-recomputed": (GEMMA2, 32768, 4096, "bf16", True),
    "mistral": (MISTRAL, 32768, 8192, "bf16", False),
    "neox": (ModelConfig("gpt_neox", 12, 768, 3072, 12), 50304, 1024, "float32", False),
}


class Peak(TorchDispatchMode):
    """The most bytes that results of operators hold at once. torch's MemTracker takes minutes."""

    def __init__(self, held: list[torch.Tensor]) -> None:
        super().__init__()
        self._seen = weakref.WeakSet[Any]()
        self._now = self.most = 0
        self._count(held)

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        self._count(result if isinstance(result, list | tuple) else [result])
        return result

    def _count(self, values: Any) -> None:
        for storage in (v.untyped_storage() for v in values if isinstance(v, torch.Tensor)):
            if storage not in self._seen:
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())

    def _add(self, size: int) -> None:
        self._now += size
        self.most = max(self.most, self._now)


def trace(
    shape: ModelConfig, vocabulary: int, length: int, precision: str, recomputed: bool
) -> tuple[int, float, int]:
    """The rows that the estimate chooses, its bytes for them, and the traced ones."""
    training = TrainingConfig(batch_size=512, sequence_length=length, precision=precision)
    launcher = LaunchConfig(activation_checkpointing=recomputed)
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        # Finding that out takes real logits.
        mock.patch.object(loss, "_logits_are_the_heads", lambda _: shape is not GEMMA2),
        mock.patch.dict(loss._CHUNK_LOGITS, cpu=loss._CHUNK_LOGITS["cuda"]),
        mock.patch("train.engines.objective.prefers_onednn", bool),
    ):
        model = AutoModelForCausalLM.from_config(transformers_config(shape, vocabulary, length))
        if recomputed:
            model.activation_checkpointing_enable()
        objective = Objective(model, precision, torch.device("cpu"), compiled=False)
        model.get_output_embeddings().skips_ignored = False
        size, unfused = size_of(model), objective.unfused()
        rows = choose_layout(size, training, launcher, CARD_BYTES, unfused).micro_batch_size
        # A later micro-batch of a later step finds gradients and AdamW's state in place.
        held = [torch.empty(size.parameters) for _ in ("exp_avg", "exp_avg_sq")]
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
            held += [parameter, parameter.grad]
        tokens = torch.zeros(rows, length, dtype=torch.long)
        with Peak(held) as peak:
            objective(tokens, input_ids=tokens)[0].backward()
    estimate = fixed_bytes(size, unfused, launcher)
    estimate += rows * row_bytes(size, unfused, training, launcher)
    return rows, estimate, peak.most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    choose_attention_kernels()
    print("| Case | Length | Precision | Rows | Estimate, GB | Traced, GB |")
    print("|---|--:|---|--:|--:|--:|")
    for name in parser.parse_args().cases:
        rows, estimate, traced = trace(*CASES[name])
        length, precision = CASES[name][2:4]
        figures = f"{rows} | {estimate / 1e9:.1f} | {traced / 1e9:.1f}"
        print(f"| {name} | {length:,} | {precision} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
