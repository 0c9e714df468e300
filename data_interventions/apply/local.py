"""Running a stage on this machine."""

from concurrent.futures import BrokenExecutor

from datatrove.executor import LocalPipelineExecutor

from data_interventions.apply.job import Stage
from data_interventions.workers import Processes
from shadows_core.errors import InputError


class _Executor(LocalPipelineExecutor):
    def run(self) -> None:
        """datatrove's own pool would outlive a killed command, and wait for a killed worker."""
        list(Processes(self.workers, "fork").map(self._run_for_rank, self.get_incomplete_ranks()))


def run_locally(stage: Stage, workers: int) -> None:
    try:
        _Executor([stage], stage.tasks, workers, stage.logs.for_datatrove).run()
    except BrokenExecutor:
        raise InputError(
            "A worker was killed, perhaps for lack of memory. Run the command again, with a lower "
            "--tasks if it happens again. It goes on where it stopped."
        ) from None
