"""`shadows submit` on a real, private Slurm cluster of two nodes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

import pipeline
from pipeline.config.launcher import LauncherConfig, Need, Resources, SlurmConfig
from pipeline.config.params import load_study
from pipeline.execution.activity import cancel, read_activity
from pipeline.execution.backend import Submission
from pipeline.execution.executor import StagesFailed, hand_over, run_stages
from pipeline.execution.job_records import JobRecord, job_record_path, log_path, store_runtime
from pipeline.execution.slurm import client
from pipeline.execution.slurm.backend import Slurm, top_up
from pipeline.layout import Layout
from pipeline.stages.job import Runtime
from shadows_core.errors import InputError

pytestmark = pytest.mark.xdist_group("slurm")

SCRIPT = Path(pipeline.__file__).parent.parent / "scripts/slurm-cluster"


@contextmanager
def started_cluster(how):
    refuse = pytest.fail if os.environ.get("SHADOWS_REQUIRE_SLURM") else pytest.skip
    path = os.environ["PATH"] + ":/usr/sbin"
    if missing := [p for p in ("sbatch", "slurmctld", "munged") if not shutil.which(p, path=path)]:
        refuse(f"Slurm is not installed (no {missing[0]}); install slurm-wlm and munge")
    with (
        tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp") as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        started = subprocess.run(["bash", SCRIPT, how, folder])
        if started.returncode == 3:
            refuse("Slurm cannot be kept on loopback, as the host's name resolves elsewhere")
        if started.returncode == 4:
            pytest.skip("network namespaces cannot be made here; that needs root and iproute2")
        started.check_returncode()
        patch.setenv("PATH", f"{folder}/bin", prepend=os.pathsep)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["bash", SCRIPT, "stop", folder], check=True)


@pytest.fixture(scope="module")
def running_cluster():
    with started_cluster("start") as folder:
        yield folder


@pytest.fixture(autouse=True)
def cluster(running_cluster, wait_for):
    """The cluster's folder. Each test finds an empty queue with no limit."""
    yield running_cluster
    (running_cluster / "max_jobs").unlink(missing_ok=True)
    if left := queue():
        slurm("scancel", *left)
    wait_for(lambda: not queue())


@pytest.fixture
def cluster_apart(cluster):
    with started_cluster("apart") as folder:
        yield folder


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def queue():
    """The stage of each job, by its id."""
    lines = slurm("squeue", "--noheader", "-o", "%A %j").splitlines()
    return {line.split()[0]: line.split()[1].partition(".")[0] for line in lines}


def job_of(stage):
    (id_,) = (id_ for id_, name in queue().items() if name == stage)
    return id_


def field(id_, name):
    return slurm("scontrol", "show", "job", id_).split(f" {name}=")[1].split()[0]


def block_the_nodes(*flags):
    return slurm("sbatch", "--parsable", "-N2", "-o/dev/null", *flags, "--wrap=sleep 600")


def submitted(output):
    return {line.split()[1] for line in output.splitlines() if line[:1].isdigit()}


def weights(study, condition):
    run = study.root / "runs" / condition / "seed0"
    record = json.loads((run / "run.json").read_text())
    return record, load_file(run / f"step{record['steps']}/model.safetensors")


@pytest.mark.long
def test_slurm_gives_the_tables_of_dvc_repro(make_study, smoke, wait_for):
    study = make_study("""it's a "study" %j $(false)""")
    study.configure(
        "preset=smoke",
        "launcher.slurm.offline=true",
        "launcher.slurm.default.setup=['echo set up']",
        """launcher.slurm.train.flags=['--comment=a "b" #c']""",
    )
    study.run("shadows", "fetch")
    blocker = block_the_nodes()
    first = submitted(study.run("shadows", "submit"))
    assert first == set(smoke.first_stages) - {"resolve"}
    assert 'Comment=a "b" #c' in slurm("scontrol", "show", "job", job_of("train@coverage-0"))

    assert submitted(study.run("shadows", "submit")) == set()
    assert {state["state"] for state in study.states().values()} == {"waiting"}
    assert "shadows cancel" in study.configure("training.steps=77", status=2)
    assert "shadows cancel" in study.run("dvc", "repro", status=255)
    study.configure("launcher.processes=2")  # queued jobs keep the launcher they were given

    slurm("scancel", blocker)
    wait_for(lambda: not queue(), seconds=1800, pause=0.5)
    assert {name: s for name, s in study.states().items() if s["state"] != "done"} == {}
    assert study.outdated() == set()
    assert study.tables() == smoke.tables()
    assert weights(study, "coverage")[0]["hardware"]["processes"] == 1
    assert "set up" in (study.root / "work/jobs/pool.log").read_text()
    assert "up to date" in study.run("shadows", "submit")


