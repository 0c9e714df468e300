import numpy as np
import pandas as pd
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.report.page import Figure, Text
from diagnostics.report.sections.answer import Context, answer, next_step_of
from diagnostics.report.view import views_of
from diagnostics.runs.design import DoseLevel
from diagnostics.statistics.pairing import COLUMNS

SPREAD = np.array([-1, 0.5, 0, 1, -0.5])


def views(effects, noises=None, **settings):
    rows = [
        (name, seed, 9, "val_loss", 3 + effect + (noises or {}).get(name, 0.001 * index) * own)
        for index, (name, effect) in enumerate(({"base": 0} | effects).items())
        for seed, own in enumerate(SPREAD)
    ]
    controls = {"base": None} | dict.fromkeys(effects, "base")
    found = compare(pd.DataFrame(rows, columns=COLUMNS), AnalysisPlan(controls, **settings))
    return views_of(found, controls)


def test_the_first_screen_names_the_baseline_the_best_condition_and_the_best_dose():
    effects = {f"d{times}": 0.1 * np.log(times / 4) ** 2 - 0.3 for times in (1, 2, 4, 8)}
    doses = {name: (DoseLevel("again", "times", int(name[1:])),) for name in effects}
    (view,) = views(effects, doses=doses)
    blocks = list(answer(view, Context({"base": "varied text"})))
    said = {one.lead: one.text for one in blocks if isinstance(one, Text)}
    assert said["The baseline is base:"] == "varied text."
    assert said["Ranking."] == "In val_loss, d4 ranks first of 5, and no other could be best."
    assert (
        said["Dose."]
        == "For again, the best value of times in val_loss is about 4, between 2 and 8."
    )
    (figure,) = (one for one in blocks if isinstance(one, Figure) and one.name == "doses")
    assert figure.data["fitted"].min() == pytest.approx(-0.3, abs=1e-3)
    assert figure.chart.to_dict()


@pytest.mark.parametrize(
    ("name", "context"),
    [
        ("placebo", Context()),
        ("sham", Context(checks=["sham"])),
        ("sham", Context(placebos=[("a", "sham")])),
    ],
)
def test_no_seeds_are_advised_for_a_placebo(name, context):
    (step,) = next_step_of(views({"a": 0.3, name: 0}, {name: 0.01}), context)
    assert step.text.startswith("Repeat a under another")
    (step,) = next_step_of(views({"a": 0.3, "b": 0}, {"b": 0.01}), context)
    assert step.text.startswith("Bring b and base to")
