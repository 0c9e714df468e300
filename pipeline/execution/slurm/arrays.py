"""A stage's shards as a Slurm array, through submitit."""

import os
import pickle
import shlex
import shutil
import signal
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_interventions.workers import Processes
from pipeline.config.launcher import LauncherConfig, Need
from pipeline.execution.lifetime import handling
from pipeline.execution.slurm import client
from pipeline.execution.slurm.script import overruling, resource_flags, setup_lines
from pipeline.layout import Layout
from shadows_core.errors import InputError, note
from shadows_core.process import usable_cores
from train.errors import STOPPED

#: A task works on one shard at a time.
_TASK_GIGABYTES = 8


@dataclass(frozen=True)
class ArrayExecutor:
    """Each `map` deals its items out to the tasks of one array, and waits for them."""

    layout: Layout
    launcher: LauncherConfig

    def map(self, function: Callable[[Any], Any], items: Iterable[Any], /) -> Iterator[Any]:
        items, folder = list(items), self.layout.jobs / "arrays" / uuid.uuid4().hex[:8]
        count = min(self.launcher.slurm.array_tasks, len(items))
        jobs = self._submit(function, items, self._fitting(count), folder) if count > 1 else []
        if not jobs:
            shutil.rmtree(folder, ignore_errors=True)
            yield from Processes(usable_cores()).map(function, items)
            return
        try:
            # A stage that is requeued starts another array, for what is missing then.
            with handling([signal.SIGTERM], lambda *_: sys.exit(STOPPED)):
                self._wait(jobs[0].job_id.partition("_")[0])
        except BaseException:
            client.cancel([jobs[0].job_id])
            raise
        results, count = [_results(job) for job in jobs], len(jobs)
        shutil.rmtree(folder)
        yield from (results[index % count][index // count] for index in range(len(items)))

    def _fitting(self, count: int) -> int:
        limits = [count, client.largest_array()]
        if most := self.launcher.slurm.max_jobs:
            limits.append(most - len(client.queue(self.layout)))
        if min(limits) < count:
            note(f"There is room for {max(min(limits), 0)} of the array's {count} tasks.")
        return min(limits)

    def _submit(
        self, function: Callable[[Any], Any], items: list[Any], count: int, folder: Path
    ) -> list[Any]:
        """The tasks of an array of up to `count`; none if the queue has no room for two."""
        import submitit

        settings = self.launcher.slurm
        resources = settings.request("pool", Need(_TASK_GIGABYTES, settings.max_minutes))
        flags = resource_flags(resources)
        if short := next((option for option, _ in flags if not option.startswith("--")), None):
            raise InputError(f"launcher.slurm: arrays take no short flag {short}. Spell it out.")
        own = [(option, None) for option in ("--job-name", "--output", "--open-mode", "--signal")]
        for name in overruling(resources, [*flags, *own]):
            os.environ.pop(name, None)  # submitit gives sbatch this process's environment
        executor = submitit.SlurmExecutor(folder, python=f"{shlex.quote(sys.executable)} -P")
        executor.update_parameters(
            job_name=client.job_name(self.layout, "shards"),
            time=None,  # submitit's own default is five minutes
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
            array_parallelism=max(count, 1),  # its own default is 256 at a time
            setup=setup_lines(self.launcher, "pool"),
            additional_parameters={option[2:]: value or True for option, value in flags},
        )
        while count > 1:
            shares = [pickle.dumps((function, items[task::count])) for task in range(count)]
            try:
                return list(executor.map_array(_work, shares))
            except submitit.core.utils.FailedJobError as error:
                if not client.SUBMIT_LIMIT.search(cause := " ".join(str(error).split())):
                    raise InputError(
                        f"Slurm refused an array ({cause}). Check launcher.slurm.data, or set "
                        "launcher.slurm.array_tasks=0."
                    ) from None
                note(f"Slurm's limit on submitted jobs leaves no room for {count} array tasks.")
                count //= 2
        return []

    def _wait(self, array: str) -> None:
        """submitit would ask sacct, and without it wait forever for a task that was killed."""
        for _ in client.polls():
            if all(str(job.id).partition("_")[0] != array for job in client.queue(self.layout)):
                return


def _work(share: bytes) -> list[Any] | InputError:
    Layout.enter()  # before unpickling, which may import a user's operation
    function, items = pickle.loads(share)
    try:
        return [function(item) for item in items]
    except InputError as error:
        return error  # submitit would turn it into a traceback


def _results(job: Any) -> list[Any]:
    if job.paths.result_pickle.name not in {path.name for path in job.paths.folder.iterdir()}:
        raise InputError(f"Array task {job.job_id} was ended; see {job.paths.stdout}.")
    results = job.result()
    if isinstance(results, InputError):
        raise results
    return list(results)