@pytest.mark.long
def test_slurm_nodes_apart_end_a_troubled_study_with_undisturbed_weights(
    finished, cluster_apart, tmp_path, wait_for
):
    same = "{training:{steps:80},compare_to:null}"
    other = "{training:{steps:80,beta1:0.8},compare_to:null}"
    finished.configure(f"+conditions.ddp={same}", f"+conditions.zero={other}")
    finished.configure(
        "training.save_every=40",
        "launcher.slurm.default.setup=['export DVC_SITE_CACHE_DIR+=-$HOSTNAME']",
    )
    calm = finished.copy_to(tmp_path / "calm")
    engines = {"ddp": "launcher.engine=ddp", "zero": "launcher.engine=deepspeed"}
    (cluster_apart / "max_jobs").write_text("3")
    long_step, programs = tmp_path / "long-step", Path(__file__).parent / "programs"
    finished.env |= {"LONG_STEP": str(long_step), "PYTHONPATH": str(programs / "long_step")}
    long_step.write_text("10")

    def log(name):
        path = finished.root / f"work/jobs/{name}.log"
        return path.read_text() if path.exists() else ""

    def reaches(name, state):
        wait_for(lambda: any(tmp_path.glob(f"{state}-*")) or not queue())
        assert queue(), log(f"train@{name}-0") + log("top-up")
        return job_of(f"train@{name}-0")

    def restart_soon(train, restarts):
        wait_for(lambda: train not in queue() or field(train, "JobState") == "PENDING", pause=0.5)
        assert field(train, "Restarts") == str(restarts), log(f"{queue().get(train)}")
        # Slurm would wait two minutes. Within the same second, the node would refuse the job.
        slurm("scontrol", "update", f"JobId={train}", "StartTime=now+4")

    # Four stages are one more than the queue takes.
    finished.configure("launcher.nodes=2", engines["ddp"])
    unset = [f"--unset={pool}_NUM_THREADS" for pool in ("OMP", "MKL", "OPENBLAS", "RAYON")]
    targets = ("spectra@ddp-0", "corpus@zero-0")
    assert "no room for all" in finished.run("env", *unset, "shadows", "submit", *targets)

    # The warning comes, and then the controller falls silent before the job can be requeued.
    train, controller = (
        reaches("ddp", "waiting-10"),
        int((cluster_apart / "slurmctld.pid").read_text()),
    )
    slurm("scancel", "--batch", "--signal=USR2", train)
    reaches("ddp", "stopping-10")
    os.kill(controller, signal.SIGSTOP)
    try:
        long_step.write_text("50")
        wait_for(lambda: "Slurm gives no answer" in log("train@ddp-0"), seconds=120)
    finally:
        os.kill(controller, signal.SIGCONT)
    restart_soon(train, 1)

    # The second node goes without a word.
    reaches("ddp", "waiting-50")
    subprocess.run(["bash", SCRIPT, "crash", cluster_apart, "node2"], check=True)
    wait_for(lambda: field(train, "JobState") != "RUNNING", pause=0.5)
    subprocess.run(["bash", SCRIPT, "boot", cluster_apart, "node2"], check=True)
    restart_soon(train, 2)
    long_step.write_text("")
    wait_for(lambda: not queue(), pause=0.5)
    assert (finished.root / "work/spectra/ddp").exists(), log("train@ddp-0") + log("top-up")

    # Preemption, with a KillWait of 0, leaves no time to save.
    finished.configure(engines["zero"])
    long_step.write_text("60")
    assert submitted(finished.run("shadows", "submit", "train@zero-0")) == {"train@zero-0"}
    train = reaches("zero", "waiting-60")
    urgent = block_the_nodes("--partition=urgent")
    restart_soon(train, 1)
    long_step.write_text("")
    slurm("scancel", urgent)
    wait_for(lambda: not queue(), pause=0.5)

    assert not {"train@ddp-0", "train@zero-0", "spectra@ddp-0"} & finished.outdated()
    for name, restarts in (("ddp", 2), ("zero", 1)):
        calm.configure("launcher.processes=2", engines[name])
        calm.run("shadows", "submit", "--local", f"train@{name}-0")
        (record, ended), (_, expected) = weights(finished, name), weights(calm, name)
        assert all(np.array_equal(ended[key], expected[key]) for key in expected)
        # This Slurm pins no task: a job with one CPU can see all of the machine's.
        assert (record["hardware"]["nodes"], record["hardware"]["threads"]) == (2, 1)
        assert len(record["resumed_from"]) == restarts
        assert record["resumed_from"][-1] in (40, 50)


