"""The batch script of a stage."""

import math
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from pipeline.config.launcher import LauncherConfig, Need, Resources
from pipeline.execution.job_records import log_path
from pipeline.execution.lifetime import SHADOWS
from pipeline.execution.slurm import client
from pipeline.layout import Layout
from shadows_core.errors import InputError

# Where Slurm pins no task, a job sees every core of its node. MKL and OpenBLAS follow OpenMP.
_THREADS = [
    f'export {name}="${{{name}:-$SLURM_CPUS_ON_NODE}}"'
    for name in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")
]

#: The job that queues deferred stages as room appears.
TOP_UP = "top-up"
_TOP_UP_NEED = Need(gigabytes=1, minutes=15)

#: sbatch's variables that would overrule an option, where they are not just named after it.
_RIVALS = {
    "--time": ("TIMELIMIT",),
    "--mem": ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"),
    "--gres": ("GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK"),
    "--requeue": ("REQUEUE", "NO_REQUEUE"),
    "--output": ("OUTPUT", "ERROR"),
}

#: `status` goes by a job's name and log, and each stage is one job, which is queued on hold.
_OURS = ("--job-name", "-J", "--output", "-o", "--open-mode", "--array", "-a", "--wait", "-W")

Flags = Sequence[tuple[str, str | None]]


@dataclass(frozen=True)
class Script:
    text: str
    #: The variables that sbatch must not see, since it prefers them to the script's lines.
    overruling: frozenset[str]


def resource_flags(resources: Resources) -> list[tuple[str, str | None]]:
    """sbatch's options, each with its value if it takes one."""
    named = {
        "--partition": resources.partition,
        "--account": resources.account,
        "--qos": resources.qos,
        "--time": resources.time,
        "--gres": f"gpu:{resources.gpus}" if resources.gpus else None,
        "--cpus-per-task": resources.cpus,
        "--mem": resources.memory,
    }
    flags: list[tuple[str, str | None]] = [(k, str(v)) for k, v in named.items() if v is not None]
    for flag in resources.flags:
        option, *value = re.split("[= ]", flag, maxsplit=1)
        flags.append((option, value[0] if value else None))
    return flags


def setup_lines(launcher: LauncherConfig, stage: str) -> list[str]:
    offline = ["export HF_HUB_OFFLINE=1 HF_DATASETS_OFFLINE=1"] if launcher.slurm.offline else []
    return [*_THREADS, *offline, *launcher.slurm.resources(stage).setup]


def overruling(resources: Resources, flags: Flags) -> frozenset[str]:
    """Any other variable, such as SBATCH_ACCOUNT where no account is set, keeps its effect."""
    options = [option for option, _ in flags] + ["--gres"] * (resources.gpus == 0)
    names = [n for o in options for n in _RIVALS.get(o, [o.lstrip("-").replace("-", "_").upper()])]
    return frozenset(f"SBATCH_{name}" for name in [*names, "WAIT", "ARRAY_INX"])


def job_script(layout: Layout, name: str, launcher: LauncherConfig, need: Need) -> Script:
    stage = name.partition("@")[0]
    flags = [
        ("--nodes", str(launcher.nodes if stage == "train" else 1)),
        ("--signal", f"B:USR2@{launcher.slurm.warning_seconds}"),
    ]
    # Until `shadows job` listens for the warning, it would end the job.
    setup = ["trap '' USR2", *setup_lines(launcher, stage)]
    resources = launcher.slurm.request(stage, need)
    if stage == "train":
        resources = _with_shards(resources, launcher.runs_per_gpu)
    return _script(layout, name, flags, resources, setup)


def _with_shards(resources: Resources, runs_per_gpu: int) -> Resources:
    """A run's resources, with its share of a GPU, which Slurm lends in shards where it has any."""
    if runs_per_gpu == 1 or not resources.gpus:
        return resources
    kind = str(resources.gpus).rpartition(":")[0]
    # Only a dry run gets here without Slurm.
    whole = _shards_a_gpu(resources.partition, kind) if shutil.which("sinfo") else runs_per_gpu
    if not whole:
        raise InputError(
            f"launcher.runs_per_gpu is {runs_per_gpu}, but `sinfo -o %G` lists no shards "
            f"{f'of the type {kind} ' * bool(kind)}for training's partition, so Slurm lends only "
            "whole GPUs there. Set it to 1, or share the GPUs of one job: "
            "sbatch --gres=gpu:1 -c 8 --wrap 'shadows submit --local'"
        )
    # Rounded up, since a run more on the GPU would not find its share of the memory.
    request = ":".join(filter(None, ["shard", kind, str(math.ceil(whole / runs_per_gpu))]))
    return replace(resources, gpus=0, flags=(f"--gres={request}", *resources.flags))


@cache
def _shards_a_gpu(partitions: str | None, kind: str) -> int:
    """The most on any node that the job could get, from lines such as `gpu:a100:4,shard:32`."""
    where = [f"--partition={partitions}"] if partitions else []
    lines = client.call(["sinfo", "--noheader", *where, "-o", "%P %G"]).splitlines()
    most = 0
    for partition, _, listed in (line.partition(" ") for line in lines):
        counts = Counter[str]()
        for name, of_kind, count in re.findall(r"\b(gpu|shard):(?:([^:,(]+):)?(\d+)", listed):
            counts[name] += int(count) if kind in ("", of_kind) else 0
        if counts["gpu"] and (partitions or partition.endswith("*")):
            most = max(most, math.ceil(counts["shard"] / counts["gpu"]))
    return most


def top_up_script(layout: Layout, launcher: LauncherConfig) -> Script:
    """It goes where reports go. It exports nothing, as the jobs that it queues would inherit it."""
    resources = replace(launcher.slurm.request("report", _TOP_UP_NEED), cpus=1)
    return _script(layout, TOP_UP, [("--nodes", "1")], resources, launcher.slurm.default.setup)


def _script(
    layout: Layout, name: str, own: Flags, resources: Resources, setup: Sequence[str]
) -> Script:
    for option, _ in resource_flags(resources):
        if (option if option.startswith("--") else option[:2]) in _OURS:
            raise InputError(
                f"launcher.slurm has the flag {option}, but each stage is one job, whose name and "
                "log `shadows status` goes by. Remove the flag. Logs are in work/jobs, and "
                "`shadows submit --wait` waits."
            )
    flags = [
        *own,
        ("--ntasks-per-node", "1"),
        ("--requeue", None),
        *resource_flags(resources),
        ("--job-name", client.job_name(layout, name)),
        ("--output", literal(str(log_path(layout, name)))),
        ("--open-mode", "append"),
    ]
    lines = [
        "#!/bin/bash",
        *(directive(option, value) for option, value in flags),
        "set -e",
        *setup,
        f"cd {shlex.quote(str(layout.root))}",
        f"exec {shlex.join([*SHADOWS, 'job', name])}",
    ]
    return Script("\n".join(lines) + "\n", overruling(resources, flags))


def literal(path: str) -> str:
    """Slurm reads % in a log's path as a pattern, unless the path has a backslash."""
    if not path.isprintable():
        raise InputError(f"Slurm cannot take the control character in {path!r}. Rename the folder.")
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def directive(option: str, value: str | None) -> str:
    if value is None:
        return f"#SBATCH {option}"
    if not re.fullmatch(r"[\w@%+=:,./-]+", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH {option}{'=' if option.startswith('--') else ' '}{value}"
