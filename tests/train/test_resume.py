import dataclasses
import json
import shutil
import signal
import threading
from contextlib import ExitStack

import pytest

from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint
from shadows_core.versions import declared_version
from train.errors import Stopped, TrainingError
from train.state import discard_finished, state_lock

DROPOUT = {"options": {"attention_dropout": 0.3}}


@pytest.fixture(scope="module")
def uninterrupted(make_plan, train):
    return train(make_plan(DROPOUT))


@pytest.fixture
def crashed(make_plan, train, toy):
    """A run that failed at step 10, with saves at 6 and 9 and a checkpoint at 6."""
    plan = make_plan(DROPOUT)
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=10)))
    return plan


def flip_a_byte(plan, pattern):
    (path,) = plan.state.glob(f"*/{pattern}")
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def test_dropout_is_active_in_these_runs(uninterrupted, make_plan, train):
    assert train(make_plan()).column("loss")[0] != uninterrupted.column("loss")[0]


def test_killed_in_a_save_and_again_in_a_step(uninterrupted, make_plan, train, spawn, toy):
    plan = make_plan(DROPOUT)
    for moment in ({"file": "-step6/weights.safetensors"}, {"step": 11}):
        mishap = toy.Mishap(kind="kill the launcher", **moment)
        process = spawn(dataclasses.replace(plan, open_batches=mishap))
        assert process.wait(300) == -signal.SIGKILL
        shutil.rmtree(plan.output)  # as DVC does
    run = train(plan)
    assert run.record["resumed_from"] == [3, 9]
    assert run.files() == uninterrupted.files()


def test_a_probe_changes_nothing_and_keeps_its_rows_through_a_crash(
    uninterrupted, crashed, make_plan, train, toy
):
    # State from before there was a probe would leave a hole in its table.
    whole = train(dataclasses.replace(crashed, probe=toy.SumOfWeights()))
    assert whole.record["resumed_from"] == []
    assert whole.files_beside_the_probes() == uninterrupted.files()

    plan = make_plan(DROPOUT, probe=toy.SumOfWeights())
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=8)))
    resumed = train(plan)
    assert resumed.record["resumed_from"] == [6]
    assert resumed.files() == whole.files()


def test_sigterm_saves_and_exits_with_75(uninterrupted, make_plan, train, toy):
    plan = make_plan(DROPOUT, {"save_every": 100})
    mishap = toy.Mishap(kind="terminate the launcher", step=7)
    with pytest.raises(Stopped) as stopped:
        train(dataclasses.replace(plan, open_batches=mishap))
    assert stopped.value.code == 75
    progress = json.loads((plan.state / "progress.json").read_text())
    assert progress["steps"] == 12 and 5 <= progress["step"] <= 8
    run = train(plan)
    assert run.record["resumed_from"] == [progress["step"]]
    assert run.files() == uninterrupted.files()


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "exp_avg_sq.safetensors", "history.json", "save.json"]
)
def test_a_corrupt_save_falls_back_to_the_one_before(uninterrupted, crashed, train, name, caplog):
    flip_a_byte(crashed, f"saves/step9/{name}")
    run = train(crashed)
    assert "resume checkpoint at step 9 is not used" in caplog.text
    assert run.record["resumed_from"] == [6]
    assert run.files() == uninterrupted.files()


def test_with_every_save_corrupt_the_run_starts_over(uninterrupted, crashed, train):
    for step in (6, 9):
        flip_a_byte(crashed, f"saves/step{step}/weights.safetensors")
    run = train(crashed)
    assert run.record["resumed_from"] == []
    assert run.files() == uninterrupted.files()


def test_a_changed_checkpoint_costs_no_save(uninterrupted, crashed, train):
    flip_a_byte(crashed, "outputs/step6/model.safetensors")
    with pytest.raises(TrainingError, match=r"step6/model\.safetensors has changed"):
        train(crashed)
    flip_a_byte(crashed, "outputs/step6/model.safetensors")
    run = train(crashed)
    assert run.record["resumed_from"] == [9]
    assert run.files() == uninterrupted.files()


def test_a_save_of_a_newer_release_is_refused_and_kept(crashed, train):
    (path,) = crashed.state.glob("*/saves/step9/save.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        train(crashed)
    assert path.exists()


@pytest.mark.parametrize("change", ["seed", "data", "training", "model"])
def test_state_from_other_settings_is_never_used(crashed, train, change):
    changes = {
        "seed": {"seed": 1},
        "data": {"data_fingerprint": "other"},
        "training": {"training": dataclasses.replace(crashed.training, checkpoints=(0.25,))},
        "model": {"model": dataclasses.replace(crashed.model, options={})},
    }[change]
    run = train(dataclasses.replace(crashed, **changes))
    assert run.record["resumed_from"] == []
    on_disk = {path.name for path in run.folder.glob("step*")}
    assert on_disk == {f"step{step}" for step in run.record["checkpoints"]}


def test_state_from_other_code_is_used_only_on_request(uninterrupted, crashed, train, toy, caplog):
    edited = dataclasses.replace(crashed, code="edited")
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(edited, open_batches=toy.Mishap(step=4)))
    assert "step 9" in caplog.text and "other training code" in caplog.text
    run = train(dataclasses.replace(edited, keep_other_code=True))
    assert [(a["step"], a["code"]) for a in run.record["attempts"]] == [
        (0, "unknown"),
        (9, "edited"),
    ]
    assert run.files() == uninterrupted.files()
    assert train(dataclasses.replace(crashed, code="newer")).record["resumed_from"] == []


