import os

import pytest

from pipeline.api.configure import configure
from pipeline.api.rounds import append
from pipeline.commands import cancel
from pipeline.commands.status import screen
from pipeline.config.ledger import Trials, settings_of
from pipeline.execution.activity import Activity
from pipeline.execution.backend import QueuedJob
from pipeline.execution.executor import submit
from pipeline.execution.graph import Node
from pipeline.execution.job_records import (
    JobRecord,
    Scheduler,
    log_path,
    write_job_record,
    write_submitted_graph,
)
from pipeline.execution.rounds import in_rounds
from pipeline.execution.states import stage_states, study_state
from pipeline.execution.timetable import Timetable
from pipeline.layout import Layout, Run
from shadows_core.errors import InputError
from shadows_core.formats import RUN
from train.state import RunState


def test_each_stage_says_how_far_it_is_or_what_stopped_it(tmp_path):
    layout = Layout(tmp_path)
    layout.jobs.mkdir(parents=True)
    nodes = [
        Node("pool", (), None),
        Node("train@bad-0", (), "has not run yet"),
        Node("train@repeat-4-7", (), "has not run yet"),
        Node("train@new-0", (), "has not run yet"),
        Node("spectra@repeat-4-7", ("train@repeat-4-7",), "has not run yet"),
        Node("compare", ("spectra@repeat-4-7", "train@bad-0"), "has not run yet"),
        Node("report", ("compare",), "has not run yet"),
    ]
    log_path(layout, "train@bad-0").write_text("step 3\nError: the loss is not finite.\nbye\n")
    RunState(layout.resume(Run("repeat-4", 7)) / "identity", tmp_path).note_progress(40, 90)
    record = JobRecord("settings", str(tmp_path), on_slurm=True)
    jobs = [
        QueuedJob("1", "train@repeat-4-7", "RUNNING", "None"),
        QueuedJob("2", "train@new-0", "RUNNING", "None"),
        QueuedJob("3", "spectra@repeat-4-7", "PENDING", "Dependency"),
    ]
    activity = Activity({node.name: record for node in nodes[1:]}, jobs)
    assert [(each.state, each.detail) for each in stage_states(layout, nodes, activity)] == [
        ("done", ""),
        ("failed", "Error: the loss is not finite."),
        ("running", "step 40 of 90"),
        ("running", "starting"),
        ("waiting", "for train@repeat-4-7"),
        ("waiting", "blocked: train@bad-0 failed"),
        ("waiting", "blocked: train@bad-0 failed"),
    ]


def test_a_run_that_diverged_is_done_and_says_where(tmp_path):
    layout = Layout(tmp_path)
    RUN.write(layout.run(Run("bad", 0)) / "run.json", {"diverged_at": 7})
    RUN.write(layout.run(Run("good", 0)) / "run.json", {"diverged_at": None})
    nodes = [Node(name, (), None) for name in ("train@bad-0", "train@good-0", "spectra@bad-0")]
    states = stage_states(layout, nodes, Activity({}, []))
    assert {each.state for each in states} == {"done"}
    assert [each.detail for each in states] == ["diverged at step 7", "", ""]


def test_a_study_with_jobs_is_shown_from_their_records_alone(tmp_path):
    """This folder has no settings and no graph to read."""
    layout, new = Layout(tmp_path), "has not run yet"
    nodes = [
        Node("pool", (), None),
        Node("corpus@a-0", (), new),
        Node("corpus@b-0", (), new),
        Node("corpus@unasked-0", (), new),
        Node("train@a-0", ("corpus@a-0",), new),
        Node("train@b-0", ("corpus@b-0",), new),
        Node("spectra@a-0", ("train@a-0",), new),
        Node("evaluate@c-0", ("corpus@a-0",), new),
    ]
    write_submitted_graph(layout, nodes, {node.name for node in nodes} - {"corpus@unasked-0"})
    record = JobRecord("settings", str(tmp_path), False, Scheduler.this())
    for node in nodes[4:]:
        write_job_record(layout, node.name, record)
    write_job_record(layout, "corpus@b-0", record.released())
    log_path(layout, "corpus@b-0").write_text("Error: no text.\n")
    log_path(layout, "train@a-0").touch()
    assert [(each.state, each.detail) for each in study_state(layout).stages] == [
        ("done", ""),
        ("done", ""),
        ("failed", "Error: no text."),
        ("waiting", "not submitted; has not run yet"),
        ("running", "starting"),
        ("waiting", "blocked: corpus@b-0 failed"),
        ("waiting", "for train@a-0"),
        ("waiting", "for its turn"),
    ]


