"""Choices that follow from the machine. They use no timing, so a resumed run repeats them."""

import os
import platform
from importlib.metadata import version
from typing import Any

import torch
from accelerate.utils import check_cuda_p2p_ib_support

from shadows_core.errors import InputError
from shadows_core.models.attention import choose_attention_kernels
from shadows_core.models.gpus import best_device, has_gpus, why_no_cuda
from shadows_core.process import keep_freed_memory
from train.config import BatchLayout, LaunchConfig, TrainingConfig, batch_layout
from train.cost import ModelSize
from train.engines.memory import Unfused, activation_bytes, fixed_bytes, row_bytes

#: FLOPs of one process from which compiling pays.
_COMPILE_FROM = {"cpu": 1e14, "cuda": 3e16}
_CPU_ACTIVATION_BUDGET = 2**30
_USABLE_GPU_MEMORY = 0.8
#: The rest is for the CUDA context of each run, which torch's limit does not count.
_SHARED_GPU_MEMORY = 0.9
_ALL_FUSED = Unfused()
_COMPILER_NEEDS = {
    "cpu": "Python's headers and g++ (or name another compiler in CXX)",
    "cuda": "Python's headers, Triton and gcc (or name another compiler in CC)",
}
#: With a mask, cuDNN's attention can give NaN gradients for rows that end within a tile of this
#: width (pytorch/pytorch#196678).
_CUDNN_TILE = 128


def choose_device(launcher: LaunchConfig, local_rank: int = 0) -> torch.device:
    if launcher.device == "cpu":
        return torch.device("cpu")
    if cause := why_no_cuda():
        if launcher.device == "cuda" or (has_gpus() and launcher.world_size > 1):
            raise InputError(
                f"This run is meant for GPUs, but on {platform.node()} {cause} "
                "To train on CPUs, set launcher.device=cpu."
            )
        return torch.device(best_device())
    gpus = torch.cuda.device_count()
    if gpus < launcher.processes:
        raise InputError(
            f"launcher.processes is {launcher.processes}, but torch finds {gpus} GPUs on "
            f"{platform.node()}. Lower it, ask for more GPUs, or set launcher.device=cpu."
        )
    if not check_cuda_p2p_ib_support():  # consumer cards; Accelerate refuses them without this
        os.environ.setdefault("NCCL_P2P_DISABLE", "1")
        os.environ.setdefault("NCCL_IB_DISABLE", "1")
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def configure(device: torch.device, training: TrainingConfig, launcher: LaunchConfig) -> None:
    """Set this process's numerics, and its allocator."""
    if device.type == "cpu":
        keep_freed_memory()
        return
    precision = training.precision
    if precision != "float32" and torch.cuda.get_device_capability(device) < (8, 0):
        raise InputError(
            f"training.precision is {precision}, which {torch.cuda.get_device_name(device)} "
            "lacks. Use a newer GPU, or set training.precision=float32."
        )
    torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    torch.backends.cudnn.allow_tf32 = precision != "float32"
    choose_attention_kernels(cudnn=training.sequence_length % _CUDNN_TILE == 0)
    if launcher.runs_per_gpu > 1:  # a run that outgrows its share fails, and not its neighbour
        torch.cuda.set_per_process_memory_fraction(_SHARED_GPU_MEMORY / launcher.runs_per_gpu)
    if launcher.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)


def choose_layout(
    size: ModelSize,
    training: TrainingConfig,
    launcher: LaunchConfig,
    gpu_bytes: int | None,
    unfused: Unfused = _ALL_FUSED,
) -> BatchLayout:
    """The micro-batch that was asked for, or the largest that should fit."""
    if launcher.micro_batch_size is not None:
        most_rows = float(launcher.micro_batch_size)
    elif gpu_bytes is None:
        token_bytes = activation_bytes(size, training.precision, launcher.activation_checkpointing)
        most_rows = _CPU_ACTIVATION_BUDGET / token_bytes / training.sequence_length
    else:
        share = gpu_bytes / launcher.runs_per_gpu
        budget = _USABLE_GPU_MEMORY * share - fixed_bytes(size, unfused, launcher)
        most_rows = budget / row_bytes(size, unfused, training, launcher)
    return batch_layout(training.batch_size, launcher.world_size, int(most_rows))


def should_compile(flops: int, launcher: LaunchConfig, device_type: str) -> bool:
    if launcher.compile is not None:
        return launcher.compile
    is_long = flops / launcher.world_size >= _COMPILE_FROM[device_type]
    return is_long and not launcher.shards_weights


def why_no_compiling(device: torch.device) -> str | None:
    """What keeps torch.compile from building a kernel here, with the remedy; None if nothing."""
    try:
        torch.compile(_trial_kernel, dynamic=False)(torch.ones(64, device=device))
    except Exception as error:  # each compiler fails in a way of its own
        cause = " ".join(str(error).partition("\n\n")[0].split())[:300]
        return (
            f"torch.compile fails on {platform.node()} ({cause}). "
            f"Install {_COMPILER_NEEDS[device.type]}, or set launcher.compile=false."
        )
    return None


def _trial_kernel(values: torch.Tensor) -> torch.Tensor:
    return values.sin() + 1


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def versions(launcher: LaunchConfig) -> dict[str, Any]:
    names = ["torch", "transformers", "accelerate"]
    names += ["deepspeed"] if launcher.engine == "deepspeed" else []
    found = {name: version(name) for name in names}
    return {"python": platform.python_version(), **found, "cuda": torch.version.cuda}
