import os
from threading import Event
from types import SimpleNamespace

import pytest

from pipeline.config.launcher import LauncherConfig, Need, Resources, SlurmConfig
from pipeline.execution.attempt import Attempt
from pipeline.execution.job_records import JobRecord, job_record_path, write_job_record
from pipeline.execution.slurm import client
from pipeline.execution.slurm.job import SlurmJob
from pipeline.execution.slurm.script import job_script
from pipeline.layout import Layout
from shadows_core.errors import InputError

SCORE, SAVE = "work/cache/scores/entry/scores.json", "work/resume/a/seed0/identity/saves/step7/x"


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Runs a command as a stage's job would, and says what became of the job."""
    layout, requeued = Layout(tmp_path), []
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr(client, "requeue_if_running", requeued.append)

    def run(name, command, writes=None, is_warned=False):
        if not job_record_path(layout, name).exists():
            record = JobRecord("settings", str(tmp_path), on_slurm=True)
            write_job_record(layout, name, record)
        job = SlurmJob(layout, name, warned := Event())
        if writes:
            (path := tmp_path / writes).parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            for made in (path, path.parent):  # later than the start, however coarse the clock
                os.utime(made, (path.stat().st_mtime + 1,) * 2)
        if is_warned:  # before the command has started
            warned.set()
        requeued.clear()
        books = SimpleNamespace(layout=layout, prepare=lambda _: [command], record=lambda _: None)
        stage = SimpleNamespace(name=name, folder=str(tmp_path), environment={})
        with (tmp_path / "log").open("a") as log:
            one = Attempt(books, stage, log)
            one.begin()
            one.run({}, job.must_stop)
            job.end(status := one.end())
        return "requeued" if requeued else "failed" if status else "done"

    return run


def test_scoring_that_is_warned_is_requeued_if_it_kept_work_and_else_goes_on(attempt):
    half_written = SCORE.replace("entry", ".partial-entry")
    assert attempt("evaluate@a-0", "sleep 0.2", half_written, is_warned=True) == "done"
    assert attempt("evaluate@a-0", "exec sleep 60", SCORE, is_warned=True) == "requeued"


def test_a_run_that_is_warned_twice_before_any_save_fails(attempt):
    assert attempt("train@a-0", "exec sleep 60", is_warned=True) == "requeued"
    assert attempt("train@a-0", "exec sleep 60", SAVE, is_warned=True) == "requeued"
    assert attempt("train@a-0", "exec sleep 60", is_warned=True) == "requeued"
    with pytest.raises(InputError, match="more time"):
        attempt("train@a-0", "exec sleep 60", SAVE, is_warned=True)


def test_a_run_that_crashes_is_requeued_only_if_it_got_further(attempt):
    assert attempt("train@a-0", "exit 1", SAVE) == "requeued"
    assert attempt("train@a-0", "exit 1") == "failed"
    assert attempt("train@a-0", "exit 2", SAVE.replace("7", "8")) == "failed"


@pytest.mark.parametrize("flag", ["--output=mine.log", "-Jmine", "--array=0-3", "--wait"])
def test_a_flag_that_would_have_no_effect_or_run_a_stage_twice_is_refused(tmp_path, flag):
    def script(*flags):
        launcher = LauncherConfig(slurm=SlurmConfig(data=Resources(flags=flags)))
        return job_script(Layout(tmp_path), "pool", launcher, Need(1, 1)).text

    assert "#SBATCH --wait-all-nodes=1" in script("--wait-all-nodes=1")
    with pytest.raises(InputError, match="Remove the flag"):
        script(flag)