@pytest.mark.long
def test_slurm_warns_a_run_before_its_time_limit(finished, wait_for):
    """Slurm looks at time limits every 30 seconds, and the run is too long to end before that."""
    finished.configure(
        "+conditions.long={data:[{op:repeat,times:50}],training:{steps:50000},compare_to:null}",
        "launcher.slurm.train.time=2",
        "launcher.slurm.warning_seconds=80",
    )
    finished.run("shadows", "submit")
    train = job_of("train@long-0")
    wait_for(lambda: field(train, "Restarts") == "1" or train not in queue(), pause=0.5)
    wait_for(lambda: field(train, "JobState") != "COMPLETING")
    assert field(train, "JobState") == "PENDING"
    assert "Stopped long-0" in (finished.root / "work/jobs/train@long-0.log").read_text()


@pytest.mark.long
def test_slurm_runs_on_past_a_failure_and_resubmits_only_what_is_missing(finished, wait_for):
    finished.configure(
        "+conditions.bad={training:{freeze:[no_such_weight]}}",
        "+conditions.good={training:{beta1:0.8}}",
    )
    finished.run("shadows", "submit")
    wait_for(lambda: not queue(), pause=0.5)
    states = finished.states()
    assert states["evaluate@good-0"]["state"] == "done"
    assert states["report"]["detail"] == "blocked: train@bad-0 failed"
    failed = states["train@bad-0"]
    assert failed["state"] == "failed"
    assert "no_such_weight" in failed["detail"]
    assert failed["detail"] in (finished.root / failed["log"]).read_text()

    finished.configure("conditions.bad.training.freeze=[model.norm.weight]")
    again = submitted(finished.run("shadows", "submit"))
    assert again == {"train@bad-0", "spectra@bad-0", "evaluate@bad-0", "compare", "report"}
    wait_for(lambda: not queue(), pause=0.5)
    assert finished.outdated() == set()


def test_slurm_starts_one_rank_on_each_of_two_nodes(finished):
    # A twin with the very same settings would take the finished run, and not be trained.
    twin = "+conditions.twin={compare_to:coverage,training:{beta1:0.90000001}}"
    finished.configure(twin, "launcher.nodes=2")
    output = finished.run("shadows", "submit", "--wait", "train@twin-0")
    (train,) = re.findall(r"^(\d+)  train@twin-0$", output, re.MULTILINE)
    log = (finished.root / "work/jobs/train@twin-0.log").read_text()
    assert (field(train, "NumNodes"), field(train, "JobState")) == ("2", "COMPLETED"), log
    (record, two), (alone, one) = weights(finished, "twin"), weights(finished, "coverage")
    assert record["hardware"]["nodes"] == 2
    assert record["hashes"] == alone["hashes"]
    # Adam magnifies the rounding of a gradient near 0, so the bound is a third of one step's move.
    assert max(np.abs(two[name] - one[name]).max() for name in one) < 1e-3


@pytest.mark.long
def test_slurm_builds_the_same_pool_as_an_array_that_fits(make_study, cluster, wait_for):
    alone, array = make_study("alone"), make_study("an array")
    alone.configure("preset=smoke", "pool.shard_mb=2")
    alone.repro("pool")
    array.configure("preset=smoke", "pool.shard_mb=2", "launcher.slurm.array_tasks=8")
    (cluster / "max_jobs").write_text("3")
    array.env["SBATCH_JOB_NAME"] = "of the user's shell"
    array.run("shadows", "submit", "pool")
    wait_for(lambda: "shards" in queue().values() or "pool" not in queue().values())
    assert "shards" in queue().values(), (array.root / "work/jobs/pool.log").read_text()
    wait_for(lambda: not queue(), pause=0.5)
    log = (array.root / "work/jobs/pool.log").read_text()
    assert "room for 4 of the array's" in log  # MaxArraySize
    assert "no room for 4 array tasks" in log
    locks = [yaml.safe_load((study.root / "dvc.lock").read_text()) for study in (alone, array)]
    assert locks[0]["stages"]["pool"] == locks[1]["stages"]["pool"]


