import dataclasses
import itertools

import pytest

from train import loop


def test_a_slow_run_saves_by_the_clock_and_ends_as_any_other(make_plan, train, toy, monkeypatch):
    whole = train(make_plan(training={"save_every": 100}))
    plan = make_plan(training={"save_every": 100})
    monkeypatch.setattr(loop, "monotonic", itertools.count(step=240).__next__)  # a step
    with pytest.raises(ZeroDivisionError):
        train(dataclasses.replace(plan, open_batches=toy.Mishap(step=10)), save_minutes=15)
    assert sorted(path.name for path in plan.state.glob("*/saves/*")) == ["step4", "step8"]
    run = train(plan)
    assert run.record["resumed_from"] == [8]
    assert run.files() == whole.files()
