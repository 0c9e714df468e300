"""What each stage is doing."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pipeline.execution.activity import Activity, read_activity
from pipeline.execution.backend import PENDING
from pipeline.execution.graph import Node, read_graph
from pipeline.execution.job_records import finished_stages, log_path, read_submitted_graph
from pipeline.layout import Layout
from shadows_core.formats import RUN
from train.state import PROGRESS

_TAIL_BYTES = 16_384
_CAUSE = re.compile(r"^Error: |^[\w.]*(Error|Exception)\b|DUE TO |oom[-_]kill")


@dataclass(frozen=True)
class StageState:
    name: str
    state: Literal["done", "running", "waiting", "failed"]
    detail: str = ""
    job: str | None = None
    log: str | None = None


def study_states(layout: Layout) -> list[StageState]:
    """What each stage is doing now.

    While a study has jobs its settings cannot change. So the graph that they were submitted with
    still holds, which spares a large study the seconds that DVC takes to read it.
    """
    rows, activity = read_submitted_graph(layout), read_activity(layout)
    if not (activity and rows):
        from pipeline.config.params import load_study
        from pipeline.stages.resolve import resolve

        # Running jobs go by params.yaml, whatever is being drafted in conf/.
        study = load_study(layout, check_conf=not activity)
        return stage_states(layout, read_graph(layout, resolve(study).specs), activity)
    left = {name for name, *_ in rows} - finished_stages(layout, activity.records)
    nodes = [
        Node(name, tuple(up for up in upstream if up in left), reason if name in left else None)
        for name, upstream, reason, _ in rows
    ]
    return stage_states(layout, nodes, activity)


def stage_states(layout: Layout, nodes: Sequence[Node], activity: Activity) -> list[StageState]:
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
            states[name] = StageState(name, "running", _progress(layout, node), *where)
        elif not node.reason:
            states[name] = StageState(name, "done", _outcome(layout, node))
        elif has_begun and not job:
            states[name] = StageState(name, "failed", cause_in(log), *where)
            blocked_by[name] = name
        elif blocker := next((blocked_by[up] for up in node.upstream if up in blocked_by), None):
            states[name] = StageState(name, "waiting", f"blocked: {blocker} failed")
            blocked_by[name] = blocker
        elif job:
            turn = f"Slurm ({job.reason})" if job.id else job.reason
            detail = f"for {node.upstream[0] if node.upstream else turn}"
            states[name] = StageState(name, "waiting", detail, *where)
        else:
            states[name] = StageState(name, "waiting", f"not submitted; {node.reason}")
    return list(states.values())


def cause_in(log: Path) -> str:
    """The line of a log that most likely says why its job ended."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        lines = [line.strip() for line in file.read().decode(errors="replace").splitlines()]
    lines = [line for line in lines if line] or ["the job wrote nothing"]
    return next((line for line in reversed(lines) if _CAUSE.search(line)), lines[-1])


def _progress(layout: Layout, node: Node) -> str:
    if node.stage != "train" or not node.run:
        return ""
    progress = PROGRESS.read_if_valid(layout.resume(node.run) / "progress.json", "step", "steps")
    return f"step {progress['step']} of {progress['steps']}" if progress else "starting"


def _outcome(layout: Layout, node: Node) -> str:
    if node.stage != "train" or not node.run:
        return ""
    record = RUN.read_if_valid(layout.run(node.run) / "run.json") or {}
    if cause := record.get("not_started"):
        return f"not trained, since {cause}"
    step = record.get("diverged_at")
    return "" if step is None else f"diverged at step {step}"