def test_slurm_refusing_a_late_job_leaves_nothing_queued(finished):
    finished.configure("+conditions.x={training:{beta1:0.8}}", "launcher.slurm.report.partition=no")
    refusal = finished.run("shadows", "submit", status=2)
    assert "compare" in refusal
    assert "invalid partition" in refusal.lower()
    assert queue() == {}
    assert "not submitted" in finished.states()["corpus@x-0"]["detail"]


@pytest.mark.long
def test_slurm_cancel_ends_this_study_alone(finished, tmp_path, wait_for):
    finished.configure("+conditions.long={training:{steps:3000}}")
    other = finished.copy_to(tmp_path / "back\\slash")
    other.configure("launcher.slurm.train.flags=['--begin=now+1hour']")
    other.run("shadows", "submit")
    wait_for(lambda: "corpus@long-0" not in queue().values())
    assert (other.root / "work/jobs/corpus@long-0.log").exists()
    others = queue()

    finished.run("shadows", "submit")
    wait_for(lambda: finished.step_of("long") > 0)
    running = finished.states()["train@long-0"]
    assert running["state"] == "running"
    assert re.match(r"step \d+ of 3000, loss \d", running["detail"])
    finished.run("shadows", "cancel")
    assert queue() == others
    assert finished.states()["train@long-0"]["state"] == "waiting"


@pytest.mark.parametrize("max_jobs", ["null", pytest.param(3, marks=pytest.mark.long)])
def test_slurm_jobs_of_a_killed_caller_are_waited_for_and_not_submitted_twice(
    make_study, tmp_path, monkeypatch, wait_for, max_jobs
):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))
    study, gate = make_study(), "echo once >> starts; until [ -e go ]; do sleep 0.1; done"
    study.configure("preset=smoke", f"launcher.slurm.max_jobs={max_jobs}")
    definition = yaml.safe_load((study.root / "dvc.yaml").read_text())
    definition["stages"] |= {
        "slow": {"cmd": f"{gate}; touch slow", "outs": ["slow"]},
        "next": {"cmd": "touch next", "deps": ["slow"], "outs": ["next"]},
        "bad": {"cmd": "echo 'Error: no luck.'; exit 3", "deps": ["slow"], "outs": ["bad"]},
        "blocked": {"cmd": "touch blocked", "deps": ["bad", "next"], "outs": ["blocked"]},
    }
    (study.root / "dvc.yaml").write_text(yaml.safe_dump(definition, sort_keys=False))
    caller = study.start(
        sys.executable,
        "-Pc",
        "from pipeline.execution.executor import run_stages\n"
        "from pipeline.config.params import load_study\n"
        "from pipeline.layout import Layout\n"
        "run_stages(load_study(Layout.find()), ['blocked'], local=False)",
    )
    wait_for(lambda: (study.root / "starts").exists() or caller.poll() is not None)
    caller.kill()
    assert "slow" in queue().values(), caller.communicate()[0]
    assert study.states()["slow"]["state"] == "running"

    def say(line):
        said.append(line)
        if line.startswith("Queued"):
            (study.root / "go").touch()

    said, settings = [], load_study(Layout(study.root))
    with pytest.raises(StagesFailed) as raised:
        run_stages(settings, ["blocked"], local=False, say=say)
    assert raised.value.causes == {"bad": "Error: no luck."}
    assert {"[1/4] slow", "[2/4] next", "bad failed"} <= set(said)
    assert ((study.root / "starts").read_text(), queue()) == ("once\n", {})

    (study.root / "next").unlink()
    run_stages(settings, ["next"], local=False, say=say)
    assert (study.root / "next").exists()


GRAPH = {
    "corpus@a-0": (),
    "train@a-0": ("corpus@a-0",),
    "corpus@bad-0": (),
    "train@bad-0": ("corpus@bad-0",),
    "spectra@a-0": ("train@a-0",),
    "compare": ("spectra@a-0", "train@bad-0"),
}


def submit_graph(folder, names=GRAPH, **settings):
    """The jobs never start, so a test can end them as it likes."""
    layout, settings = Layout(folder), SlurmConfig(**settings)
    default = replace(settings.default, flags=("--begin=now+1hour",))
    launcher = LauncherConfig(slurm=replace(settings, default=default))
    runtime = store_runtime(layout, Runtime(launcher, 1))
    record = JobRecord(runtime, str(folder), on_slurm=True, need=Need(3, 77))
    records = {name: replace(record, deferred_after=GRAPH[name]) for name in names}
    hand_over(layout, Slurm(layout), Submission(list(records), records), {})
    return layout


