"""What the ledger's entries do to the table of runs."""

from pathlib import Path

import pytest
from omegaconf import OmegaConf

from pipeline.config.ledger import (
    AddedSeeds,
    Confirmation,
    Ledger,
    Seeds,
    Trials,
    TrialScores,
    Tuned,
    settings_of,
)
from pipeline.config.runs.expand import expand
from pipeline.config.runs.table import matrix_of
from pipeline.config.settings import parse_settings
from pipeline.layout import Layout
from shadows_core.errors import InputError

PROJECT = Path(__file__).parents[3]
PARAMS = OmegaConf.to_container(OmegaConf.load(PROJECT / "params.yaml")) | {"seeds": [0, 1, 2]}
TWICE = {"data": [{"op": "repeat", "times": 2}]}
COOL = {"start": {"condition": "coverage", "at": 0.5, "steps": 8}, "compare_to": None}


def settings(conditions=None, **changes):
    blank = {"conditions": {"coverage": {"compare_to": None}} | (conditions or {})}
    blank |= {"seeds": [0, 1, 2]}
    return parse_settings(PARAMS | blank | {"follow_ups": {}, "grid": {}} | changes)


def seeds_of(table):
    return {name: one.seeds for name, one in table.conditions.items()}


def adding(given, name, *seeds):
    added = AddedSeeds(name, settings_of(name, expand(given), given), seeds)
    return Ledger((Seeds((added,)),))


def trials(given, name="coverage"):
    rates = ({"learning_rate": 0.1}, {"learning_rate": 0.2})
    return Trials("search", name, settings_of(name, expand(given), given), rates, (7, 8))


def test_added_seeds_go_to_a_condition_its_control_and_their_trunk_alone():
    given = settings({"other": TWICE, "cool": COOL, "again": TWICE | {"compare_to": "cool"}})
    more = (0, 1, 2, 3)
    found = seeds_of(expand(given, ledger=adding(given, "again", 3)))
    assert found == {"coverage": more, "other": (0, 1, 2), "cool": more, "again": more}


def test_added_seeds_leave_a_trunk_that_all_seeds_share_and_its_branches_as_they_were():
    conditions = {"coverage": {"compare_to": None, "seeds": [0]}, "cool": COOL}
    given = settings(conditions | {"other": TWICE})
    table = expand(given, ledger=adding(given, "other", 1))
    assert table.conditions["coverage"].seeds == (0, 1)
    assert table.conditions["cool"] == expand(given).conditions["cool"]


def test_added_seeds_follow_a_renamed_condition_and_not_a_changed_one():
    ledger = adding(settings({"twice": TWICE}), "twice", 3)
    renamed, changed = {"again": TWICE}, {"twice": {"data": [{"op": "repeat", "times": 3}]}}
    assert seeds_of(expand(settings(renamed), ledger=ledger))["again"] == (0, 1, 2, 3)
    assert set(seeds_of(expand(settings(changed), ledger=ledger)).values()) == {(0, 1, 2)}


def test_added_seeds_stay_with_one_of_two_equal_conditions():
    given = settings({"twice": TWICE, "same": TWICE})
    found = seeds_of(expand(given, ledger=adding(given, "twice", 3)))
    assert (found["twice"], found["same"]) == ((0, 1, 2, 3), (0, 1, 2))


@pytest.mark.parametrize("change", [{"optimizer": False}, {"repeat": True}])
def test_another_start_is_another_setting(change):
    given = settings({"cool": COOL, "other": COOL | {"start": COOL["start"] | change}})
    table = expand(given)
    assert settings_of("cool", table, given) != settings_of("other", table, given)


def test_trials_are_runs_that_dvc_and_the_results_do_not_have():
    given = settings({"twice": TWICE})
    table = expand(given, ledger=Ledger((trials(given),)))
    found = [table.conditions[name] for name in table.trials]
    assert [(c.training.learning_rate, c.seeds) for c in found] == [(0.1, (7, 8)), (0.2, (7, 8))]
    assert matrix_of(table) == matrix_of(expand(given))
    assert table.contrasts == expand(given).contrasts
    assert Layout(Path()).run(found[0].runs[0]).is_relative_to("work/trials")


def test_a_trial_of_a_branch_has_a_trunk_of_its_own():
    given = settings({"cool": COOL})
    table = expand(given, ledger=Ledger((trials(given, "cool"),)))
    (trunk,) = table.trunks(table.trials[0])
    assert (trunk.reported, trunk.training.learning_rate, trunk.seeds) == (False, 0.1, (7, 8))


@pytest.mark.parametrize("end", [TrialScores(((1.0, 2.0), (None, 2.0))), Tuned("search", {})])
def test_a_round_that_has_ended_has_no_runs(end):
    assert expand(settings(), ledger=Ledger((trials(settings()), end))) == expand(settings())


def test_a_round_is_void_once_the_baseline_has_changed():
    longer = settings(training=PARAMS["training"] | {"steps": 5000})
    assert expand(longer, ledger=Ledger((trials(settings()),))).trials == ()


def test_mixes_of_a_branch_take_their_data_from_the_ledger_and_give_the_trunk_their_seeds():
    data = {name: ({"op": "reweight", "weights": {"a": n}},) for n, name in enumerate("abc", 1)}
    own = {"ledger": 1, "base": "cool", "seeds": [3, 4]}
    mixes = {name: own | {"compare_to": None if name == "a" else "a"} for name in "abc"}
    ledger = Ledger((Confirmation("why", data, (("c", "b"),)),))
    table = expand(settings({"cool": COOL} | mixes), ledger=ledger)
    assert table.conditions["c"].data == data["c"]
    assert table.conditions["coverage"].seeds == (0, 1, 2, 3, 4)
    assert {one.control for one in table.contrasts if one.condition == "c"} == {"a", "b"}
    with pytest.raises(InputError, match=r"ledger\.json has no operations"):
        expand(settings({"cool": COOL} | mixes))


def test_a_stored_ledger_opens_whole_and_a_damaged_one_is_not_taken_for_empty(tmp_path):
    layout = Layout(tmp_path)
    layout.ledger.write_bytes((PROJECT / "tests/releases/unreleased/ledger.json").read_bytes())
    ledger = Ledger.read(layout)
    assert {Trials, TrialScores, Tuned, Confirmation, Seeds} <= set(map(type, ledger.entries))
    ledger.write(layout)
    assert Ledger.read(layout) == ledger
    layout.ledger.write_text("<<<<<<< HEAD\n" + layout.ledger.read_text())
    with pytest.raises(InputError, match="Restore it from Git"):
        Ledger.read(layout)
