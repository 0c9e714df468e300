"""Imported conditions in the table of runs."""

from pathlib import Path

import pytest

import pipeline
from pipeline.config.params import compose
from pipeline.config.runs.expand import expand
from pipeline.config.runs.table import matrix_of
from pipeline.config.settings import parse_settings
from shadows_core.errors import InputError

PARAMS = compose(Path(pipeline.__file__).parents[1] / "conf", ["preset=smoke", "seeds=[0,1]"])


def imported(*seeds, **keys):
    return {"imported": [{"seed": seed, "results": f"{seed}.json"} for seed in seeds], **keys}


def table(pairs=(), **conditions):
    own = [*PARAMS["comparison"].get("pairs", ()), *pairs]
    changes = {"conditions": PARAMS["conditions"] | conditions}
    changes["comparison"] = PARAMS["comparison"] | {"pairs": own}
    return expand(parse_settings(PARAMS | changes))


def test_imported_conditions_add_contrasts_and_no_stage():
    found = table([["repetition", "b"]], a=imported(0, 1), b=imported(0, 1, compare_to="a"))
    assert found.imported_contrasts == (("a", "coverage"), ("b", "a"), ("repetition", "b"))
    assert (matrix_of(found), found.contrasts) == (matrix_of(table()), table().contrasts)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"a": imported(7, 8)}, r"seed 7, .* \+conditions.a.unpaired=true"),
        ({"a": imported(0, 0)}, "two runs have seed 0"),
        ({"a": imported(0, data=[])}, "a.data is for runs that the study trains"),
        ({"a": imported(0, waive=["bugdet"])}, 'Did you mean "budget"'),
        ({"a": imported(0), "b": {"compare_to": "a"}}, "a is imported, so no run can inherit"),
        ({"a": imported(0, compare_to="b"), "b": imported(0, compare_to="a")}, "in a circle"),
        ({"Duplicated": imported(0)}, "another condition has that name"),
    ],
)
def test_a_faulty_import_is_refused_with_the_settings(conditions, message):
    with pytest.raises(InputError, match=message):
        table(**conditions)
