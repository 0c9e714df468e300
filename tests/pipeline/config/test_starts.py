"""A condition's `start`, from the settings to the table of runs."""

import math
from pathlib import Path

import pytest

import pipeline
from pipeline.config.params import compose
from pipeline.config.runs.expand import expand
from pipeline.config.runs.forks import kept_steps
from pipeline.config.runs.table import Branch, Released, matrix_of
from pipeline.config.settings import parse_settings
from pipeline.layout import Run
from shadows_core.errors import InputError
from train.config import learning_rate

PARAMS = compose(Path(pipeline.__file__).parents[1] / "conf", ["preset=smoke", "training.steps=40"])
INSERT = {"op": "insert", "benchmark": "facts", "times": 2}
ARM = {"data": [{"op": "scramble"}], "compare_to": "cool"}


def table(conditions, **changes):
    conditions = {"coverage": {"compare_to": None, "data": [{"op": "dedup"}]}} | conditions
    return expand(parse_settings(PARAMS | {"conditions": conditions, "follow_ups": {}} | changes))


def cool(training=(), **start):
    start = {"condition": "coverage", "at": 0.5, "steps": 8} | start
    return {"start": start, "training": dict(training)}


def test_a_branch_decays_from_its_trunks_rate_and_its_arms_inherit_the_start():
    found = table({"cool": cool(), "arm": ARM | {"window": [0.5, 1]}, "on": cool(condition="arm")})
    control, arm, further = (found.conditions[name] for name in ("cool", "arm", "on"))
    peak = 0.003 * (0.1 + 0.9 * (1 + math.cos(math.pi * 16 / 36)) / 2)
    rates = [learning_rate(control.training, step) for step in range(8)]
    assert rates == pytest.approx([peak * (1 - step / 8) for step in range(8)])
    assert (arm.start, arm.training) == (Branch("coverage", 20, True, seed=0), control.training)
    assert (control.compare_to, arm.window_steps, further.last_step) == (None, (24, 28), 32)
    assert further.training.learning_rate == pytest.approx(peak / 2)
    assert kept_steps(found, False) == {Run("coverage", 0): (20,), Run("arm", 0): (24,)}
    rows = matrix_of(found)["rows"]["all"]
    assert [rows[run]["start"] for run in ("coverage-0", "arm-0")] == [
        "work/pool",
        "runs/coverage/seed0",
    ]


def test_each_cell_of_a_grid_leaves_the_trunk_of_its_own_cell():
    grid = {"size": {"levels": {"a": {}, "b": {"training": {"steps": 80}, "model": {"layers": 1}}}}}
    arm = table({"cool": cool(), "arm": ARM}, grid=grid).conditions["arm_size-b"]
    assert (arm.start.condition, arm.first_step, arm.last_step) == ("coverage_size-b", 40, 48)
    assert (arm.model.layers, arm.compare_to) == (1, "cool_size-b")


def test_all_seeds_leave_from_a_trunk_that_has_one():
    trunk = {"compare_to": None, "seeds": [7], "keep_states": [1.0]}
    found = table({"coverage": trunk, "cool": cool()}, seeds=[0, 1])
    assert {found.conditions["cool"].start.run(seed) for seed in (0, 1)} == {Run("coverage", 7)}
    assert kept_steps(found, True) == {Run("coverage", 7): (20, 40)}


def test_fine_tuning_and_a_released_model_have_the_same_key():
    follow_ups = {"duplicated": {"start": {"condition": "cool"}}, "other": {}}
    released = {"start": {"pretrained": "a/b", "steps": 5}}
    found = table({"cool": cool(), "r": released}, follow_ups=follow_ups).conditions
    assert (found["other"].start, found["other"].first_step) == (Branch("cool", 28, seed=0), 0)
    assert (found["r"].start, found["r"].model.pretrained) == (Released("a/b", None), "a/b")
    assert found["r"].training.steps == 5


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"a": cool(condition="b"), "b": cool(condition="a")}, "a -> b -> a"),
        ({"a": cool(condition="a")}, "circle"),
        ({"a": cool(condition="covrage")}, r'a\.start\.condition.*mean "coverage"'),
        ({"a": cool(at=1.5)}, r"a\.start.*past the end"),
        ({"a": cool(at=0.001)}, "before the first"),
        ({"a": cool(at=1, steps=None)}, "no steps are left"),
        ({"a": cool(), "b": cool(condition="a", at=1)}, "decayed to 0"),
        ({"a": cool(seed=3)}, r"has the seeds \[0\]"),
        ({"a": cool(pretrained="x")}, "either"),
        ({"a": cool({"steps": 3})}, "both"),
        ({"a": cool({"optimizer": "muon"})}, "start.optimizer=false"),
        ({"a": cool({"sequence_length": 128})}, "at most 64"),
        ({"a": cool() | {"compare_to": "coverage"}}, "another start than its control"),
        ({"a": cool() | {"base": "b"}, "b": {"data": ARM["data"]}}, "goes on with the data"),
        (
            {"leak": {"data": [INSERT]}, "cool": cool(condition="leak"), "arm": ARM},
            "in which leak inserts texts",
        ),
        ({"a": cool(study="nowhere")}, "no finished run"),
    ],
)
def test_a_bad_start_is_refused_by_name(conditions, message):
    with pytest.raises(InputError, match=message):
        table(conditions)
