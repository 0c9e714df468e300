"""The executor: which stages are due, their job records, and how they ended.

Starting, watching and stopping their jobs is left to a back end, `Local` or `Slurm`.
"""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Container, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from pipeline.config.study import Study
from pipeline.execution.activity import Activity, read_activity, refuse_change, still_running
from pipeline.execution.attempt import Attempt
from pipeline.execution.backend import PENDING, Backend, QueuedJob, Submission
from pipeline.execution.display import RELAY_VARIABLE, Display, Progress, Say, relay
from pipeline.execution.estimate import timetable
from pipeline.execution.graph import (
    Node,
    after_their_leaders,
    nodes_of,
    outdated,
    read_graph,
    with_trials,
)
from pipeline.execution.job_records import (
    JobRecord,
    Scheduler,
    drop_job_records,
    finished_stages,
    issue_job_record,
    job_record_path,
    log_path,
    store_runtime,
    submitted_graph_path,
    unfinished_stages,
    write_job_record,
    write_submitted_graph,
)
from pipeline.execution.lifetime import OWNER_VARIABLE, SHADOWS
from pipeline.execution.local import Local
from pipeline.execution.locks import exclusive, no_stage_runs
from pipeline.execution.machine import check_fits
from pipeline.execution.prune import remove_damaged, remove_leftovers
from pipeline.execution.repository import Repository, Stage, open_repository
from pipeline.execution.rounds import rounds_are_cancelled
from pipeline.execution.slurm import client
from pipeline.execution.slurm.backend import Slurm
from pipeline.execution.states import cause_in
from pipeline.layout import Layout, Run
from pipeline.stages.resolve import Resolved, resolve, write_specs
from pipeline.stages.specs import read_spec
from shadows_core.errors import InputError

_STOPPED = "The study was stopped. Run it again to continue."
_POLL_SECONDS = 0.5


class StagesFailed(InputError):
    """Its message has a line for each stage that failed, and one for its log."""

    @property
    def causes(self) -> dict[str, str]:
        """By stage, the line of its log that says why it failed."""
        return dict(re.findall(r"^(\S+) failed: (.*)$", str(self), re.MULTILINE))


def run_stages(
    study: Study,
    targets: Sequence[str] = (),
    *,
    local: bool = True,
    jobs: int | None = None,
    say: Say = print,
) -> None:
    """Run the outdated stages that `targets` need, or all, and wait until they have ended.

    The executor is a process of its own, so the caller's folder, imports and signal handlers do
    not matter, and `shadows cancel` does not end the caller. It ends when the caller does: local
    runs then save and stop, and Slurm's jobs go on. A later call takes up either.
    """
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise InputError(f"jobs is {jobs!r}. Give a whole number from 1, or None for what fits.")
    if read_activity(study.layout).is_local:
        say("Waiting for this study's earlier run to end. `shadows cancel` ends it now.")
        while read_activity(study.layout).is_local:
            time.sleep(4 * _POLL_SECONDS)
    options = ["--local" if local else "--wait", *([f"--jobs={jobs:d}"] if jobs else [])]
    names = [targets] if isinstance(targets, str) else targets
    with (
        closing(Display(say)) as display,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            [*SHADOWS, "submit", *options, "--", *names],
            cwd=study.layout.root,
            env=os.environ | {OWNER_VARIABLE: str(os.getpid()), RELAY_VARIABLE: "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            errors="replace",
        ) as executor,
    ):
        try:
            for line in executor.stdout or ():
                display.say(line.rstrip("\n"))
        except BaseException:
            executor.terminate()
            executor.communicate()  # while the runs save
            raise
        if status := executor.wait():
            errors.seek(0)
            cause = errors.read().strip().removeprefix("Error: ") if status in (1, 2) else ""
            failure = StagesFailed(cause)
            raise failure if failure.causes else InputError(cause or _STOPPED)


