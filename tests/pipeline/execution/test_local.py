import os
import signal
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml

from pipeline.config.launcher import LauncherConfig
from pipeline.config.params import load_study
from pipeline.execution.attempt import Attempt
from pipeline.execution.executor import StagesFailed, run_stages
from pipeline.execution.graph import Node
from pipeline.execution.job_records import Scheduler
from pipeline.execution.lifetime import is_alive
from pipeline.execution.machine import Machine, gpus_wanted, has_small_model
from pipeline.layout import Layout, Run
from shadows_core.process import machine_cores

OWN_STAGES = {
    "good": {"cmd": ["echo $DVC_STAGE > good", "echo again >> good"], "outs": ["good"]},
    "bad": {"cmd": "echo 'Error: no luck.'; exit 3", "outs": ["bad"]},
    "blocked": {"cmd": "touch blocked", "deps": ["bad", "good"], "outs": ["blocked"]},
    "forgetful": {"cmd": "true", "outs": ["never-written"]},
    "slow": {"cmd": "echo $$ > pid.new; mv pid.new pid; exec sleep 600", "outs": ["slow"]},
}


@pytest.fixture
def with_own_stages(make_study, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    study = make_study()
    (study.root / "train.py").write_text("raise SystemExit('a script of the user')\n")
    definition = yaml.safe_load((study.root / "dvc.yaml").read_text())
    definition["stages"] |= OWN_STAGES
    (study.root / "dvc.yaml").write_text(yaml.safe_dump(definition, sort_keys=False))
    return study


def test_run_stages_runs_its_targets_from_any_thread_and_names_the_failures(with_own_stages):
    root, said, folder = with_own_stages.root, [], Path.cwd()
    study = load_study(Layout(root))
    with ThreadPoolExecutor() as thread, pytest.raises(StagesFailed) as raised:
        thread.submit(run_stages, study, ["blocked", "forgetful"], jobs=2, say=said.append).result()
    assert raised.value.causes.keys() == {"bad", "forgetful"}
    assert raised.value.causes["bad"] == "Error: no luck."
    assert "forgetful failed: Error: DVC: output 'never-written'" in str(raised.value)
    assert sorted(said) == ["[1/4] good", "bad failed", "forgetful failed"]
    assert (root / "good").read_text() == "good\nagain\n"
    assert set(yaml.safe_load((root / "dvc.lock").read_text())["stages"]) == {"resolve", "good"}
    assert Path.cwd() == folder
    assert all(has_small_model(study.layout, Run(name, 0)) for name in ("coverage", "duplicated"))


@pytest.mark.long
@pytest.mark.parametrize("ending", ["cancel", "kill", "interrupt"])
def test_stages_end_with_a_script_that_has_no_main_guard(with_own_stages, wait_for, ending):
    study = with_own_stages
    (study.root.parent / "script.py").write_text(
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from pipeline.execution.executor import run_stages\n"
        "from pipeline.config.params import load_study\n"
        "from pipeline.layout import Layout\n"
        "run_stages(load_study(Layout.find()), ['slow'])\n"
    )
    script = study.start(sys.executable, "../script.py")
    wait_for(lambda: (study.root / "pid").exists() or script.poll() is not None)
    started = psutil.Process(script.pid).children(recursive=True)
    assert int((study.root / "pid").read_text()) in {process.pid for process in started}
    if ending == "cancel":
        assert study.states()["slow"]["state"] == "running"
        assert "Cancelled 1 stages" in study.run("shadows", "cancel")
    else:
        script.send_signal(signal.SIGKILL if ending == "kill" else signal.SIGINT)
    said = {"cancel": "InputError: The study was stopped", "interrupt": "KeyboardInterrupt"}
    assert said.get(ending, "") in script.communicate(timeout=120)[0]
    wait_for(lambda: not any(map(is_alive, started)), seconds=60)


@pytest.mark.parametrize("deaf", ["", "trap '' TERM;"])
def test_a_stop_ends_what_a_shell_has_started_even_if_it_does_not_listen(tmp_path, wait_for, deaf):
    command = f"{deaf} sleep 600 & echo $! > pid.new; mv pid.new pid; wait"
    repository = SimpleNamespace(layout=Layout(tmp_path), prepare=lambda _: [command])
    with (tmp_path / "log").open("w") as log:
        attempt = Attempt(
            repository, SimpleNamespace(name="a", folder=tmp_path, environment={}), log
        )
        attempt.begin()
        attempt.run({}, (tmp_path / "pid").exists, patience=0.5)
    assert attempt.end() == -(signal.SIGKILL if deaf else signal.SIGTERM)
    pid = int((tmp_path / "pid").read_text())
    wait_for(lambda: not any(p.pid == pid and is_alive(p) for p in psutil.process_iter()), 30)


@pytest.mark.parametrize(
    ("cores", "gigabytes", "gpus", "processes", "small", "jobs", "threads"),
    [
        (2, 16, 0, 1, True, 2, 1),
        (64, 512, 0, 2, True, 32, 2),
        (64, 6, 0, 1, True, 4, 16),
        (2, 1, 0, 1, False, 1, 2),
        (64, 512, 8, 4, False, 16, 4),
    ],
)
def test_by_default_as_many_stages_run_as_fit(
    cores, gigabytes, gpus, processes, small, jobs, threads
):
    machine = Machine(cores, gigabytes * 2**30, [str(gpu) for gpu in range(gpus)])
    assert machine.default_jobs(LauncherConfig(processes=processes), small) == jobs
    assert machine.threads(jobs) == threads


def test_a_containers_quota_limits_the_cores(tmp_path):
    quota = tmp_path / "cpu.max"
    every = machine_cores(quota)
    quota.write_text("max 100000\n")
    assert machine_cores(quota) == every
    quota.write_text("50000 100000\n")
    assert machine_cores(quota) == 1


@pytest.mark.long
def test_stages_side_by_side_all_reach_the_lock_file_and_a_failure_stops_no_other(finished):
    finished.configure(
        "+conditions.bad={training:{freeze:[no_such_weight]}}",
        "+conditions.good={training:{beta1:0.8}}",
    )
    output = finished.run("shadows", "submit", "--local", "-j", "3", status=1)
    assert "train@bad-0 failed: Error:" in output
    assert finished.states()["train@bad-0"]["state"] == "failed"
    missing = {"train@bad-0", "spectra@bad-0", "evaluate@bad-0", "compare"}
    assert finished.outdated() - {"report"} == missing
    finished.configure("~conditions.bad")
    assert "[2/2] report" in finished.run("shadows", "submit", "--local", "-j", "2")
    assert finished.repro() == ["resolve"]


@pytest.mark.long
def test_cancel_ends_a_local_study_after_a_save(finished, wait_for):
    finished.configure("+conditions.long={training:{steps:3000}}", "training.save_every=3000")
    scheduler = finished.start("shadows", "submit", "--local")
    wait_for(lambda: finished.step_of("long") > 0 or scheduler.poll() is not None)
    assert "shadows cancel" in finished.run("shadows", "submit", "--local", status=2)
    draft = finished.root / "conf/conditions/draft.yaml"
    draft.write_text("label: Not composed yet\n")
    assert "train@long-0" in finished.states()
    draft.unlink()
    finished.run("shadows", "cancel")
    scheduler.communicate(timeout=60)
    assert list(finished.root.glob("work/resume/long/seed0/*/saves/step*/save.json"))
    assert finished.states()["train@long-0"]["state"] == "waiting"


def test_a_scheduler_on_another_machine_lives_while_its_heartbeat_does(tmp_path):
    layout, scheduler = Layout(tmp_path), Scheduler("another-node", os.getpid(), 0.0)
    layout.jobs.mkdir(parents=True)
    assert not scheduler.is_alive(layout)
    scheduler.heartbeat(layout).touch()
    assert scheduler.is_alive(layout)
    os.utime(scheduler.heartbeat(layout), (0, 0))
    assert not scheduler.is_alive(layout)


def test_gpus_go_to_training_and_scoring():
    launcher = LauncherConfig(processes=4)
    stages = ["pool", "train@a-0", "spectra@a-0", "evaluate@a-0"]
    wanted = [gpus_wanted(Node(name, (), "new"), launcher, gpus=8) for name in stages]
    assert wanted == [0, 4, 0, 1]


def test_without_sbatch_submit_refuses_and_a_dry_run_still_prints(make_study):
    study = make_study()
    study.configure("preset=smoke", "launcher/slurm=gpu", "launcher.processes=4")
    study.env["PATH"] = sysconfig.get_path("scripts")
    assert "no `sbatch`" in study.run("shadows", "submit", status=2)
    scripts = study.run("shadows", "submit", "--dry-run").split("#!/bin/bash")[1:]
    gpus = {s.split(" job ")[1].split()[0]: "--gres=gpu:4" in s for s in scripts}
    assert gpus["train@coverage-0"]
    assert not any("--gres" in s for s in scripts if " job corpus" in s or " job spectra" in s)
    assert not (study.root / "work/specs").exists()
