"""Shared prefixes and branches give the very bytes of training each run whole."""

import dataclasses
import shutil
import signal

import pytest

from train.checkpoints.prefixes import state_of
from train.errors import Stopped
from train.plan import BranchPoint, Prefixes

DROPOUT = {"options": {"attention_dropout": 0.3}}
FORK = 8


@pytest.fixture
def store(tmp_path):
    return tmp_path / "states"


@pytest.fixture
def plans(make_plan, toy, store):
    """A control and an arm whose batches are the control's before the fork."""

    def make(condition, take=True, training=(), data="alike", **changes):
        prefixes = Prefixes(store, {FORK: data}, take)
        batches = toy.ToyBatches(others_from=None if condition == "control" else FORK)
        changes = {"open_batches": batches, "prefixes": prefixes} | changes
        return make_plan(DROPOUT, training, condition=condition, **changes)

    return make


def rest_of(trunk, store, toy, **changes):
    """A branch at the fork that goes on just as its trunk does."""
    state = state_of(trunk.output, FORK, [store])
    point = BranchPoint("control", FORK, trunk.tokens_at(FORK), state.folder, optimizer=True)
    training = dataclasses.replace(trunk.training, steps=4, warmup_fraction=0, save_every=2)
    return {
        "branch": dataclasses.replace(point, **changes),
        "training": vars(training),
        "start": trunk.output / "step0",
        "open_batches": toy.ToyBatches(skipped=FORK),
        "prefixes": None,
    }


@pytest.mark.parametrize(
    ("training", "launcher"),
    [
        ({}, {}),
        ({"optimizer": "muon"}, {}),
        pytest.param({}, {"processes": 2}, marks=pytest.mark.long),
        pytest.param(
            {}, {"processes": 2, "engine": "deepspeed", "zero_stage": 3}, marks=pytest.mark.long
        ),
    ],
    ids=["adamw", "muon", "ddp", "zero3"],
)
def test_an_arm_and_a_branch_have_the_bytes_of_a_whole_run(
    plans, train, store, toy, training, launcher
):
    if "engine" in launcher:
        pytest.importorskip("deepspeed")
    training = training | {"schedule": "constant"}
    trunk = plans("control", training=training)
    whole = train(trunk, **launcher)
    twin = train(plans("twin", training=training, open_batches=trunk.open_batches), **launcher)
    assert twin.record["branched_from"] == {"condition": "control", "step": FORK}
    assert {n: v.replace(b"twin", b"control") for n, v in twin.files().items()} == whole.files()

    branch = train(plans("rest", **rest_of(trunk, store, toy)), **launcher)
    assert branch.files()["step12/model.safetensors"] == whole.files()["step12/model.safetensors"]
    assert branch.column("loss") == whole.column("loss")[FORK:]
    assert branch.column("tokens") == whole.column("tokens")[FORK:]
    assert branch.record["checkpoints"] == [8, 10, 12]


def test_an_arm_is_stopped_and_crashes_and_still_equals_a_whole_run(plans, train, toy):
    train(plans("control"))
    whole, plan = train(plans("arm", take=False)), plans("arm")
    assert "branched_from" not in whole.record
    stopping = toy.Mishap(kind="terminate the launcher", step=FORK, others_from=FORK)
    with pytest.raises(Stopped):
        train(dataclasses.replace(plan, open_batches=stopping))
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=11, others_from=FORK)))
    shutil.rmtree(plan.output)
    run = train(plan)
    assert run.files() == whole.files()
    assert run.record["checkpoint_files"] == whole.record["checkpoint_files"]
    assert (run.record["branched_from"]["step"], run.record["resumed_from"]) == (FORK, [FORK, 9])


@pytest.mark.long
def test_a_kill_while_a_state_is_written_leaves_none(plans, train, spawn, toy, store):
    mishap = toy.Mishap(kind="kill the launcher", file="/exp_avg_sq.safetensors")
    plan = plans("control", training={"save_every": 100}, open_batches=mishap)
    assert spawn(plan).wait(300) == -signal.SIGKILL
    assert any(store.glob(".partial-*/weights.safetensors"))
    assert "branched_from" not in train(plans("arm")).record


@pytest.mark.parametrize(
    ("changes", "launcher"),
    [
        ({"data": "other"}, {}),
        ({"seed": 1}, {}),
        ({"training": {"weight_decay": 0.2}}, {}),
        ({"training": {"final_rate_fraction": 0.2}}, {}),
        ({"code": "newer"}, {}),
        ({}, {"micro_batch_size": 4}),
    ],
)
def test_a_state_that_the_run_would_not_arrive_at_is_not_taken(plans, train, changes, launcher):
    train(plans("control"))
    assert "branched_from" not in train(plans("arm", **changes), **launcher).record


def test_schedules_that_part_late_share_their_prefix(plans, train):
    train(plans("control", training={"schedule": "constant"}))
    late = {"schedule": "wsd", "decay_fraction": 0.3}
    shared, whole = (train(plans("arm", take, late)) for take in (True, False))
    assert "branched_from" in shared.record and shared.files() == whole.files()


def test_a_run_that_changed_its_launcher_on_the_way_serves_only_branches(plans, train, toy, store):
    plan = plans("control")
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=7)), micro_batch_size=2)
    train(plan)
    assert state_of(plan.output, FORK, [store]).condition == "control"
    assert "branched_from" not in train(plans("arm")).record


@pytest.mark.parametrize("name", ["exp_avg.safetensors", "step6/model.safetensors", "save.json"])
def test_a_damaged_state_is_trained_again_and_replaced(plans, train, store, name):
    train(plans("control"))
    (path,) = store.glob(f"*/{name}")
    path.write_bytes(path.read_bytes()[:-3])
    assert "branched_from" not in train(plans("arm")).record
    assert train(plans("other")).record["branched_from"]["condition"] == "arm"


def test_a_branch_resumes_and_its_own_branch_has_the_optimisers_age(plans, train, store, toy):
    trunk = plans("control", training={"schedule": "constant"})
    carried = train(trunk)
    fresh = rest_of(trunk, store, toy, optimizer=False) | {"prefixes": Prefixes(store, {10: "x"})}
    whole, plan = train(plans("fresh", **fresh)), plans("fresh", **fresh)
    assert whole.column("loss")[0] == carried.column("loss")[FORK]
    assert whole.column("loss")[1] != carried.column("loss")[FORK + 1]
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=3, skipped=FORK)))
    run = train(plan)
    assert run.record["resumed_from"] == [10] and run.files() == whole.files()

    state = state_of(plan.output, 10, [store])
    further = {
        "branch": BranchPoint("fresh", 10, plan.tokens_at(10), state.folder, optimizer=True),
        "training": fresh["training"] | {"steps": 2},
        "open_batches": toy.ToyBatches(skipped=10),
    }
    last = "step12/model.safetensors"
    assert train(plans("further", **fresh | further)).files()[last] == whole.files()[last]