def test_slurm_queue_is_topped_up_within_a_limit_and_past_a_failure(tmp_path):
    # The spectra have a partition that does not exist, which shows only when their turn comes.
    layout = submit_graph(tmp_path, max_jobs=3, spectra=Resources(partition="no"))

    def end(name, succeeds):
        assert f"afterany:{job_of(name)}(" in field(job_of("top-up"), "Dependency")
        if succeeds:
            job_record_path(layout, name).unlink()
        slurm("scancel", job_of(name), job_of("top-up"))
        top_up(layout, print)
        return sorted(queue().values())

    assert sorted(queue().values()) == ["corpus@a-0", "corpus@bad-0", "top-up"]
    deferred = {job.name for job in read_activity(layout).jobs if not job.id}
    assert deferred == GRAPH.keys() - {"corpus@a-0", "corpus@bad-0"}
    assert end("corpus@bad-0", succeeds=False) == ["corpus@a-0", "top-up"]
    assert end("corpus@a-0", succeeds=True) == ["top-up", "train@a-0"]
    assert "JobHeld" not in slurm("squeue", "-o", "%r")
    assert end("train@a-0", succeeds=True) == []
    assert "invalid partition" in log_path(layout, "spectra@a-0").read_text().lower()


def test_slurm_full_queue_is_refused_and_cancel_takes_deferred_stages_too(tmp_path, cluster):
    (cluster / "max_jobs").write_text("0")
    with pytest.raises(InputError, match="fill Slurm's queue"):
        submit_graph(tmp_path)
    assert read_activity(Layout(tmp_path)).records == {}
    (cluster / "max_jobs").write_text("2")
    assert cancel(layout := submit_graph(tmp_path)) == sorted(GRAPH)
    assert (queue(), read_activity(layout).records) == ({}, {})


def test_slurm_variables_yield_to_our_lines_and_to_no_others(tmp_path, monkeypatch):
    shell = {"JOB_NAME": "x", "TIMELIMIT": "5", "NO_REQUEUE": "1", "ERROR": "/dev/null"}
    shell |= {"GRES": "gpu:1", "WAIT": "1", "ARRAY_INX": "0-1", "PARTITION": "urgent"}
    for name, value in shell.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    layout = submit_graph(tmp_path, ["corpus@a-0"], data=Resources(time="auto", gpus=0))
    found = [field(job_of("corpus@a-0"), name) for name in ("TimeLimit", "Requeue", "StdErr")]
    assert found == ["01:17:00", "1", str(log_path(layout, "corpus@a-0"))]
    assert field(job_of("corpus@a-0"), "Partition") == "urgent"


def test_slurm_answers_that_are_lost_leave_each_stage_one_job(tmp_path, monkeypatch):
    """A request that timed out is carried out all the same, once the controller gets to it."""
    for name in ("sbatch", "squeue", "scontrol"):
        (tmp_path / name).write_text(
            f'#!/bin/bash\n{shutil.which(name)} "$@" || exit\n[[ -e $0.seen ]] && exit\n'
            'touch "$0.seen"; echo "Socket timed out on send/recv operation" >&2; exit 1\n'
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(client, "_FIRST_PAUSE", 0)
    submit_graph(tmp_path)
    assert len(list(tmp_path.glob("*.seen"))) == 3
    assert sorted(queue().values()) == sorted(GRAPH)


@pytest.mark.long
def test_slurm_runs_the_rounds_of_tune_and_decide(tmp_path, make_folder):
    make_folder(tmp_path).run("shadows", "init", "rounds", "--blank")
    study = make_folder(tmp_path / "rounds")
    study.configure(
        *("preset=smoke", "training.steps=12", "training.checkpoints=[]", "source.max_records=40"),
        *("seeds=[0,1]", "comparison.figure_formats=[]", "+conditions.x={data:[{op:scramble}]}"),
        "comparison.primary.0.tolerance=1e-6",
    )
    values = ("--key", "optimizer", "--values", "adamw,muon", "--confirm=0")
    assert "Stored training.optimizer=" in study.run("shadows", "tune", *values, "--slurm")
    assert "Round 1: 2 runs" in study.run("shadows", "decide", "--budget", "6runs")
    assert "not trained again" in (study.root / "work/jobs/train@coverage-0.log").read_text()
    assert (study.root / "runs/x/seed2/run.json").exists()
    assert study.outdated() == set()
