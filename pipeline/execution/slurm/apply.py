"""Running the stages of `shadows apply` as datatrove's arrays of Slurm jobs."""

import math
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from datatrove.executor import SlurmPipelineExecutor
from datatrove.io import get_datafolder

from data_interventions.apply.job import Job, Stage
from pipeline.config.launcher import UNKNOWN_NEED, LauncherConfig, Need
from pipeline.execution.slurm import client
from pipeline.execution.slurm.script import (
    directive,
    literal,
    overruling,
    resource_flags,
    setup_lines,
)
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint

#: Slurm's default limit.
_LARGEST_ARRAY = 1000
_NEED = Need(gigabytes=4, minutes=UNKNOWN_NEED.minutes)
_LONGEST_PAUSE = 30.0


class _Executor(SlurmPipelineExecutor):
    """datatrove's own script quotes nothing, and asks for what not every cluster has."""

    script: str

    def get_launch_file_contents(self, sbatch_args: dict[str, Any], run_script: str) -> str:
        return self.script.replace("\n", f"\n{directive('--array', sbatch_args['array'])}\n", 1)

    def __getstate__(self) -> dict[str, Any]:
        """A file system's options may hold credentials, so each job makes its own."""
        return vars(self) | {"logging_dir": None}

    def run(self) -> None:
        self.logging_dir = get_datafolder(self.pipeline[0].logs.for_datatrove)
        super().run()

    def launch_merge_stats(self) -> None:
        """The counts are kept by shard."""

    def save_executor_as_json(self, indent: int = 4) -> None:
        """It would list all shards again."""


class Cluster:
    """One stage is queued at a time, so nothing waits in the queue for a job that has failed."""

    def __init__(self, job: Job, launcher: LauncherConfig, say: Callable[[str], None]) -> None:
        if not all(map(shutil.which, ("sbatch", "squeue"))):
            raise InputError("There is no `sbatch` on the PATH. Use a login node, or drop --slurm.")
        self._name = f"apply.{fingerprint(str(job.out))[:10]}"
        self._logs, self._launcher, self._say = job.scratch / "slurm", launcher, say
        if self._is_queued():
            say(f"The jobs {self._name} of an earlier command are in the queue. Waiting for them.")
            self._wait()

    def __call__(self, stage: Stage) -> None:
        slurm = self._launcher.slurm
        resources = slurm.request("apply", _NEED)
        flags = [
            *(("--nodes", "1"), ("--ntasks-per-node", "1"), ("--requeue", None)),
            *resource_flags(resources),
            *(("--job-name", self._name), ("--output", f"{literal(str(self._logs))}/%A_%a.out")),
        ]
        executor = _Executor(
            [stage],
            stage.tasks,
            time="",
            partition="",
            logging_dir=stage.logs.for_datatrove,
            slurm_logs_folder=str(self._logs),
            tasks_per_job=math.ceil(stage.tasks / min(slurm.max_jobs or math.inf, _LARGEST_ARRAY)),
        )
        pickled = str(stage.logs / "executor.pik")
        command = [sys.executable, "-P", "-m", "datatrove.tools.launch_pickled_pipeline", pickled]
        lines = ["#!/bin/bash", *(directive(*flag) for flag in flags), "set -e"]
        lines += [*setup_lines(self._launcher, "apply"), f"exec {shlex.join(command)}"]
        executor.script = "\n".join(lines) + "\n"
        (stage.logs / "error").remove()
        _launch(executor, sorted(overruling(resources, flags)))
        if executor.job_id == -1:  # all its tasks have their markers
            return
        self._say(
            f"{stage.label}: queued as job {executor.job_id}. To stop: `scancel -n {self._name}`."
        )
        self._wait()
        if left := executor.get_incomplete_ranks():
            raise InputError(
                (stage.logs.read("error") or b"").decode()
                or f"{len(left):,} of {stage.tasks:,} tasks did not finish: see {self._logs}. Run "
                "this again, with more time or memory in launcher.slurm.data if they lacked it."
            )

    def _is_queued(self) -> bool:
        options = ["--all", "--noheader", f"--user={os.getuid()}", f"--name={self._name}"]
        return bool(client.call(["squeue", *options, "-o", "%i"]).strip())

    def _wait(self) -> None:
        pause = 1.0
        while self._is_queued():
            time.sleep(pause := min(1.1 * pause, _LONGEST_PAUSE))


def _launch(executor: _Executor, hidden: Sequence[str]) -> None:
    variables = {name: os.environ.pop(name) for name in hidden if name in os.environ}
    try:
        executor.launch_job()
    except subprocess.CalledProcessError:
        raise InputError(
            "sbatch refused the jobs, as it says above. Mend launcher.slurm.data."
        ) from None
    finally:
        os.environ.update(variables)
