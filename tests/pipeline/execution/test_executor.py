import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.config.launcher import LauncherConfig
from pipeline.execution.activity import read_activity
from pipeline.execution.backend import QueuedJob, Submission
from pipeline.execution.executor import _is_left, _new_records, hand_over, not_queued
from pipeline.execution.graph import Node, outdated, with_trials
from pipeline.execution.job_records import (
    JobRecord,
    drop_job_records,
    finished_stages,
    job_record_path,
    read_job_records,
    write_job_record,
    write_submitted_graph,
)
from pipeline.execution.local import Local
from pipeline.layout import Layout, Run
from pipeline.stages.job import Runtime
from shadows_core.errors import InputError

RELEASES = Path(__file__).parents[2] / "releases"


def test_a_job_that_waits_for_a_failed_one_is_queued_again_and_no_other():
    nodes = [
        Node("pool", (), None),
        Node("train@bad-0", (), "has not run yet"),
        Node("train@good-0", (), "has not run yet"),
        Node("spectra@bad-0", ("train@bad-0",), "has not run yet"),
        Node("spectra@good-0", ("train@good-0",), "has not run yet"),
        Node("compare", ("spectra@bad-0", "spectra@good-0"), "has not run yet"),
    ]
    jobs = [QueuedJob("1", "train@good-0", "RUNNING", "None")] + [
        QueuedJob(str(id_), node.name, "PENDING", "Dependency")
        for id_, node in enumerate(nodes[3:], start=2)
    ]
    again = [node.name for node in not_queued(nodes, jobs)]
    assert again == ["train@bad-0", "spectra@bad-0", "compare"]


def test_a_trial_is_not_begun_again_under_its_jobs_and_is_not_done_once_cancelled(tmp_path):
    layout, run = Layout(tmp_path), Run("coverage.trial-ab", 0)
    study = SimpleNamespace(
        runs=[run], conditions={run.condition: SimpleNamespace(trunk_here=None)}
    )
    shared = [Node(name, (), None) for name in ("pool", "tasks", "overlap")]
    corpus, train, evaluate = (f"{stage}@{run}" for stage in ("corpus", "train", "evaluate"))

    def due(unfinished):
        finished = finished_stages(layout, unfinished)
        return outdated(with_trials(shared, study, [evaluate], finished), [evaluate])

    write_submitted_graph(layout, due(()), {corpus, train, evaluate})
    jobs = [QueuedJob("2", train, "RUNNING"), QueuedJob("3", evaluate, "PENDING")]
    assert not_queued(due({train, evaluate}), jobs) == []
    assert due(()) == []
    drop_job_records(layout)
    assert [node.name for node in due(()) if _is_left(node)] == [corpus, train, evaluate]


def test_job_records_grow_linearly_and_each_gives_the_settings_of_its_submission(tmp_path):
    def size(runs):
        layout = Layout(tmp_path / f"{runs:04}")
        kept = {f"c{n:04}-0": (5, 10) for n in range(runs)}
        runtime = Runtime(LauncherConfig(processes=2), save_every=7, kept_steps=kept)
        nodes = [Node(f"train@{run}", (f"corpus@{run}",), "new") for run in kept]
        records = _new_records(SimpleNamespace(layout=layout, runtime=runtime), nodes, local=True)
        hand_over(layout, Local(layout), Submission(list(records), records), {})
        assert [r.read_runtime(layout) for r in read_job_records(layout).values()] == [
            runtime
        ] * runs
        return sum(path.stat().st_size for path in layout.jobs.rglob("*.json"))

    assert size(200) <= 4 * size(50)


def test_a_refused_submission_leaves_a_failed_stage_unfinished(tmp_path):
    """Without its record, the stages that follow it would take it for done."""

    def refuse(_):
        raise InputError("No room.")

    layout, failed = Layout(tmp_path), JobRecord("before", str(tmp_path), on_slurm=True)
    write_job_record(layout, "pool", failed)
    new = JobRecord("now", str(tmp_path), on_slurm=True, deferred_after=())
    submission = Submission(["pool", "tasks"], {"pool": new, "tasks": new})
    with pytest.raises(InputError, match="No room"):
        hand_over(layout, SimpleNamespace(start=refuse), submission, {"pool": failed})
    assert read_job_records(layout) == {"pool": failed}


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_job_record_of_an_earlier_release_keeps_its_settings(tmp_path, release):
    layout, stored = Layout(tmp_path), json.loads((RELEASES / release / "ticket.json").read_text())
    stored["ticket"]["root"] = str(tmp_path)
    layout.jobs.mkdir(parents=True)
    job_record_path(layout, "pool").write_text(json.dumps(stored))
    activity = read_activity(layout)
    assert not activity  # its scheduler is long gone
    runtime = activity.records["pool"].read_runtime(layout)
    assert runtime.save_every == stored["ticket"]["runtime"]["save_every"]
    drop_job_records(layout)
    assert read_job_records(layout) == {}