@pytest.mark.parametrize(("code", "resumed"), [(declared_version("train"), [9]), ("b" * 32, [])])
def test_state_of_the_first_release_resumes_under_the_declared_version(
    make_plan, train, toy, code, resumed
):
    plan = make_plan(code="a" * 32, source="old")
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=10)))
    record = train(dataclasses.replace(plan, code=code, source="new")).record
    assert (record["resumed_from"], record["source"]) == (resumed, "new")
    assert [attempt["source"] for attempt in record["attempts"]] == ["old"] * len(resumed) + ["new"]


def test_the_record_fingerprints_every_file_of_every_checkpoint(crashed, train):
    run = train(crashed)
    on_disk = {f"{p.parent.name}/{p.name}": file_fingerprint(p) for p in run.folder.glob("step*/*")}
    assert "step0/model.safetensors" in on_disk
    assert run.record["checkpoint_files"] == on_disk


@pytest.mark.parametrize(
    "name", ["step0/model.safetensors", "step12/config.json", "log.csv", "run.json"]
)
def test_a_damaged_run_is_trained_again_and_not_put_back(uninterrupted, make_plan, train, name):
    plan = make_plan(DROPOUT)
    path = train(plan).folder / name
    path.write_bytes(path.read_bytes().replace(b"1", b"2"))
    shutil.rmtree(plan.output)
    run = train(plan)
    assert run.files() == uninterrupted.files()
    assert run.record["checkpoint_files"] == uninterrupted.record["checkpoint_files"]


def test_a_second_trainer_touches_nothing_until_the_first_has_ended(crashed, train, caplog):
    def listing():
        return {path: path.stat().st_mtime_ns for path in crashed.state.glob("*/**/*")}

    (crashed.output / ".partial-being-written").mkdir()
    first, before = state_lock(crashed.state), listing()
    with first:
        with pytest.raises(TrainingError, match="Another process is training run-0"):
            train(crashed, timeout_minutes=0.005)
        threading.Timer(0.5, signal.raise_signal, [signal.SIGTERM]).start()
        with pytest.raises(Stopped):
            train(crashed)
    assert listing() == before and (crashed.output / ".partial-being-written").exists()

    def hold():
        with state_lock(crashed.state):
            held.set()
            threading.Event().wait(0.5)

    held = threading.Event()
    threading.Thread(target=hold).start()
    held.wait()
    caplog.clear()
    assert train(crashed).record["resumed_from"] == [9]
    assert "Waiting for it to end" in caplog.text
    with state_lock(crashed.state):
        discard_finished(crashed.state)
    assert any(crashed.state.glob("*/outputs/run.json"))


def test_half_written_folders_go_also_when_the_run_had_finished(make_plan, train):
    plan = make_plan()
    train(plan)
    for folder in (plan.output, *plan.state.glob("*/outputs")):
        (folder / ".partial-1234-step6").mkdir()
    train(plan)
    assert not list(plan.output.parent.rglob(".partial-*"))


def test_a_full_disk_stops_the_run_and_loses_nothing(
    uninterrupted, make_plan, train, toy, full_disk
):
    until_stopped = ExitStack()

    class FillsTheDisk(toy.ToyBatches):
        def batch(self, step, rows=slice(None)):
            if step == 8:
                until_stopped.enter_context(full_disk(30_000))
            return super().batch(step, rows)

    plan = make_plan(DROPOUT)
    with until_stopped, pytest.raises(TrainingError, match=r"cannot write.*free some space"):
        train(dataclasses.replace(plan, open_batches=FillsTheDisk()))
    assert {path.name for path in plan.output.iterdir()} == {"step0", "step6"}
    run = train(plan)
    assert run.record["resumed_from"] == [6]
    assert run.files() == uninterrupted.files()


def test_state_outlives_the_run_only_as_links_until_it_is_discarded(crashed, train, toy):
    discard_finished(crashed.state)
    run = train(crashed)
    files, record = run.files(), run.record
    assert record["resumed_from"] == [9]
    assert all(path.stat().st_nlink == 2 for path in crashed.state.rglob("*.safetensors"))

    shutil.rmtree(crashed.output)
    run = train(dataclasses.replace(crashed, open_batches=toy.Mishap(step=0)))
    assert (run.files(), run.record) == (files, record)
    discard_finished(crashed.state)
    assert not crashed.state.exists() and run.files() == files


def test_files_that_no_run_wrote_are_left_alone(make_plan, train):
    plan = make_plan()
    own = [plan.state / "notes" / "a.txt", plan.output / "steps.txt"]
    for path in own:
        path.parent.mkdir(parents=True)
        path.touch()
    train(plan)
    discard_finished(plan.state)
    assert all(path.exists() for path in own)
    assert [path.name for path in plan.state.iterdir()] == ["notes"]
