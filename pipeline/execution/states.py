"""What each stage is doing."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pipeline.execution.activity import Activity, read_activity
from pipeline.execution.backend import PENDING
from pipeline.execution.graph import Node, read_graph, with_trials
from pipeline.execution.job_records import finished_stages, log_path, read_submitted_graph
from pipeline.execution.rounds import command_in_rounds
from pipeline.execution.timetable import Progress, time_left
from pipeline.layout import Layout
from shadows_core.formats import RUN
from shadows_core.numbers import duration

_TAIL_BYTES = 16_384
_CAUSE = re.compile(r"^Error: |^[\w.]*(Error|Exception)\b|DUE TO |oom[-_]kill")


@dataclass(frozen=True)
class StageState:
    name: str
    state: Literal["done", "running", "waiting", "failed"]
    detail: str = ""
    job: str | None = None
    log: str | None = None
    #: Of a run that is training.
    progress: Progress | None = None
    #: Of a stage that is waiting: it has a job, follows a failed stage, or has no job.
    waits_for: Literal["turn", "failure", "submission"] | None = None


@dataclass(frozen=True)
class StudyState:
    stages: list[StageState]
    #: Until those that run or wait have ended, but for any behind a failure; None if not known.
    seconds_left: float | None
    #: `decide` or `tune`, while it is at work.
    in_rounds: str | None = None
    #: Whether that time includes runs that only follow other stages, and may prove up to date.
    may_be_less: bool = False


def study_state(layout: Layout) -> StudyState:
    """What each stage is doing now.

    While a study has jobs its settings cannot change. So the graph that they were submitted with
    still holds, which spares a large study the seconds that DVC takes to read it.
    """
    rows, activity = read_submitted_graph(layout), read_activity(layout)
    in_rounds = command_in_rounds(layout)
    if not (activity and rows):
        return _from_the_graph(layout, activity, in_rounds)
    left = {name for name, *_ in rows} - finished_stages(layout, activity.records)
    nodes = [
        Node(name, tuple(up for up in upstream if up in left), reason if name in left else None)
        for name, upstream, reason, _ in rows
    ]
    stages = stage_states(layout, nodes, activity, in_rounds)
    running = [one.name for one in stages if one.state == "running"]
    waiting = [one.name for one in stages if one.waits_for == "turn"]
    return StudyState(stages, time_left(layout, running, waiting), in_rounds)


def _from_the_graph(layout: Layout, activity: Activity, in_rounds: str | None) -> StudyState:
    from pipeline.config.params import load_study
    from pipeline.execution.estimate import is_for_slurm, timetable
    from pipeline.stages.resolve import resolve

    # Running jobs go by params.yaml, whatever is being drafted in conf/.
    study = load_study(layout, check_conf=not activity)
    nodes = read_graph(layout, resolve(study).specs)
    finished = finished_stages(layout, activity.records)
    nodes = with_trials(nodes, study, list(activity.records), finished)
    stages = stage_states(layout, nodes, activity, in_rounds)
    if not (due := [node for node in nodes if node.reason]):
        return StudyState(stages, None, in_rounds)
    by_dvc = any(node.in_dvc for node in nodes)  # which runs one stage at a time
    table = timetable(study, due, by_dvc or not is_for_slurm(study), 1 if by_dvc else None)
    may_be_less = any(node.only_follows for node in due if node.stage == "train")
    return StudyState(stages, table.total or None, in_rounds, may_be_less)


def stage_states(
    layout: Layout, nodes: Sequence[Node], activity: Activity, in_rounds: str | None = None
) -> list[StageState]:
    """`activity` must be older than `nodes`, or a stage that ends in between would look failed."""
    jobs = {job.name: job for job in activity.jobs}
    states: dict[str, StageState] = {}
    blocked_by: dict[str, str] = {}
    for node in nodes:
        name, job = node.name, jobs.get(node.name)
        log = log_path(layout, name)
        has_begun = name in activity.records and log.exists()
        where = (job.id if job else None, os.path.relpath(log) if has_begun else None)
        if node.in_dvc or (job and job.state != PENDING):
            progress = Progress.read(layout, name)
            detail = _in_words(progress) if progress else "starting" * (node.stage == "train")
            states[name] = StageState(name, "running", detail, *where, progress)
        elif not node.reason:
            states[name] = StageState(name, "done", _outcome(layout, node))
        elif has_begun and not job:
            states[name] = StageState(name, "failed", cause_in(log), *where)
            blocked_by[name] = name
        elif blocker := next((blocked_by[up] for up in node.upstream if up in blocked_by), None):
            detail = f"blocked: {blocker} failed"
            states[name] = StageState(name, "waiting", detail, waits_for="failure")
            blocked_by[name] = blocker
        elif job:
            turn = f"Slurm ({job.reason})" if job.id else job.reason
            detail = f"for {node.upstream[0] if node.upstream else turn}"
            states[name] = StageState(name, "waiting", detail, *where, waits_for="turn")
        else:  # `decide` brings every stage up to date, and `tune` only its trials
            cause = "for `shadows decide`" if in_rounds == "decide" else "not submitted"
            detail = f"{cause}; {node.reason}"
            states[name] = StageState(name, "waiting", detail, waits_for="submission")
    return list(states.values())


def cause_in(log: Path) -> str:
    """The line of a log that most likely says why its job ended."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        lines = [line.strip() for line in file.read().decode(errors="replace").splitlines()]
    lines = [line for line in lines if line] or ["the job wrote nothing"]
    return next((line for line in reversed(lines) if _CAUSE.search(line)), lines[-1])


def _in_words(progress: Progress) -> str:
    parts = [f"step {progress.step} of {progress.steps}"]
    parts += [] if progress.loss is None else [f"loss {progress.loss:.4g}"]
    parts += [f"{duration(progress.seconds_left)} left"] if progress.seconds_left else []
    return ", ".join(parts)


def _outcome(layout: Layout, node: Node) -> str:
    if node.stage != "train" or not node.run:
        return ""
    record = RUN.read_if_valid(layout.run(node.run) / "run.json") or {}
    if cause := record.get("not_started"):
        return f"not trained, since {cause}"
    step = record.get("diverged_at")
    return "" if step is None else f"diverged at step {step}"
