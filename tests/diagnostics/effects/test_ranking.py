import numpy as np
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.runs.design import DoseLevel


def runs(means, noise=0.002, seed=0, seeds=5):
    random = np.random.default_rng(seed)
    return {name: random.normal(mean, noise, (1, seeds)) for name, mean in means.items()}


def plan_of(names, **settings):
    return AnalysisPlan(
        {"base": None} | {name: "base" for name in names if name != "base"}, **settings
    )


@pytest.mark.parametrize(("metric", "sign"), [("loss", 1), ("logprob", -1)])
def test_the_best_comes_first_with_those_that_could_still_beat_it(long_table, metric, sign):
    means = {"base": 3, "good": 2.9005, "harm": 3.2, "best": 2.897, "placebo": 3, "fair": 2.95}
    values = {name: sign * own for name, own in runs(means).items()}
    found = compare(long_table(values, metric), plan_of(means, checks=("placebo",))).ranking
    assert found["condition"].tolist() == ["best", "good", "fair", "base", "harm"]
    assert found["rank"].tolist() == [1, 2, 3, 4, 5]
    assert found["could_be_best"].tolist() == [True, True, False, False, False]
    assert found["difference"][0] == pytest.approx(-0.103 * sign, abs=0.004)


def test_one_seed_rules_nothing_out(long_table):
    means = {"base": 3, "a": 2, "b": 4}
    found = compare(long_table(runs(means, seeds=1), "loss"), plan_of(means)).ranking
    assert found["could_be_best"].all() and found["condition"][0] == "a"


def test_the_true_best_is_seldom_ruled_out(long_table):
    means = {"base": 3.001, "a": 3, "b": 3.0001, "c": 3.0001, "d": 3.0001}
    plan = plan_of(means, stopping="fixed")
    found = (compare(long_table(runs(means, 0.01, s), "loss"), plan).ranking for s in range(60))
    assert sum(not one.query("condition == 'a'")["could_be_best"].item() for one in found) <= 5


@pytest.mark.parametrize(
    ("doses", "response", "best", "ends"),
    [
        ((1, 2, 4, 8, 16), lambda x: 0.05 * np.log(x / 3.5) ** 2, 3.5, (2, 8)),
        ((0.1, 0.3, 0.5, 0.7, 0.9), lambda x: 2 * (x - 0.33) ** 2, 0.33, (0.1, 0.5)),
        ((0, 0.5, 1), lambda x: -0.2 * x, 1, (0.5, 1)),
    ],
)
def test_the_best_dose_and_its_range(long_table, doses, response, best, ends):
    means = {"base": 3} | {f"d{dose}": 2.9 + response(dose) for dose in doses}
    levels = {f"d{dose}": (DoseLevel("d", "times", dose),) for dose in doses}
    table = long_table(runs(means, 0.0005), "loss")
    found = compare(table, plan_of(means, doses=levels)).doses
    assert found["value"].tolist() == list(doses)
    assert found["fitted"].to_numpy() == pytest.approx(response(np.array(doses)) - 0.1, abs=0.002)
    assert found["best_value"][0] == pytest.approx(best, rel=0.04)
    assert (found["best_low"][0], found["best_high"][0]) == ends
    assert found["could_be_best"].sum() == 1


def test_a_parabola_that_misses_a_dose_does_not_name_the_best_value(long_table):
    effects = {1: -0.01, 4: -0.03, 16: -0.07, 32: 0.03}
    means = {"base": 3} | {f"d{dose}": 3 + effect for dose, effect in effects.items()}
    levels = {f"d{dose}": (DoseLevel("d", "times", dose),) for dose in effects}
    found = compare(long_table(runs(means, 0.0005), "loss"), plan_of(means, doses=levels)).doses
    assert found["best_value"][0] == 16


def test_a_condition_is_not_beaten_by_a_later_step_of_another(long_table):
    falling = np.array([[1.0], [0.0]])
    means = {"base": 3, "a": 2.9, "b": 2.8}
    table = long_table({name: own + falling for name, own in runs(means).items()}, "loss")
    table.loc[(table["condition"] == "b") & (table["step"] == 2), "step"] = 3
    found = compare(table, plan_of(means))
    assert found.ranking.query("could_be_best")["condition"].tolist() == ["b"]
    assert "compared at step 1" in found.warnings["message"].item()
