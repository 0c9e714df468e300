"""How the stages of a local study share the machine's cores and GPUs."""

import json
import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psutil

from pipeline.config.launcher import LauncherConfig
from pipeline.layout import Layout, Run
from shadows_core.errors import InputError
from shadows_core.process import asked_threads, machine_cores

if TYPE_CHECKING:
    from pipeline.execution.graph import Node

#: About what a stage of a small model takes at its peak.
_BYTES_A_JOB = 3 * 2**29
#: For larger models, whose work on the CPU does gain from threads and needs more memory.
_CORES_A_LARGE_JOB = 8
#: Up to this width, threads wait for each other at every operator. They gain little on an idle
#: machine, and on a busy one two are several times slower than one.
_SMALL_WIDTH = 256


@dataclass(frozen=True)
class Machine:
    cores: int
    free_bytes: int
    gpus: Sequence[str] = ()
    #: The user's OMP_NUM_THREADS, which the stages share.
    most_threads: int | None = None

    @classmethod
    def this(cls) -> "Machine":
        cores, free = machine_cores(), psutil.virtual_memory().available
        if (given := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdecimal():
            cores = min(cores, int(given))  # where Slurm pins no task, a job sees every core
        return cls(cores, free, visible_gpus(), asked_threads())

    def default_jobs(self, launcher: LauncherConfig, models_are_small: bool) -> int:
        """A job a core for small models; else one for each share of a GPU and for eight cores."""
        gpus = 0 if launcher.device == "cpu" else len(self.gpus)
        if models_are_small:
            jobs = self.cores // (1 if gpus else launcher.processes)
        else:
            jobs = min(self.cores, gpus * launcher.runs_per_gpu + self.cores // _CORES_A_LARGE_JOB)
        return max(1, min(jobs, self.free_bytes // _BYTES_A_JOB))

    def threads(self, side_by_side: int, model_is_small: bool = False) -> int:
        """For each of so many stages at a time."""
        if model_is_small and not self.most_threads:
            return 1
        return max(1, min(self.cores, self.most_threads or self.cores) // side_by_side)


def is_small(model: Mapping[str, Any]) -> bool:
    """By the fields of its `ModelConfig`."""
    return not model["pretrained"] and model["hidden_size"] <= _SMALL_WIDTH


def has_small_model(layout: Layout, run: Run) -> bool:
    """By the run's spec, which is read as plain JSON because every stage asks as it starts."""
    with suppress(OSError, ValueError, KeyError):
        settings = json.loads(layout.spec("train", run).read_bytes())["settings"]
        return is_small(settings.get("run", settings)["model"])
    return False


def visible_gpus() -> list[str]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        found = subprocess.run(query, capture_output=True, text=True)
        listed = "" if found.returncode else found.stdout
    return [gpu for gpu in (listed or "").replace(",", " ").split() if gpu != "-1"]


def gpus_wanted(node: "Node", launcher: LauncherConfig, gpus: int) -> int:
    """Training takes one a process, scoring takes one, and other stages what Slurm would give."""
    if not gpus or launcher.device == "cpu":
        return 0
    if node.stage == "train":
        return launcher.processes
    return int(node.stage == "evaluate" or bool(launcher.slurm.resources(node.stage).gpus))


def gpu_shares(node: "Node", launcher: LauncherConfig, free: Counter[str]) -> Counter[str] | None:
    """What a stage takes of the `free` shares of each GPU; None if it has to wait.

    A GPU has `runs_per_gpu` shares. A run takes one, where most are free; other stages take all.
    """
    count = gpus_wanted(node, launcher, len(free))
    each = 1 if node.stage == "train" else launcher.runs_per_gpu
    taken = Counter({gpu: each for gpu, left in free.most_common(count) if left >= each})
    return taken if len(taken) == count else None


def check_fits(launcher: LauncherConfig) -> None:
    gpus = len(visible_gpus())
    if launcher.nodes > 1:
        raise InputError("--local uses one machine. Set launcher.nodes=1, or leave --local out.")
    if launcher.device != "cpu" and 0 < gpus < launcher.processes:
        raise InputError(f"launcher.processes is {launcher.processes}, with {gpus} GPUs. Lower it.")
