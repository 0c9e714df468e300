"""Several runs on one GPU. The GPUs are mocked."""

import os
from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pipeline.config.launcher import LauncherConfig, Need, Resources, SlurmConfig
from pipeline.execution.graph import Node
from pipeline.execution.machine import Machine, gpu_shares
from pipeline.execution.slurm.script import _shards_a_gpu, job_script
from pipeline.layout import Layout
from shadows_core.errors import InputError

TRAIN, SCORE, POOL = (Node(name, (), "new") for name in ("train@a-0", "evaluate@a-0", "pool"))


@given(st.integers(1, 3), st.integers(1, 4), st.lists(st.sampled_from([TRAIN, SCORE, POOL, None])))
def test_runs_spread_over_the_gpus_and_scoring_has_one_alone(gpus, runs_per_gpu, events):
    launcher, names = LauncherConfig(runs_per_gpu=runs_per_gpu), [f"GPU-{n}" for n in range(gpus)]
    free, running = Counter(dict.fromkeys(names, runs_per_gpu)), []
    for node in events:
        if node is None:  # the oldest stage ends
            free.update(running.pop(0)[1] if running else {})
            continue
        on = {gpu: [other for other, taken in running if gpu in taken] for gpu in names}
        most = runs_per_gpu if node is TRAIN else 1
        with_room = {gpu: len(on[gpu]) for gpu in names if SCORE not in on[gpu]}
        with_room = {gpu: load for gpu, load in with_room.items() if load < most}
        taken = gpu_shares(node, launcher, free)
        if node is POOL:
            assert taken == Counter()
        elif not with_room:
            assert taken is None
        else:
            (gpu,) = taken
            assert with_room[gpu] == min(with_room.values())
            free.subtract(taken)
            running.append((node, taken))


def test_there_is_a_job_for_each_share():
    machine = Machine(16, 2**40, ["0", "1"])
    assert machine.default_jobs(LauncherConfig(runs_per_gpu=4), models_are_small=False) == 10


def test_a_run_of_several_processes_shares_no_gpu():
    with pytest.raises(InputError, match="runs_per_gpu is 2, but a run has 4 processes"):
        LauncherConfig(processes=4, runs_per_gpu=2)


@pytest.fixture
def gres_of(tmp_path, monkeypatch):
    """The generic resources that a stage asks for, on a cluster whose sinfo prints `listing`."""

    def ask(listing, stage="train@a-0", **resources):
        (tmp_path / "sinfo").write_text(f"#!/bin/sh\nprintf '%s\\n' '{listing}'\n")
        (tmp_path / "sinfo").chmod(0o755)
        slurm = SlurmConfig(default=Resources(**{"gpus": 1} | resources))
        launcher = LauncherConfig(runs_per_gpu=4, slurm=slurm)
        script = job_script(Layout(tmp_path), stage, launcher, Need(1, 1))
        assert "SBATCH_GRES" in script.overruling
        return [line.partition("=")[2] for line in script.text.splitlines() if "--gres" in line]

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    yield ask
    _shards_a_gpu.cache_clear()


@pytest.mark.parametrize(
    ("listing", "resources", "gres"),
    [
        ("main* gpu:2,shard:16", {}, "shard:2"),
        ("main* gpu:4(S:0-1),shard:24(S:0-1)", {}, "shard:2"),
        ("main* (null)\nmain* gpu:1,shard:4\nother gpu:1,shard:64", {}, "shard:1"),
        ("a gpu:1,shard:4\nb gpu:1,shard:64", {"partition": "a,b"}, "shard:16"),
        ("main* gpu:a100:2,gpu:t4:1,shard:a100:32,shard:t4:4", {"gpus": "a100:1"}, "shard:a100:4"),
        ("main* gpu:2,shard:16", {"stage": "evaluate@a-0"}, "gpu:1"),
    ],
)
def test_on_slurm_a_run_asks_for_its_part_of_a_gpus_shards(gres_of, listing, resources, gres):
    assert gres_of(listing, **resources) == [gres]


def test_a_cluster_without_shards_is_named_with_the_way_round(gres_of):
    with pytest.raises(InputError, match=r"lists no shards.*submit --local"):
        gres_of("main* gpu:a100:8\nother gpu:1,shard:8")


def test_the_local_scheduler_starts_runs_together_on_one_gpu(make_study, tmp_path):
    study = make_study()
    study.configure("launcher.runs_per_gpu=2")
    study.env |= {"CUDA_VISIBLE_DEVICES": "GPU-7", "DVC_SITE_CACHE_DIR": str(tmp_path / "site")}
    # Each run ends only once the other has started.
    meet = "until [ -e on-0 -a -e on-1 ]; do sleep 0.05; done"
    command = f"echo $CUDA_VISIBLE_DEVICES > on-${{item}}; timeout 60 sh -c '{meet}'"
    definition = yaml.safe_load((study.root / "dvc.yaml").read_text())
    stage = {"cmd": command, "outs": ["on-${item}"]}
    definition["stages"]["train"] = {"foreach": ["0", "1"], "do": stage}
    (study.root / "dvc.yaml").write_text(yaml.safe_dump(definition, sort_keys=False))
    study.run("shadows", "submit", "--local", "-j", "2", "train")
    assert [(study.root / f"on-{n}").read_text() for n in (0, 1)] == ["GPU-7\n"] * 2
