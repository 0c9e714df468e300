"""From settings to the table of runs."""

from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.config.params import compose
from pipeline.config.runs.design import design_of, pairs_of
from pipeline.config.runs.expand import expand
from pipeline.config.runs.table import Branch, matrix_of
from pipeline.config.settings import parse_settings
from shadows_core.errors import InputError

PARAMS = compose(Path(pipeline.__file__).parents[1] / "conf", ["preset=smoke"])
RATE = PARAMS["training"]["learning_rate"]
REPEAT = {"data": [{"op": "repeat", "times": 2}], "window": [0, 0.5]}
BASELINE = {"coverage": {"compare_to": None, "data": [{"op": "dedup"}]}}


def table(conditions=None, pairs=(), **changes):
    conditions = BASELINE | (conditions or {})
    comparison = PARAMS["comparison"] | {"pairs": pairs}
    blank = {"conditions": conditions, "follow_ups": {}, "comparison": comparison}
    return expand(parse_settings(PARAMS | blank | changes))


def rates(*values, **more):
    return {"rate": {"key": "training.learning_rate", "values": values, **more}}


def test_a_cell_at_the_studys_own_settings_is_the_uncrossed_condition():
    plain, crossed = table({"x": REPEAT}), table({"x": REPEAT}, grid=rates(RATE, 0.5))
    assert list(crossed.conditions) == ["coverage", "coverage_rate-0_5", "x", "x_rate-0_5"]
    assert crossed.conditions["x"].training == plain.conditions["x"].training
    assert crossed.conditions["x"].factors == {"rate": str(RATE)}
    cell = crossed.conditions["x_rate-0_5"]
    assert (cell.compare_to, cell.training.learning_rate) == ("coverage_rate-0_5", 0.5)


@given(
    st.lists(st.sampled_from([RATE, 0.1, 0.2]), min_size=2, unique=True),
    st.lists(st.sampled_from([16, 32, 64]), min_size=2, unique=True),
)
def test_each_cell_has_its_levels_and_is_compared_within_them(values, widths):
    grid = rates(*values) | {"width": {"key": "model.hidden_size", "values": widths}}
    found = table({"x": REPEAT}, grid=grid)
    cells = [one for one in found.conditions.values() if one.origin == "x"]
    settings = [(one.training.learning_rate, one.model.hidden_size) for one in cells]
    assert settings == list(product(values, widths))
    for cell in cells:
        control = found.conditions[cell.compare_to]
        assert (control.origin, control.factors) == ("coverage", cell.factors)
        assert (control.model, control.training) == (cell.model, cell.training)
    assert len(found.conditions) == 2 * len(cells)


def test_a_narrowed_grid_crosses_controls_and_keeps_what_the_rest_needs():
    found = table({"x": REPEAT, "y": REPEAT}, grid=rates(0.1, 0.2, conditions=["x"]))
    assert [found.conditions[n].compare_to for n in ("x_rate-0_1", "y")] == [
        "coverage_rate-0_1",
        "coverage",
    ]
    assert "x" not in found.conditions
    assert found.conditions["coverage"].factors == {}


def test_a_narrowed_grid_crosses_every_dose_of_an_entry():
    doses = {"x": {"data": [{"op": "repeat", "times": [2, 4]}]}}
    found = table(doses, grid=rates(RATE, 0.5, conditions=["x"]))
    assert {"x_times-2_rate-0_5", "x_times-4_rate-0_5"} <= found.conditions.keys()


def test_each_list_of_numbers_is_a_series_of_doses():
    filters = {"op": "filter", "field": "quality", "top": [0.2, 0.5]}
    both = {"data": [filters, {"op": "repeat", "times": [2, 4]}]}
    design = design_of(table({"x": both, "one": {"data": [filters], "placebo": True}, "y": REPEAT}))
    levels = {one.name: [tuple(vars(own).values()) for own in one.dose_levels] for one in design}
    assert levels["x_top-0_2_times-4"] == [("x (times=4)", "top", 0.2), ("x (top=0.2)", "times", 4)]
    assert levels["one_top-0_5"] == [("one", "top", 0.5)]
    assert levels["y"] == []


def test_a_setting_that_both_sides_share_is_no_difference():
    fast = {"training": {"learning_rate": 0.01}}
    found = table({"a": fast, "b": fast | REPEAT | {"base": "coverage", "compare_to": "a"}})
    assert not {one.name: one for one in design_of(found)}["b"].is_mixed


def test_a_conditions_own_learning_rate_keeps_its_ratio_in_every_cell():
    found = table({"fast": {"training": {"learning_rate": 3 * RATE}}}, grid=rates(RATE, 0.01))
    assert found.conditions["fast_rate-0_01"].training.learning_rate == pytest.approx(0.03)


def test_fine_tuning_starts_from_the_baseline_also_when_a_grid_replaces_it():
    found = table(follow_ups={"duplicated": {}}, grid=rates(0.1, 0.2))
    assert found.conditions["duplicated"].start == Branch("coverage", PARAMS["training"]["steps"])
    assert matrix_of(found)["rows"]["all"]["duplicated-0"]["start"] == "runs/coverage/seed0"


