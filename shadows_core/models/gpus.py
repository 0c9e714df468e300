"""Whether torch can use the machine's GPUs."""

import os
import warnings
from pathlib import Path

from shadows_core.errors import note


def has_gpus() -> bool:
    """Whether NVIDIA GPUs are there for this process, whatever torch makes of them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return any(Path("/dev").glob("nvidia[0-9]*"))
    return listed.strip() not in ("", "-1", "NoDevFiles")


def why_no_cuda() -> str | None:
    """What keeps torch from using a GPU, with the remedy; None if nothing does."""
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Not device_count, which also counts GPUs whose driver is too old.
        if torch.cuda.is_available():
            return None
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build of it."
    return (
        f"torch is built for CUDA {torch.version.cuda}, which finds no GPU. Check that nvidia-smi "
        "lists one and shows that version or a later one. If it shows an earlier one, update the "
        "driver or install a build of torch for that version."
    )


def best_device() -> str:
    """`cuda` or `cpu`. It says so if that leaves GPUs idle."""
    if (cause := why_no_cuda()) is None:
        return "cuda"
    if has_gpus():
        note(f"This machine's GPUs stay idle, as {cause} To use CPUs, set launcher.device=cpu.")
    return "cpu"
