"""Running a study's outdated stages, on this machine or on Slurm."""

import time
from collections.abc import Callable, Mapping, Sequence

from pipeline.cluster.activity import read_activity
from pipeline.cluster.local import run_here
from pipeline.cluster.states import study_states
from pipeline.cluster.submission import queue_study, to_submit
from pipeline.config.study import Study
from shadows_core.errors import InputError


class StagesFailed(InputError):
    def __init__(self, message: str, causes: Mapping[str, str]) -> None:
        super().__init__(message)
        #: By stage, the line of its log that says why it failed.
        self.causes = dict(causes)


def run_stages(
    study: Study,
    targets: Sequence[str] = (),
    *,
    local: bool = True,
    jobs: int | None = None,
    say: Callable[[str], None] = print,
) -> None:
    """Run the outdated stages that `targets` need, or all, and wait until they have ended."""
    try:
        if local:
            while read_activity(study.layout).local:
                time.sleep(1)
            run_here(study, jobs, targets, say)
            return
        queue_study(study, targets, say)
        while read_activity(study.layout):
            time.sleep(2)
        if to_submit(study, targets):
            raise InputError("The study did not finish. See `shadows status`, and run it again.")
    except InputError as error:
        states = study_states(study, read_activity(study.layout))
        if causes := {each.name: each.detail for each in states if each.state == "failed"}:
            raise StagesFailed(str(error), causes) from None
        raise