def test_a_list_is_a_dose_only_where_the_operation_takes_no_list():
    operation = {"op": "repeat", "times": [2, 4], "domains": ["a", "b"]}
    found = table({"x": {"data": [operation]}})
    assert {name: one.data[0] for name, one in found.conditions.items() if name != "coverage"} == {
        "x_times-2": operation | {"times": 2},
        "x_times-4": operation | {"times": 4},
    }


def test_a_base_is_inherited_and_its_changes_are_declared_against_the_control():
    slow = {"training": {"learning_rate": 1e-5}}
    late = {"data": [{"op": "scramble"}], "window": [0.75, 1], "base": "x"}
    found = table({"slow": slow, "x": REPEAT | {"base": "slow"}, "late": late})
    assert found.conditions["late"].training.learning_rate == 1e-5
    declared = {one.name: one for one in design_of(found)}["late"]
    assert (declared.control, declared.declared) == ("coverage", ("learning_rate",))
    assert declared.is_mixed
    assert [step for step in range(36) if not declared.may_differ_at(step)] == [*range(18, 27)]


def test_only_a_rate_or_a_schedule_makes_a_learning_rate_control():
    changes = {"a": {"precision": "bf16"}, "b": {"schedule": "linear"}}
    design = design_of(table({name: {"training": own} for name, own in changes.items()}))
    assert [one.name for one in design if one.is_rate_control] == ["b"]


def test_a_placebo_and_a_pair_add_their_contrasts_in_each_cell():
    top = {"data": [{"op": "filter", "field": "domain", "include": ["a"]}], "placebo": True}
    found = table({"top": top, "x": REPEAT}, [["top", "x"]], grid=rates(RATE, 0.5))
    assert [(one.name, one.control) for one in pairs_of(found)] == [
        ("top", "x"),
        ("top_rate-0_5", "x_rate-0_5"),
        ("top", "top_placebo"),
        ("top_rate-0_5", "top_placebo_rate-0_5"),
    ]
    assert found.conditions["top_placebo"].compare_to == "coverage"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": rates(0.1)}, "one level"),
        ({"grid": rates(0.1, -1)}, r"grid.rate \(-1\).*above 0"),
        ({"grid": rates(0.1, 0.2, conditions=["covrage"])}, 'mean "coverage"'),
        ({"grid": {"g": {"key": "training.stpes", "values": [1, 2]}}}, 'mean "steps"'),
        ({"grid": {"g": {"key": "pool.shard_mb", "values": [1, 2]}}}, "`model` or `training`"),
        ({"grid": {"g": {"key": "model.pretrained", "values": ["a", "b"]}}}, "share"),
        ({"grid": {"g": {"levels": {"a": {}, "b": {}}}}}, "are the same"),
        ({"grid": {n: {"key": "model.layers", "values": [1, 2]} for n in "ab"}}, "both set"),
        ({"grid": rates(*range(1, 1002))}, "limit is 1,000"),
        (
            {
                "conditions": {"coverage": {"training": {"optimizer": "adamw"}}},
                "grid": {"g": {"key": "training.optimizer", "values": ["adamw", "muon"]}},
            },
            "conditions.coverage sets itself",
        ),
        ({"conditions": {"x": {"base": "x"}}}, "circle"),
        ({"conditions": {"x": REPEAT | {"seeds": [9]}}}, "needs a run of coverage"),
        ({"conditions": {"x": REPEAT | {"placebo": True}}}, "conditions.x.placebo"),
        ({"pairs": [["coverage", "nobody"]]}, "comparison.pairs"),
        (
            {
                "conditions": {"x": {"compare_to": None, "training": {"steps": 9}}},
                "pairs": [["x", "coverage"]],
            },
            "different budgets",
        ),
    ],
)
def test_a_mistake_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        table(**changes)


def test_runs_that_would_differ_only_in_a_setting_with_no_effect_are_refused():
    depths = {"depth": {"key": "model.layers", "values": [1, 2]}}
    released = {"r": {"start": {"pretrained": "lab/model"}}}
    with pytest.raises(InputError, match=r"grid\.depth varies model\.layers, which does nothing"):
        table(model=PARAMS["model"] | {"pretrained": "lab/model"}, grid=depths)
    with pytest.raises(InputError, match="does nothing for r "):
        table(released, grid=depths)
    assert (
        "r"
        in table(
            released, grid={"depth": depths["depth"] | {"conditions": ["coverage"]}}
        ).conditions
    )

    decays = {"decay": {"key": "training.decay_fraction", "values": [0.1, 0.3]}}
    cosine = PARAMS["training"] | {"schedule": "cosine"}
    with pytest.raises(InputError, match="wsd"):
        table(training=cosine, grid=decays)
    assert len(table(training=cosine | {"schedule": "wsd"}, grid=decays).conditions) == 2
    with pytest.raises(InputError, match=r"conditions\.x\.training\.muon_momentum does nothing"):
        table({"x": {"training": {"muon_momentum": 0.5}}})
    assert "x" in table({"x": {"training": {"muon_momentum": 0.5, "optimizer": "muon"}}}).conditions
