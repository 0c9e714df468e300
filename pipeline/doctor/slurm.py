"""Trying a cluster: its limits from the login node, and all else in a job on two nodes."""

import os
import re
import shlex
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.config.launcher import LauncherConfig, Need, Resources
from pipeline.doctor.check import Failed, Finding
from pipeline.doctor.examine import DOCTOR, examine, find, require_known, shown
from pipeline.execution.lifetime import SHADOWS
from pipeline.execution.slurm import client
from pipeline.execution.slurm.job import placement
from pipeline.execution.slurm.script import resource_flags, setup_lines
from shadows_core.errors import InputError

#: A stage of each kind that launcher.slurm has a block for.
_STAGES = {"data": "pool", **{kind: kind for kind in ("train", "spectra", "evaluate", "report")}}
#: The one check that needs no job.
_LIMITS = "slurm_limits"
_NEED = Need(gigabytes=32, minutes=30)
_POLL_SECONDS = 2.0


def examine_cluster(
    launcher: LauncherConfig, out: Path, only: Sequence[str], flags: Sequence[str]
) -> list[Finding]:
    """`flags` go to sbatch, after those of the launcher."""
    in_job = [part for part in only if part != _LIMITS]
    require_known(in_job)
    client.require("sbatch")
    out.mkdir(parents=True, exist_ok=True)
    (out / "doctor.json").unlink(missing_ok=True)
    findings = [
        find(
            _LIMITS,
            lambda: limits(launcher, flags),
            "Change those blocks of launcher.slurm; `sinfo` lists the partitions and their limits.",
        )
    ]
    if only and not in_job:
        return findings

    def job() -> str:
        with tempfile.TemporaryDirectory(prefix="job-", dir=out) as folder:
            report = Path(folder).resolve() / "findings.json"
            id_ = _run_job(launcher, out.resolve(), report, in_job, flags)
            if report not in report.parent.iterdir():  # listing it also refreshes NFS's cache
                raise Failed(f"Job {id_} ended with no findings; see {out / 'job.log'}.")
            findings.extend(shown(Finding(**each)) for each in DOCTOR.read(report)["checks"])
        return f"Job {id_} ran on two nodes."

    remedy = (
        "The nodes must share this folder and the Python environment. Choose them with "
        "launcher.slurm.train or --sbatch."
    )
    last = find("slurm_job", job, remedy)
    return [*findings, last]


def examine_in_job(launcher: LauncherConfig, out: Path, only: Sequence[str], report: Path) -> None:
    DOCTOR.write(report, {"checks": examine(out, only, placement(replace(launcher, nodes=2)))})


def limits(launcher: LauncherConfig, flags: Sequence[str]) -> str:
    """Slurm itself judges each kind of job, with the longest time that it could ask for."""
    refusals = []
    for kind, stage in _STAGES.items():
        resources = launcher.slurm.request(stage, Need(1, launcher.slurm.max_minutes))
        options = _options(resources, launcher.nodes if kind == "train" else 1, flags)
        try:
            client.call(["sbatch", "--test-only", *options], text="#!/bin/sh\n")
        except InputError as error:
            refusals.append(f"{kind} ({error})")
    if refusals:
        raise Failed(f"Slurm would refuse the jobs of {'; '.join(refusals)}.")
    config = client.call(["scontrol", "show", "config"])
    stated = re.findall(r"^(KillWait|MaxArraySize|MaxJobCount) *= *(.+)$", config, re.MULTILINE)
    return f"Slurm would take each kind of job. {', '.join(f'{k} is {v}' for k, v in stated)}."


def _options(resources: Resources, nodes: int, flags: Sequence[str]) -> list[str]:
    own = [
        option if value is None else f"{option}{'=' * option.startswith('--')}{value}"
        for option, value in resource_flags(resources)
    ]
    return [f"--nodes={nodes}", "--ntasks-per-node=1", *own, *flags]


def _run_job(
    launcher: LauncherConfig, out: Path, report: Path, only: Sequence[str], flags: Sequence[str]
) -> str:
    command = [*SHADOWS, "doctor", f"--out={out}", f"--in-job={report}"]
    lines = [
        "#!/bin/bash",
        "set -e",
        f"exec >{shlex.quote(str(out / 'job.log'))} 2>&1",
        *setup_lines(launcher, "train"),
        f"cd {shlex.quote(str(Path.cwd()))}",
        f"exec {shlex.join([*command, *(f'--only={part}' for part in only)])}\n",
    ]
    resources = replace(launcher.slurm.request("train", _NEED), time=_NEED.minutes)
    options = [*_options(resources, 2, flags), "--job-name=shadows-doctor", "--output=/dev/null"]
    try:
        printed = client.call(["sbatch", "--parsable", *options], text="\n".join(lines))
    except InputError as error:
        raise Failed(f"Slurm refuses a job on two nodes ({error}).") from None
    id_ = printed.strip().splitlines()[-1].partition(";")[0]
    print(f"Waiting for job {id_}, which reports to {out / 'job.log'}.", flush=True)
    queued = ["squeue", "--all", "--noheader", f"--user={os.getuid()}", "-o", "%i"]
    try:
        while id_ in client.call(queued).split():
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        client.cancel([id_])
        raise
    return id_
