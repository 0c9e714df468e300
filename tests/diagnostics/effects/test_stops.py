"""Runs that stop, in a grid and across metrics."""

import numpy as np
import pandas as pd
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan, Divergence, GridCell

CONTROLS = {"c": None, "x": "c", "c_hi": None, "x_hi": "c_hi"}
CELLS = {name: GridCell(name[0], {"rate": "hi" if "_" in name else "lo"}) for name in CONTROLS}


def grid(stops, *, diverged=True, x_hi=0.1, first=0):
    """The loss falls alike in all cells, and x costs 0.1. `stops` has where a cell's rows end."""
    random, costs = np.random.default_rng(0), {"x": 0.1, "x_hi": x_hi}
    rows = [
        (name, seed, step, metric, loss + random.normal(0, 0.001) if step else 4 + seed / 100)
        for name in CONTROLS
        for seed in range(3)
        for step in range(first, min(stops.get(name, 301), 301), 100)
        for metric in ("test_loss", "val_loss")
        for loss in [2.5 - step / 400 + costs.get(name, 0)]
    ]
    table = pd.DataFrame(rows, columns=["condition", "seed", "step", "metric", "value"])
    runs = tuple(Divergence(n, s, at) for n, at in stops.items() for s in range(3) if diverged)
    return compare(table, AnalysisPlan(CONTROLS, cells=CELLS, diverged=runs, noise="pooled"))


def test_with_no_stop_the_effect_holds():
    found = grid({})
    assert set(found.verdicts.query("condition == 'x'")["robust"]) == {"holds"}
    assert found.interactions.query("metric == 'test_loss'")["step"].tolist() == [100, 200, 300]


@pytest.mark.parametrize("first", [0, 100])
@pytest.mark.parametrize("step", [50, 150])
@pytest.mark.parametrize("names", [["c_hi", "x_hi"], ["c_hi"], ["x_hi"], ["c", "x"]])
def test_a_level_that_diverged_has_no_last_interaction_and_leaves_robust_open(names, step, first):
    found = grid(dict.fromkeys(names, step), first=first)
    assert not found.interactions["last"].any()
    assert 0 not in {*found.interactions["step"], *found.contrasts["step"]}
    assert set(found.verdicts.dropna(subset="control")["robust"]) == {"undecided"}


@pytest.mark.parametrize("name", ["c_hi", "x_hi"])
def test_so_does_one_whose_rows_just_end(name):
    found = grid({name: 150}, diverged=False)
    assert not found.interactions["last"].any()
    assert set(found.verdicts.dropna(subset="control")["robust"]) == {"undecided"}


def test_a_level_with_only_step_0_has_no_interaction():
    assert grid({"c_hi": 50, "x_hi": 50}, diverged=False).interactions.empty


@pytest.mark.parametrize("diverged", [True, False])
def test_a_cell_whose_control_stopped_competes_at_its_own_end(diverged):
    row = grid({"c_hi": 150}, diverged=diverged, x_hi=-0.2).best_levels.iloc[0]
    assert list(row[["level", "control_level", "step"]]) == ["rate=hi", "rate=lo", 300]
    assert row["difference"] == pytest.approx(-0.2, abs=0.005)


@pytest.mark.parametrize(
    ("name", "lost", "trend"),
    [("b", "val/loss", "Inconclusive"), ("a", "ppl", "Inconclusive"), ("b", "f1", "Ahead")],
)
def test_a_loss_of_nan_stops_every_metric_of_its_run(long_table, name, lost, trend):
    values = {"a": [[0.5, 0.51, 0.52]] * 2, "b": [[0.6, 0.611, 0.62]] * 2}
    cut = long_table(values | {name: values[name][:1]}, lost)
    plan = AnalysisPlan(
        {"a": None, "b": "a"}, diverged=tuple(Divergence(name, s, 2, lost) for s in range(3))
    )
    found = compare(pd.concat([long_table(values, "acc"), cut]), plan)
    (verdict,) = found.verdicts.query("metric == 'acc' and condition == 'b'").itertuples()
    assert (verdict.trend, verdict.step) == (trend, 2 if trend == "Ahead" else 1)
    assert found.warnings["message"][0].endswith("Recover on f1." if lost == "f1" else "Recover.")
