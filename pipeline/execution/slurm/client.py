"""Slurm's commands. None of them needs accounting."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

from pipeline.execution.backend import QueuedJob
from pipeline.layout import Layout
from shadows_core.errors import InputError, note
from shadows_core.fingerprint import fingerprint

_SECONDS_TO_WIND_DOWN = 300
#: How long a controller may give no answer: to a person, and to a job, which has more to lose.
_PATIENCE_SECONDS, _PATIENCE_OF_A_JOB = 120, 6 * 3600
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_NO_ANSWER = re.compile(
    "Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted|standby mode"
    "|Communication connection failure|Connection (refused|reset|timed out)|Transport endpoint"
    "|Protocol authentication error|Unexpected message received|temporarily unavailable"
)
#: Such as AssocMaxSubmitJobLimit, QOSGrpSubmitJobsLimit and MaxSubmitJobsPerAccount.
SUBMIT_LIMIT = re.compile("(Max|Grp)SubmitJob")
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


class NoAnswerError(InputError):
    """The controller did not answer, for longer than we wait."""


def job_name(layout: Layout, name: str) -> str:
    """The part after the dot tells this study's jobs from all others."""
    return f"{name}.{fingerprint(str(layout.root))[:10]}"


def require(program: str) -> None:
    if not shutil.which(program):
        raise InputError(
            f"There is no `{program}` on the PATH. Run this on a login node of a Slurm "
            "cluster. To run on this machine, give `submit` or `decide` --local, "
            "and `tune` no --slurm."
        )


def call(
    command: Sequence[str],
    layout: Layout | None = None,
    text: str | None = None,
    hidden: Collection[str] = (),
) -> str:
    """The output of a Slurm command, run in the study's folder if there is a `layout`.

    It is repeated while the controller gives no answer. It does not see the `hidden` variables.
    """
    require(command[0])
    # SQUEUE_PARTITION and the like would hide jobs, and SCANCEL_ ones would spare them.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_")) and name not in hidden
    }
    patience = _PATIENCE_OF_A_JOB if "SLURM_JOB_ID" in os.environ else _PATIENCE_SECONDS
    folder, deadline = layout.root if layout else None, time.monotonic() + patience
    pause = _FIRST_PAUSE
    while True:
        done = subprocess.run(
            command, input=text or "", capture_output=True, text=True, cwd=folder, env=environment
        )
        if not done.returncode:
            return done.stdout
        cause = " ".join(done.stderr.split()) or f"{command[0]} failed."
        if not _NO_ANSWER.search(cause):
            raise InputError(cause)
        if time.monotonic() > deadline:
            raise NoAnswerError(f"Slurm gives no answer ({cause}). Try again when it is back.")
        note(f"Slurm gives no answer, and is asked again ({cause}).")
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def queue(layout: Layout) -> list[QueuedJob]:
    """This study's jobs that have not ended, with each task of an array as one."""
    jobs, suffix = [], job_name(layout, "")
    options = ["--all", "--array", "--noheader", f"--user={os.getuid()}"]
    listing = call(["squeue", *options, "-o", "%i|%T|%j|%r"])
    for line in listing.splitlines():
        id_, state, name, reason = [*line.split("|", 3), "", "", ""][:4]
        if name.endswith(suffix) and state not in _ENDED:
            jobs.append(QueuedJob(id_, name.removesuffix(suffix), state, reason))
    return jobs


def settled_queue(layout: Layout) -> list[QueuedJob]:
    """The queue, once no job is between running and whatever comes next for it."""
    deadline = time.monotonic() + _SECONDS_TO_WIND_DOWN
    jobs = queue(layout)
    while ending := [job.id for job in jobs if job.state == "COMPLETING"]:
        if time.monotonic() > deadline:
            raise InputError(f"Slurm is still ending job {ending[0]}. Try again when it is gone.")
        time.sleep(0.5)
        jobs = queue(layout)
    return jobs


def polls() -> Iterator[None]:
    """The moments at which to ask the controller: often at first, and then every half minute."""
    pause = 0.5
    while True:
        yield
        time.sleep(pause)
        pause = min(1.2 * pause, 30.0)


def submit_held(
    layout: Layout, script: str, after: Iterable[str] = (), hidden: Collection[str] = ()
) -> str:
    """Queue a job that cannot start until it is released and the jobs `after` have succeeded.

    A request that timed out may have been taken too. Its job stays held, for the caller to cancel.
    """
    ids = ":".join(after)
    waiting = [f"--dependency=afterok:{ids}", "--kill-on-invalid-dep=yes"] if ids else []
    command = ["sbatch", "--parsable", "--hold", *waiting]
    printed = call(command, layout, script, {*hidden, *_of_this_job()})
    return printed.strip().splitlines()[-1].partition(";")[0]


def _of_this_job() -> list[str]:
    """A job that is submitted from another would inherit its CPUs and memory for `srun`."""
    if "SLURM_JOB_ID" not in os.environ:
        return []
    of_the_cluster = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
    return [n for n in os.environ if n.startswith("SLURM_") and not n.startswith(of_the_cluster)]


def start_after_any(id_: str, others: Iterable[str]) -> None:
    """Have a pending job wait until one of `others` ends; with none, for five minutes."""
    ends = "?".join(f"afterany:{other}" for other in others)
    condition = f"Dependency={ends}" if ends else "StartTime=now+5minutes"
    call(["scontrol", "update", f"JobId={id_}", condition])


def largest_array() -> int:
    """The most tasks that the cluster takes in one array."""
    settings = call(["scontrol", "show", "config"])
    return min(map(int, re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", settings)))


def release(ids: Sequence[str]) -> None:
    if ids:
        call(["scontrol", "release", ",".join(ids)])


def cancel(ids: Iterable[str | None]) -> None:
    # The tasks of an array are listed as 12_3; 12 stands for all of them.
    if whole := sorted({id_.partition("_")[0] for id_ in ids if id_}):
        call(["scancel", "--quiet", *whole])


def requeue_if_running(id_: str) -> None:
    """A job that was cancelled must stay so, and one that was preempted is on its way already."""
    if call(["squeue", "--noheader", f"--jobs={id_}", "-o", "%T"]).strip() == "RUNNING":
        call(["scontrol", "requeue", id_])
