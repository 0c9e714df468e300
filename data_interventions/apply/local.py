"""Running a stage on this machine."""

import os
import signal
from concurrent.futures import BrokenExecutor
from functools import partial

from datatrove.executor import LocalPipelineExecutor

from data_interventions.apply.job import Stage
from data_interventions.workers import Processes
from shadows_core.errors import InputError


class _Executor(LocalPipelineExecutor):
    """With datatrove's tasks, logs and markers, but the standard library's pool.

    Its own waits for ever for a worker that was killed, and writes on after a killed command.
    """

    def run(self) -> None:
        run = partial(self._run, os.getpid())
        list(Processes(self.workers, "fork").map(run, self.get_incomplete_ranks()))

    def _run(self, command: int, rank: int) -> None:
        if os.getpid() != command:
            # After Ctrl-C, a worker would take up the next task, and the command wait for it.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        self._run_for_rank(rank)


def run_locally(stage: Stage, workers: int) -> None:
    try:
        _Executor([stage], stage.tasks, workers, stage.logs.for_datatrove).run()
    except BrokenExecutor:
        raise InputError(
            "A worker was killed, perhaps for lack of memory. Run the command again, with a lower "
            "--tasks if it happens again. It goes on where it stopped."
        ) from None
