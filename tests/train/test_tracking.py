import dataclasses
from contextlib import contextmanager
from statistics import mean

import pytest

from train.checkpoints.history import StepRecord
from train.tracking import Throughput


def test_trackers_get_the_whole_curve_also_after_a_resume(make_plan, train, toy):
    points = {}

    @contextmanager
    def tracker():
        points.clear()
        yield points.__setitem__

    plan = make_plan(trackers=(tracker,))
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=7)), log_every=5)
    losses = train(plan, log_every=5).column("loss")
    assert {step: point["loss"] for step, point in points.items()} == pytest.approx(
        {5: mean(losses[:5]), 10: mean(losses[5:10]), 12: mean(losses[10:])}
    )
    assert points[5].keys() == {"loss", "grad_norm", "learning_rate", "tokens_per_second"}


def test_mfu_is_achieved_over_peak_flops():
    steps = [StepRecord(1, 0, 0, 0, "", seconds, 0) for seconds in (1, 3)]
    throughput = Throughput(tokens_a_step=1000, flops_per_token=6, peak_flops=10_000)
    assert throughput.over(steps) == {"tokens_per_second": 500, "mfu": 0.3}


def test_tensorboard_reads_the_losses(make_plan, train):
    from tensorboard.backend.event_processing import event_accumulator as events

    plan = make_plan()
    run = train(plan, trackers=("tensorboard",), log_every=1)
    stored = events.EventAccumulator(str(plan.tracker_folder / "tensorboard")).Reload()
    assert [event.value for event in stored.Scalars("loss")] == pytest.approx(run.column("loss"))


@pytest.mark.long
def test_wandb_stores_the_metrics_offline(make_plan, train, monkeypatch):
    plan = make_plan()
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(plan.tracker_folder))
    train(plan, trackers=("wandb",))
    (stored,) = plan.tracker_folder.glob("wandb/offline-run-*/*.wandb")
    assert b"grad_norm" in stored.read_bytes()