def submit(
    study: Study, targets: Sequence[str], local: bool, wait: bool, jobs: int | None, say: Say
) -> bool:
    """Be the executor, in the study's folder. Give whether the targets are up to date by now."""
    layout, is_relayed = study.layout, os.environ.pop(RELAY_VARIABLE, None)
    backend: Backend = Local(layout, jobs) if local else Slurm(layout)
    if local:
        check_fits(study.launcher)
    else:
        client.require("sbatch")
    with open_repository(layout) as repository:
        with exclusive(layout, "submit"):
            if rounds_are_cancelled(layout):
                raise InputError(_STOPPED)
            activity = read_activity(layout, submits_to_slurm=not local)
            if activity and (local or activity.is_local):
                raise still_running("and none may run twice")
            _outwait_orphans(layout, activity, say)
            nodes, due = _resolve_graph(study, repository, targets, activity, say)
            known = {node.name: node for node in (*nodes, *due)}
            for job in activity.jobs:
                if job.name in activity.records and job.name not in known:
                    if (run := Run.of_stage(job.name)) and run.is_trial:
                        raise still_running("which are a round of `shadows tune`")
                    raise still_running(f"and dvc.yaml no longer has {job.name}")
            records = _new_records(study, not_queued(due, activity.jobs), local)
            submission = Submission([node.name for node in due], records, activity.jobs)
            if records:
                timetable(study, due, local, jobs).store(layout)
            ids = hand_over(layout, backend, submission, activity.records if activity else {})
            submitted = {*submission.due, *(job.name for job in activity.jobs)}
            write_submitted_graph(layout, list(known.values()), submitted)
        if due and not local:
            _say_queued(submission, ids, say)
        if not due or not (local or wait):
            return not due
        with closing(Display(say)) as display:
            progress = Progress(layout, due, display.say)
            with progress.shown(relay if is_relayed else display.show):
                backend.wait(submission, repository, progress.ended)
    _require_success(layout, submission.due)
    # While nobody looked, the study may have been cancelled and its records dropped.
    finished = finished_stages(layout, unfinished_stages(layout))
    if not local and any(map(_is_left, _due(study, targets, finished))):
        raise InputError(
            "The jobs have ended, but the study was stopped or changed meanwhile, and is not up to "
            "date. Run it again; `shadows plan` says what is left."
        )
    return True


def to_submit(study: Study, targets: Sequence[str] = ()) -> list[Node]:
    """The stages that a submission would give new jobs. Nothing is written."""
    activity = read_activity(study.layout)
    due = _due(study, targets, _finished_meanwhile(study.layout, activity))
    return not_queued(after_their_leaders(due, study), activity.jobs)


def not_queued(due: Sequence[Node], jobs: Sequence[QueuedJob]) -> list[Node]:
    """The outdated stages that have no job in Slurm's queue which can still succeed."""
    states = {job.name: job.state for job in jobs if job.id}
    queued = set[str]()
    for node in due:
        # Slurm takes a while to end the jobs that wait for a failed one.
        is_doomed = states.get(node.name) == PENDING and not queued.issuperset(node.upstream)
        if node.name in states and not is_doomed:
            queued.add(node.name)
    return [node for node in due if node.reason and node.name not in queued]


def hand_over(
    layout: Layout, backend: Backend, submission: Submission, before: Mapping[str, JobRecord]
) -> dict[str, str]:
    """Write the new records and have the back end start them. If it cannot, put back the old."""
    with_job = {job.name for job in submission.earlier}
    for name, record in before.items():
        if record.is_deferred and name not in with_job:  # or the next top-up job would start it
            write_job_record(layout, name, record.released())
    try:
        for name, record in submission.records.items():
            issue_job_record(layout, name, record)
        return backend.start(submission)
    except BaseException:
        for name in submission.records:
            if old := before.get(name):
                write_job_record(layout, name, old if name in with_job else old.released())
            else:
                job_record_path(layout, name).unlink(missing_ok=True)
        raise


def _due(study: Study, targets: Sequence[str], finished: Container[str]) -> list[Node]:
    nodes = read_graph(study.layout, resolve(study).specs)
    return outdated(with_trials(nodes, study, targets, finished), targets)


def _finished_meanwhile(layout: Layout, activity: Activity) -> set[str]:
    """While a study has jobs its settings cannot change, and those jobs read what has finished."""
    return finished_stages(layout, activity.records) if activity else set()


def _is_left(node: Node) -> bool:
    """A user's stage that always runs is never up to date, nor is one that follows it."""
    return not (node.always_runs or node.only_follows)


