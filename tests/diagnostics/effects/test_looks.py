from dataclasses import replace

import pytest

from diagnostics.effects.looks import Arm, DesignAtLook, Look, designs_in_turn, look_rows

ARMS = {"base": Arm((), "a", (0, 1, 2)), "new": Arm(("base",), "b", (0, 1, 2))}
FIRST = DesignAtLook(ARMS, {"loss": "a tolerance of 0.01"}, "pooled", "anytime")
TRENDS = (("new", "base", "loss", 3, "Gap"),)


def with_new(**changes):
    return replace(FIRST, arms=ARMS | {"new": replace(ARMS["new"], **changes)})


@pytest.mark.parametrize(
    ("later", "changed"),
    [
        (with_new(seeds=(0, 1, 2, 3)), None),
        (with_new(seeds=(0, 1, 3)), "dropped seeds of new"),
        (with_new(settings="c"), "changed the settings of new"),
        (replace(FIRST, arms={"base": ARMS["base"], "x": ARMS["new"]}), "added x; dropped new"),
        (replace(FIRST, metrics={"acc": ""}), "loss is no longer primary; acc became primary"),
        (
            replace(with_new(seeds=(0, 1, 2, 3)), stopping="fixed"),
            "comparison.stopping went from anytime to fixed; added to the fixed seeds of new",
        ),
    ],
)
def test_every_change_but_added_seeds_is_shown(later, changed):
    rows = list(look_rows([Look(FIRST, TRENDS), Look(later, TRENDS)]))
    assert [(row.look, row.changed) for row in rows] == [(1, None), (2, changed)]


def test_recording_a_look_does_not_outdate_it_and_going_back_does():
    first, second = Look(FIRST, TRENDS), Look(with_new(settings="c"), TRENDS)
    assert designs_in_turn([], FIRST) == designs_in_turn([first], FIRST) == 1
    assert designs_in_turn([first, second], FIRST) == 3
