"""Slurm's commands. None of them needs accounting."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.layout import Layout
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint

_SECONDS_TO_WIND_DOWN = 300
_ENDED = frozenset(
    [
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    ]
)


@dataclass(frozen=True)
class SlurmJob:
    id: str
    #: The stage's name in DVC.
    name: str
    state: str
    #: Why it is pending.
    reason: str


def job_name(layout: Layout, name: str) -> str:
    """The part after the dot tells this study's jobs from all others."""
    return f"{name}.{fingerprint(str(layout.root))[:10]}"


def require(program: str) -> None:
    if not shutil.which(program):
        raise InputError(
            f"There is no `{program}` on the PATH. Run this on a login node of a Slurm "
            "cluster, or on this machine with `shadows submit --local -j N`."
        )


def call(command: Sequence[str], layout: Layout | None = None, text: str | None = None) -> str:
    """The output of a Slurm command, run in the study's folder if there is a `layout`."""
    require(command[0])
    # SQUEUE_PARTITION and the like would hide jobs, and SCANCEL_ ones would spare them.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    folder = layout.root if layout else None
    done = subprocess.run(
        command, input=text or "", capture_output=True, text=True, cwd=folder, env=environment
    )
    if done.returncode:
        raise InputError(" ".join(done.stderr.split()) or f"{command[0]} failed.")
    return done.stdout


def queue(layout: Layout) -> list[SlurmJob]:
    """This study's jobs that have not ended."""
    jobs, suffix = [], job_name(layout, "")
    listing = call(["squeue", "--all", "--noheader", f"--user={os.getuid()}", "-o", "%i|%T|%j|%r"])
    for line in listing.splitlines():
        id_, state, name, reason = [*line.split("|", 3), "", "", ""][:4]
        if name.endswith(suffix) and state not in _ENDED:
            jobs.append(SlurmJob(id_, name.removesuffix(suffix), state, reason))
    return jobs


def settled_queue(layout: Layout) -> list[SlurmJob]:
    """The queue, once no job is between running and whatever comes next for it."""
    deadline = time.monotonic() + _SECONDS_TO_WIND_DOWN
    jobs = queue(layout)
    while ending := [job.id for job in jobs if job.state == "COMPLETING"]:
        if time.monotonic() > deadline:
            raise InputError(f"Slurm is still ending job {ending[0]}. Try again when it is gone.")
        time.sleep(0.5)
        jobs = queue(layout)
    return jobs


def submit_held(layout: Layout, script: str, after: Iterable[str]) -> str:
    """Queue a job that cannot start until it is released and the jobs `after` have succeeded."""
    ids = ":".join(after)
    waiting = [f"--dependency=afterok:{ids}", "--kill-on-invalid-dep=yes"] if ids else []
    printed = call(["sbatch", "--parsable", "--hold", *waiting], layout, script)
    return printed.strip().splitlines()[-1].partition(";")[0]


def release(ids: Sequence[str]) -> None:
    if ids:
        call(["scontrol", "release", ",".join(ids)])


def cancel(ids: Iterable[str]) -> None:
    # The tasks of an array are listed as 12_3 or 12_[4-9]; 12 stands for all of them.
    if whole := sorted({id_.partition("_")[0] for id_ in ids}):
        call(["scancel", "--quiet", *whole])


def requeue_if_running(id_: str) -> None:
    """A job that was cancelled must stay so, and one that was preempted is on its way already."""
    if call(["squeue", "--noheader", f"--jobs={id_}", "-o", "%T"]).strip() == "RUNNING":
        call(["scontrol", "requeue", id_])