def _outwait_orphans(layout: Layout, activity: Activity, say: Say) -> None:
    """The stages of a scheduler that was killed are still saving, and must not start twice."""

    def is_idle() -> bool:
        with no_stage_runs(layout) as answer:
            return answer

    if any(record.scheduler for record in activity.records.values()) and not is_idle():
        say("Waiting for the stages of an earlier run, which are saving their work.")
        while not is_idle():
            time.sleep(_POLL_SECONDS)


def _resolve_graph(
    study: Study, repository: Repository, targets: Sequence[str], activity: Activity, say: Say
) -> tuple[list[Node], list[Node]]:
    """Run `resolve`, unless jobs are reading its specs. Give all stages, and those that are due."""
    layout = study.layout
    if not activity:
        remove_leftovers(layout)  # DVC would take one in a finished output for a change
        remove_damaged(repository, say)
    resolved = resolve(study)
    specs = resolved.specs
    if activity:
        refuse_change(layout, specs)
        specs = {key: read_spec(layout, *key) for key in specs}
    stages = repository.stages()
    finished = _finished_meanwhile(layout, activity)
    nodes = with_trials(nodes_of(stages, layout, specs), study, targets, finished)
    if running := next((node.name for node in nodes if node.in_dvc), None):
        raise InputError(f"`dvc repro` is running {running}. Wait for it, or stop it.")
    due = after_their_leaders(outdated(nodes, targets), study)
    if not activity and stages["resolve"].commands == ["shadows stage resolve"]:
        repository.prepare(stages["resolve"])
        store_resolved(study, resolved, say)
        repository.record(stages["resolve"])
    elif not activity:
        _run_resolve(repository, stages["resolve"], say)
    repository.share_hashes()
    return nodes, due


def store_resolved(study: Study, resolved: Resolved, say: Say, just_upgraded: bool = False) -> None:
    """The work of the stage `resolve`, once the specs are known."""
    write_specs(study, resolved, just_upgraded)
    drop_job_records(study.layout)
    if count := len(resolved.on_older_code):
        outcome = (
            "They are kept, and the audit records that."
            if study.keep_runs
            else "They will be trained again; `shadows configure keep_runs=true` keeps them."
        )
        say(f"This release changes what training computes, since {count} runs finished. {outcome}")


def _run_resolve(repository: Repository, stage: Stage, say: Say) -> None:
    """For a user who has given that stage another command."""
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        attempt = Attempt(repository, stage, log)
        attempt.begin()
        attempt.run({}, must_stop=lambda: False)
        status = attempt.end()
        log.seek(0)
        output = log.read().strip()
    if status:
        raise InputError(output.removeprefix("Error: ") or "The stage resolve was ended.")
    if output:
        say(output)


def _new_records(study: Study, nodes: Sequence[Node], local: bool) -> dict[str, JobRecord]:
    layout = study.layout
    scheduler = Scheduler.this() if local else None
    shared = JobRecord(store_runtime(layout, study.runtime), str(layout.root), not local, scheduler)
    records = {node.name: replace(shared, deferred_after=node.upstream) for node in nodes}
    if local:
        return records
    from pipeline.execution.needs import needs_of_jobs

    needs = needs_of_jobs(study, nodes)
    return {name: replace(record, need=needs[name]) for name, record in records.items()}


def _say_queued(submission: Submission, ids: Mapping[str, str], say: Say) -> None:
    for name, id_ in ids.items():
        say(f"{id_}  {name}")
    if deferred := len(submission.records) - len(ids):
        say(
            "The queue has no room for all stages. A job named top-up will queue the other "
            f"{deferred} as they become ready."
        )
    earlier = len(submission.due) - len(submission.records)
    say(f"Queued {len(ids)} stages; {earlier} were queued already. See `shadows status`.")


def _require_success(layout: Layout, due: Sequence[str]) -> None:
    unfinished = unfinished_stages(layout)
    logs = {name: log_path(layout, name) for name in due if name in unfinished}
    lines = [
        f"{n} failed: {cause_in(log)}\n  log: {log}" for n, log in logs.items() if log.exists()
    ]
    if lines and submitted_graph_path(layout).exists():
        raise StagesFailed("\n".join(lines))
    if logs:
        raise InputError(_STOPPED)
