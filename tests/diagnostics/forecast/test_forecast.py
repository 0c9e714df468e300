"""Forecasts of simulated ladders, whose truth is known in closed form."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from diagnostics.forecast.blown_up import outliers
from diagnostics.forecast.decisions import called
from diagnostics.forecast.forecast import forecast
from diagnostics.forecast.gaps import _PRIOR_MEAN, _detrended, _Process
from diagnostics.forecast.ladder import Ladder
from diagnostics.forecast.reading import COLUMNS, read_ladder
from diagnostics.forecast.scales import Scale
from shadows_core.errors import InputError

SIZES, TARGET = [1e7, 2e7, 4e7, 8e7, 16e7], (3e9, 6e10)


def law(floor, size):
    return lambda n, d: floor + size * ((n / 1e7) ** -0.3 + (d / 2e8) ** -0.3)


CROSSING = {"early": law(2.0, 1.0), "late": law(1.7, 1.35)}


def ladder(laws, noise=0.002, sizes=SIZES, seeds=3, metric="loss", seed=0):
    rng = np.random.default_rng(seed)
    rows = [
        (name, s, n, 20 * n, metric, f(n, 20 * n) * np.exp(noise * rng.normal()))
        for name, f in laws.items()
        for n in sizes
        for s in range(seeds)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


@pytest.fixture(scope="module")
def crossing():
    return forecast(ladder(CROSSING, noise=0.0005), *TARGET)


def test_values_are_the_laws_and_intervals_widen_with_distance(crossing):
    for row in crossing.forecasts.itertuples():
        truth = CROSSING[row.condition](*TARGET)
        assert row.low < truth < row.high and row.value == pytest.approx(truth, rel=0.015)
    beyond = crossing.curves.query("condition == 'late' and params >= 16e7")
    assert np.all(np.diff(np.log(beyond["high"] / beyond["low"])) > 0)


def test_the_one_that_is_behind_on_every_rung_wins_after_the_curves_cross(crossing):
    (decision,), (cross,) = crossing.decisions.itertuples(), crossing.crossings.itertuples()
    assert (decision.condition, decision.rival, decision.call) == ("early", "late", "worse")
    truth = brentq(lambda n: np.subtract(*(f(n, 20 * n) for f in CROSSING.values())), 1e7, 1e10)
    assert cross.params == pytest.approx(truth, rel=0.2) and cross.leader_after == "late"


def test_the_order_of_rows_only_turns_a_pair_round(crossing):
    turned = forecast(ladder(CROSSING, noise=0.0005)[::-1], *TARGET).decisions.iloc[0]
    assert (turned["condition"], turned["call"]) == ("late", "better")
    assert turned["probability"] == pytest.approx(1 - crossing.decisions["probability"][0])


def test_equal_conditions_stay_undecided_and_get_runs_to_add():
    result = forecast(ladder({f"c{i}": law(1.8, 1) for i in range(6)}), *TARGET)
    assert set(result.decisions["call"]) == {"undecided"} and len(result.next_runs) == 15
    runs = result.next_runs
    np.testing.assert_allclose(
        runs["flops"], 2 * 6.0 * runs["seeds"] * runs["params"] * runs["tokens"]
    )


def test_a_clear_gap_is_not_carried_many_lengths_of_the_ladder():
    runs = ladder({"good": law(1.8, 1), "bad": law(2.1, 1)}, sizes=SIZES[:4])
    near, far = forecast(runs, 3e8, 6e9), forecast(runs, 1e13, 2e14)
    assert (near.decisions["call"][0], far.decisions["call"][0]) == ("better", "undecided")
    assert far.warnings["message"].str.contains("as far from the ladder").any()


def test_a_ladder_that_breaks_the_law_gets_wider_intervals():
    def kinked(n, d):
        return law(1.8, 1)(n, d) * (0.9 if n > 5e7 else 1)

    smooth, broken = (forecast(ladder({"a": f}), *TARGET) for f in (law(1.8, 1), kinked))
    assert broken.metrics["level_widening"][0] > 2 > smooth.metrics["level_widening"][0]


def test_an_accuracy_at_chance_decides_nothing_though_one_is_ahead():
    flat = {"a": lambda n, d: 0.26, "b": lambda n, d: 0.24}
    result = forecast(ladder(flat, noise=0.01, metric="mmlu/acc"), *TARGET)
    assert result.metrics["status"][0] == "at chance" and result.decisions["call"][0] == "undecided"
    assert result.forecasts["value"].between(0.22, 0.29).all()
    assert (result.forecasts["high"] > 0.35).all()


@pytest.mark.parametrize(
    ("metric", "written"),
    [
        ("ppl", np.exp),
        ("logprob", np.negative),
        ("score", lambda loss: 7 - 2 * loss),
        ("acc", lambda loss: 25 + 75 * np.exp(1 - loss)),
    ],
)
def test_other_kinds_of_metric_follow_the_loss_under_them(metric, written):
    laws = {"good": law(1.8, 1), "bad": law(2.0, 1)}
    runs = ladder(laws, metric=metric)
    result = forecast(runs.assign(value=written(runs["value"])), 6e8, 12e9)
    assert result.decisions["call"][0] == "better"
    for row in result.forecasts.itertuples():
        truth = written(laws[row.condition](6e8, 12e9))
        assert row.low < truth < row.high and row.value == pytest.approx(truth, rel=0.05)


def test_conditions_at_different_sizes_are_compared_along_the_curve():
    """The worse one has the larger models, and so the lower losses."""
    larger = ladder({"bad": law(1.9, 1)}, sizes=[1.5 * n for n in SIZES])
    result = forecast(pd.concat([ladder({"good": law(1.8, 1)}), larger]), 6e8, 12e9)
    assert result.decisions["probability"][0] > 0.8


def test_the_gaps_are_those_of_one_dense_gaussian_process():
    runs = ladder(CROSSING | {"third": law(1.9, 1.1)}, noise=0.01, seeds=1).drop(index=[2, 9])
    steps = Ladder.of(runs, Scale("loss", 0, 1))
    process, draw, target = _Process(steps), _PRIOR_MEAN[None].copy(), np.log([TARGET])
    draw[0, 7] = 0
    (residuals, unit, shared), (rows, at) = _detrended(steps), np.nonzero(steps.seen)
    own = process.kernel(draw, steps.points[at], steps.points[at])[0] * (rows[:, None] == rows)
    noise = (np.exp(2 * draw[0, :2]) + 1e-6).sum() * np.eye(len(at))
    dense = np.linalg.inv(shared[np.ix_(at, at)] + own + noise)
    cross = process.kernel(draw, target, steps.points[at])[0, 0] * (1.0 * (rows == 0) - (rows == 1))
    variance = 2 * process.kernel(draw, target, target).item() - cross @ dense @ cross
    parts, _ = process.predict(draw, np.ones(1), target)
    lead = parts.means[0, 0, 0] - parts.means[0, 1, 0]
    assert lead == pytest.approx(unit * cross @ dense @ residuals[rows, at], rel=1e-4)
    assert parts.apart[0, *parts.groups[:2], 0] == pytest.approx(unit**2 * variance, rel=1e-4)


@given(st.lists(st.floats(0, 1), min_size=1), st.floats(0.75, 0.999))
def test_calls_are_the_surest_and_keep_their_promise(probabilities, confidence):
    sure = np.abs(np.array(probabilities) - 0.5) + 0.5
    calls = called(np.array(probabilities), confidence)
    assert calls[sure > confidence + 1e-9].all()
    if calls.any():
        assert sure[calls].mean() >= confidence - 1e-9
        assert sure[calls].min() >= sure[~calls].max(initial=0)


def test_two_sizes_are_refused_and_a_short_condition_is_left_out():
    short = ladder({"short": law(1.8, 1)}, sizes=[1e7, 1.05e7, 2e7])
    with pytest.raises(InputError, match="too short"):
        forecast(short, *TARGET)
    result = forecast(pd.concat([short, ladder({"long": law(1.8, 1)})]), *TARGET)
    assert list(result.forecasts["condition"]) == ["long"]
    assert "fewer than 3 model sizes: short." in result.warnings["message"][0]


def test_a_spreadsheets_table_is_read_and_a_repeated_run_refused(tmp_path):
    text = (
        "Condition;Seed;Params;Tokens;Metric;Value\na;0;1,5M;2 000 000;acc;41,5%\na;1;2e6;1B;acc;\n"
    )
    (path := tmp_path / "runs.csv").write_text(text)
    runs, notes = read_ladder([path])
    assert runs.to_numpy().tolist() == [["a", 0, 1.5e6, 2e6, "acc", 0.415]]
    assert "line 3" in notes[0]
    with pytest.raises(InputError, match="Keep one"):
        read_ladder([path, path])


THREE = {"base": law(1.9, 1), "filtered": law(1.8, 1), "spiky": law(1.7, 1)}


@pytest.mark.parametrize(
    ("seeds", "rows", "value"),
    [
        (3, [-1], 10.8),
        (3, [-1], 3.0),
        (3, [-1], 0.0),
        (3, [-2, -1], 10.8),
        (2, [-4], 10.8),
        (1, [-1], 10.8),
        (1, [-2], 3.2),
        (1, [-4], 10.8),
    ],
)
def test_a_blown_up_run_is_named_and_the_forecast_is_that_of_the_others(seeds, rows, value):
    runs = ladder(THREE, sizes=SIZES[:4], seeds=seeds)
    runs.loc[runs.index[rows], "value"] = value
    found, clean = (forecast(one, 6e8, 12e9) for one in (runs, runs.drop(runs.index[rows])))
    pd.testing.assert_frame_equal(found.forecasts, clean.forecasts)
    assert found.warnings["message"].str.match("spiky, seed .* blown up").sum() == len(rows)
    truth = [f(6e8, 12e9) for f in THREE.values()]
    assert found.forecasts["value"].tolist() == pytest.approx(truth, rel=0.03)


def test_a_condition_whose_largest_runs_all_blow_up_is_not_forecast():
    runs = ladder(THREE, sizes=SIZES[:4])
    runs.loc[runs.index[-3:], "value"] = [10.8, 9.0, 10.1]
    result = forecast(runs, 6e8, 12e9)
    assert list(result.forecasts["condition"]) == ["base", "filtered"]
    assert result.decisions["call"].tolist() == ["worse"]
    assert result.warnings["message"].str.startswith("spiky is not forecast").any()


def test_a_run_whose_loss_blew_up_is_left_out_of_its_accuracy_too():
    losses = ladder(THREE, sizes=SIZES[:3])
    runs = pd.concat([losses, losses.assign(metric="acc", value=np.exp(1 - losses["value"]))])
    runs.iloc[0, -1] = 10.8
    assert forecast(runs, 6e8, 12e9).ladder["metric"].value_counts().tolist() == [26, 26]


@pytest.mark.parametrize("seeds", [1, 3])
def test_conditions_that_cross_or_worsen_in_earnest_keep_every_run(seeds):
    laws = THREE | {"steep": law(1.0, 1.8), "overfit": lambda n, d: 3 * (n / 1e7) ** 0.05}
    for seed in range(5):
        runs = ladder(laws, seeds=seeds, seed=seed)
        assert outliers(runs, Scale("loss", 0, 1)).empty


def test_conditions_of_one_size_do_not_count_towards_the_limit():
    swarm = ladder({f"m{i}": law(1.8, 1) for i in range(128)}, sizes=SIZES[:1], seeds=1)
    result = forecast(pd.concat([swarm, ladder(CROSSING, sizes=SIZES[:3])]), *TARGET)
    assert list(result.forecasts["condition"]) == list(CROSSING)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_metric_of_unknown_direction_is_called_higher_or_lower(sign):
    runs = ladder({"a": law(1.8, 1), "b": law(2.1, 1)}, sizes=SIZES[:4], metric="mystery")
    result = forecast(runs.assign(value=sign * runs["value"]), 3e8, 6e9)
    (decision,) = result.decisions.itertuples()
    assert (decision.call, round(decision.probability)) == (
        ("lower", 0) if sign > 0 else ("higher", 1)
    )
    assert result.metrics["direction"].isna().all()
    assert forecast(runs, 3e8, 6e9, {"mystery": "lower"}).decisions["call"][0] == "better"


@pytest.mark.parametrize(("row", "factor"), [(-1, 0.5), (-3, 0.8), (-3, 0.93), (-5, 1.6)])
def test_one_seed_that_is_too_good_or_far_off_at_an_end_is_out(row, factor):
    runs = ladder(THREE, seeds=1)
    runs.iloc[row, -1] *= factor
    assert list(outliers(runs, Scale("loss", 0, 1)).index) == [runs.index[row]]


def test_a_placeholder_is_no_loss():
    runs = ladder(THREE, seeds=1)
    runs.iloc[4, -1] = -1
    with pytest.raises(InputError, match="row 4: the loss is -1"):
        read_ladder([runs])