def test_a_thousand_jobs_fit_one_screen_with_their_progress_and_failures(tmp_path):
    layout = Layout(tmp_path)
    nodes = [Node(f"train@a-{seed}", (), "has not run yet") for seed in range(1000)]
    write_submitted_graph(layout, nodes, {node.name for node in nodes})
    Timetable({node.name: 900 for node in nodes}, {}, 1000).store(layout)
    record = JobRecord("settings", str(tmp_path), False, Scheduler.this())
    for seed, node in enumerate(nodes):
        write_job_record(layout, node.name, record.released() if seed < 10 else record)
        log_path(layout, node.name).write_text(f"Error: cause {seed // 2}.{' Long.' * 50}\n")
    state = RunState(layout.resume(Run("a", 999)) / "identity", tmp_path)
    state.note_progress(40, 90, loss=3.25, seconds_a_step=10)
    lines = screen(study_state(layout), 80, 24)
    assert sum(max(1, -(-len(line) // 80)) for line in lines) < 24
    assert lines[:2] == ["990 running, 10 failed", "Done: train 0/1000"]
    assert lines[2] == "Time left: about 15 minutes"
    assert lines[4] == "train@a-999  step 40 of 90, loss 3.25, 8.3 minutes left"
    text = "\n".join(lines)
    assert "train@a-0 (and 1 more) failed: Error: cause 0." in text and "train@a-0.log" in text
    assert "4 more failed" in text and "--all" in text


def test_a_trial_that_failed_is_shown_once_no_job_is_left(make_study, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    layout = Layout(make_study().root)
    study = configure(layout, ["preset=smoke"])
    settings = settings_of("coverage", study.table, study)
    study = append(layout, Trials("search", "coverage", settings, ({"learning_rate": 9.0},), (0,)))
    name = f"train@{study.table.trials[0]}-0"
    write_job_record(layout, name, JobRecord("settings", str(layout.root), False))
    log_path(layout, name).write_text("Error: no memory.\n")
    found = study_state(layout)
    assert [(s.name, s.detail) for s in found.stages if s.state == "failed"] == [
        (name, "Error: no memory.")
    ]
    assert found.seconds_left > 0


def test_between_its_rounds_decide_is_seen_guarded_and_cancelled(make_study, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    layout = Layout(make_study().root)
    study = configure(layout, ["preset=smoke"])
    monkeypatch.chdir(layout.root)

    def shown():
        return "\n".join(screen(study_state(layout), 80, 24))

    with in_rounds(layout, "decide"):
        with monkeypatch.context() as another_terminal:
            another_terminal.delitem(os.environ, "SHADOWS_ROUNDS")
            assert "`shadows decide` is at work" in (text := shown()) and "submitted" not in text
            with pytest.raises(InputError, match="decide` is at work"), in_rounds(layout, "tune"):
                pass
            with pytest.raises(InputError, match="would change"):
                configure(layout, ["training.steps=7"])
            cancel.command()
        with pytest.raises(InputError, match="was stopped"):
            submit(study, ["pool"], local=True, wait=False, jobs=1, say=print)
    with in_rounds(layout, "decide"):
        pass
    assert "at work" not in (text := shown()) and "not submitted" in text
