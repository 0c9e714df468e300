"""The libraries, the disk, the driver and the compiler."""

import fcntl
import importlib
import os
import platform
import shutil
import time
from pathlib import Path

from pipeline.doctor.check import Failed, Site, Skipped
from shadows_core.errors import InputError
from shadows_core.models.gpus import has_gpus, why_no_cuda

_TRIAL_BYTES = 2**25
_NEEDED = (
    "transformers.models.qwen3.modeling_qwen3",
    "train.run",
    "diagnostics.benchmarks.engine.generation",
)


def usable_gpus() -> int:
    import torch

    return 0 if why_no_cuda() else torch.cuda.device_count()


def libraries(_: Site) -> str:
    import accelerate
    import torch
    import transformers

    found = [f"{each.__name__} {each.__version__}" for each in (torch, transformers, accelerate)]
    found = [f"Python {platform.python_version()}", *found]
    try:
        for module in _NEEDED:
            importlib.import_module(module)
    except Exception as error:  # a library that was built for another torch raises what it likes
        cause: BaseException = error
        while cause.__cause__:  # transformers hides it behind advice of its own
            cause = cause.__cause__
        raise Failed(f"{module} does not import with {', '.join(found)}: {cause}.") from None
    return f"{', '.join(found)}."


def disk(site: Site) -> str:
    """What checkpoints and the study's locks rely on: flushing, renaming and hard links."""
    content, path = os.urandom(_TRIAL_BYTES), site.folder / "written"
    start = time.perf_counter()
    try:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        seconds = time.perf_counter() - start
        os.link(path.replace(site.folder / "renamed"), path)
    except OSError as error:
        raise Failed(
            f"Writing, renaming or linking a file in {site.folder.parent} fails ({error.strerror})."
        ) from None
    if path.read_bytes() != content:
        raise Failed(f"A file in {site.folder.parent} reads back otherwise than it was written.")
    free = shutil.disk_usage(site.folder).free
    return (
        f"It writes {_TRIAL_BYTES / seconds / 1e6:,.0f} MB/s, takes hard links, and has "
        f"{free / 1e9:,.0f} GB free."
    )


def flock(site: Site) -> str:
    path = site.folder / "lock"
    try:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            is_exclusive = is_locked(path)
    except OSError as error:
        raise Failed(
            f"The file system of {site.folder.parent} has no flock ({error.strerror})."
        ) from None
    if not is_exclusive:
        raise Failed(f"The file system of {site.folder.parent} gives one lock to two holders.")
    return "A lock keeps a second holder out."


def is_locked(path: Path) -> bool:
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def driver(site: Site) -> str:
    """A build of torch can see a GPU and yet have no kernels for it, so each must compute."""
    import torch

    if cause := why_no_cuda():
        if has_gpus():
            raise InputError(f"This machine has GPUs, but {cause}")
        raise Skipped("This machine shows no GPU.")
    for index in range(site.gpus):
        ones = torch.ones(64, 64, device=f"cuda:{index}")
        if (ones @ ones).sum().item() != 64**3:
            raise Failed(f"GPU {index} multiplies wrongly.")
    card = torch.cuda.get_device_properties(0)
    return (
        f"{site.gpus} × {card.name} with {card.total_memory / 1e9:.0f} GB, under CUDA "
        f"{torch.version.cuda}."
    )


def compiler(site: Site) -> str:
    import torch

    from train.engines.hardware import why_no_compiling

    if not site.gpus and not shutil.which(os.environ.get("CXX", "g++")):
        raise Skipped("There is no C++ compiler, so long runs on CPUs go uncompiled.")
    if cause := why_no_compiling(torch.device(site.device)):
        raise InputError(cause)
    return "torch.compile builds and runs a kernel."
