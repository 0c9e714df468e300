"""A stage's shards as a Slurm array, through submitit."""

import pickle
import shlex
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pipeline.cluster import slurm
from pipeline.cluster.script import resource_flags, setup_lines
from pipeline.config.launcher import LauncherConfig
from pipeline.layout import Layout
from shadows_core.errors import InputError

_LONGEST_PAUSE = 30.0


@dataclass(frozen=True)
class ArrayExecutor:
    """Each `map` deals its items out to the tasks of one array, and waits for them."""

    layout: Layout
    launcher: LauncherConfig

    def map(self, function: Callable[[Any], Any], items: Iterable[Any], /) -> Iterator[Any]:
        import submitit

        items = list(items)
        count = min(self.launcher.slurm.array_tasks, len(items))
        if count < 2:
            yield from map(function, items)
            return
        folder = self.layout.jobs / "arrays" / uuid.uuid4().hex[:8]
        flags = resource_flags(self.launcher.slurm.resources("pool"))
        if short := next((option for option, _ in flags if not option.startswith("--")), None):
            raise InputError(f"launcher.slurm: arrays take no short flag {short}. Spell it out.")
        executor = submitit.SlurmExecutor(folder, python=f"{shlex.quote(sys.executable)} -P")
        executor.update_parameters(
            job_name=slurm.job_name(self.layout, "shards"),
            time=None,  # submitit's own default is five minutes
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
            setup=setup_lines(self.launcher, "pool"),
            additional_parameters={option[2:]: value or True for option, value in flags},
        )
        shares = [pickle.dumps((function, items[task::count])) for task in range(count)]
        jobs = executor.map_array(_work, shares)
        try:
            self._wait(jobs[0].job_id.partition("_")[0])
        except BaseException:
            slurm.cancel([jobs[0].job_id])
            raise
        results = [_results(job) for job in jobs]
        shutil.rmtree(folder)
        yield from (results[index % count][index // count] for index in range(len(items)))

    def _wait(self, array: str) -> None:
        """submitit would ask sacct, and without it wait forever for a task that was killed."""
        pause = 0.5
        while any(job.id.partition("_")[0] == array for job in slurm.queue(self.layout)):
            time.sleep(pause)
            pause = min(1.2 * pause, _LONGEST_PAUSE)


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
