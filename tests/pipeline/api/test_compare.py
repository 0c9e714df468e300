"""`shadows.compare`, and the grids that it reads from a table's columns."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as formula
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.anova import AnovaRM
from statsmodels.stats.multitest import multipletests

import benchmark_shadows as shadows
from shadows_core.errors import InputError


def grid(effects, noise=0.002, seed=0, metric="test_loss"):
    """Three seeds at step 9. `effects` has each condition's at the levels a, b and so on."""
    random, levels = np.random.default_rng(seed), len(next(iter(effects.values())))
    rows = [
        (name, s, 9, metric, 3 + s / 10 + i / 5 + effect + random.normal(0, noise), "abc"[i])
        for name, own in {"base": [0] * levels, **effects}.items()
        for i, effect in enumerate(own)
        for s in range(3)
    ]
    return pd.DataFrame(rows, columns=["condition", "seed", "step", "metric", "value", "opt"])


def test_frames_paths_and_strings_give_one_result_and_write_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = grid({"x": [0.1]}).assign(benchmark=np.nan)
    table.to_csv("t.csv", index=False)
    expected = shadows.compare(table, control="base").contrasts
    indexed = table.rename(columns=str.upper).set_index(["CONDITION", "SEED"])
    for given_ in ("t.csv", tmp_path / "t.csv", [table[:2], table[2:]], indexed):
        pd.testing.assert_frame_equal(shadows.compare(given_, control="base").contrasts, expected)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_an_interaction_is_that_of_a_repeated_measures_anova():
    table = grid({"x": [0.1, 0.2], "y": [0, 0.01], "z": [0, 0]}, noise=0.02)
    found = shadows.compare(
        table, control="base", factor="opt", noise="own", fixed_seeds=True
    ).interactions
    assert found[["control", "level", "reference"]].to_numpy().tolist() == [["base", "b", "a"]] * 3
    for row in found.itertuples():
        own = table[table["condition"].isin([row.condition, "base"])]
        anova = AnovaRM(own, "value", "seed", ["condition", "opt"]).fit().anova_table
        assert row.p == pytest.approx(anova.loc["condition:opt", "Pr > F"])
        fit = formula.ols("value ~ condition * opt", own).fit()
        assert row.difference == pytest.approx(fit.params.iloc[-1])
    assert found["p_adjusted"].tolist() == pytest.approx(
        multipletests(found["p"], method="holm")[1]
    )


def test_with_two_factors_each_is_averaged_over_the_other():
    sizes = {"small": grid({"x": [0, 0.1]}, 0.02), "large": grid({"x": [0.1, 0.4]}, 0.02, seed=1)}
    table = pd.concat(own.assign(size=size) for size, own in sizes.items())
    found = shadows.compare(table, control="base", factor=["opt", "size"])
    anova = AnovaRM(table, "value", "seed", ["condition", "opt", "size"]).fit().anova_table
    for row in found.interactions.itertuples():
        assert row.p == pytest.approx(anova.loc[f"condition:{row.factor}", "Pr > F"])
    assert found.interactions["reference"].tolist() == ["a", "small"]
    assert len(found.design) == 2 * 4 * 2


def test_an_unpaired_interaction_has_the_error_of_four_independent_means():
    table = grid({"x": [0.1, 0.2]}, noise=0.1)
    (row,) = shadows.compare(table, control="base", factor="opt", unpaired=True).interactions.iloc
    fit = formula.ols("value ~ condition * opt", table).fit(cov_type="HC2")
    parts = table.groupby(["condition", "opt"])["value"].var() / 3
    freedom = parts.sum() ** 2 / (parts**2 / 2).sum()
    assert row["p"] == pytest.approx(2 * stats.t.sf(abs(fit.tvalues.iloc[-1]), freedom))


@pytest.mark.parametrize("noise", ["own", "pooled"])
def test_robust_says_what_was_planted(noise):
    effects = {"same": [0.1, 0.1], "grows": [0.1, 0.4], "flips": [0.1, -0.1], "fades": [0.1, 0]}
    table = grid(effects | {"none": [0, 0], "noisy": [0.01, 0.01], "once": [0.1]}, noise=0.0005)
    found = shadows.compare(table, control="base", factor="opt", noise=noise)
    rows = found.verdicts.merge(found.design).fillna({"depends_on": ""})
    assert set(map(tuple, rows[["base", "robust", "depends_on"]].to_numpy())) == {
        *(("same", "holds", ""), ("grows", "holds", "opt"), ("none", "holds", "")),
        *(("flips", "depends", "opt"), ("fades", "depends", "opt"), ("noisy", "undecided", "")),
        *(("once", "untested", ""), ("base", "untested", "")),
    }


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.floats(-1, 1))
def test_neither_a_level_alone_nor_its_length_makes_an_interaction(seed, shift):
    table = grid({"x": [0.1, 0.2]}, noise=0.05, seed=seed)
    later = table["opt"] == "b"
    moved = table.assign(value=table["value"] + shift * later * table["seed"], step=9 + 9 * later)
    first, second = (shadows.compare(t, "base", factor="opt").interactions for t in (table, moved))
    assert second[["difference", "p"]].to_numpy() == pytest.approx(
        first[["difference", "p"]].to_numpy()
    )
    assert second["step"].tolist() == [18]


@pytest.mark.parametrize("chooser", ["heldout_validation/bits_per_byte", "val_loss"])
def test_best_levels_are_chosen_on_other_text_than_is_reported(chooser):
    # The reported score would choose c for x. The other chooses b, and a for the control.
    reported = grid({"x": [0.1, -0.3, -0.9]}, metric="heldout_in_domain/bits_per_byte")
    same_text = reported.assign(metric="heldout_rare_tokens/bits_per_byte")
    table = pd.concat([reported, same_text, grid({"x": [0.1, -0.3, 0]}, seed=1, metric=chooser)])
    row = shadows.compare(table, control="base", factor="opt").best_levels.iloc[0]
    assert list(row[["level", "control_level", "chosen_by"]]) == ["opt=b", "opt=a", chooser]
    cells = reported.groupby(["condition", "opt"])["value"]
    test = stats.ttest_rel(cells.get_group(("x", "b")), cells.get_group(("base", "a")))
    assert list(row[["low", "high"]]) == pytest.approx(test.confidence_interval())
    assert shadows.compare([reported, same_text], control="base", factor="opt").best_levels.empty


def test_values_that_end_in_nan_are_a_divergence():
    table = grid({"x": [-0.5]})
    table.loc[5, "value"] = np.nan
    with pytest.warns(UserWarning, match="x has NaN .* .seed 2 at step 9"):
        verdict = shadows.compare(table, control="base").verdicts.iloc[-1]
    assert (verdict["trend"], verdict["stopped"]) == ("Inconclusive", "diverged")


def test_a_levels_name_stays_out_of_paths_and_unused_columns_are_named(tmp_path, capsys):
    table = grid({"x": [0.1, -0.1]}).replace({"b": "../../b"}).assign(host="h")
    shadows.compare(table, control="base", factor="opt", out=str(tmp_path / "out"), show=True)
    printed = capsys.readouterr().out
    assert "depends on opt" in printed
    assert "Columns that were not used: host." in printed
    assert (tmp_path / "out/figures/effect_by_level.svg").exists()
    assert {path.parent.name for path in tmp_path.rglob("*.svg")} == {"figures"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, {}, "row 3 is a duplicate of the DataFrame, row 0 .* name it with --factor"),
        (lambda t: t, {"factor": "op"}, 'no column "op" .* Did you mean "opt"'),
        (lambda t: t, {"factor": "seed"}, "in use"),
        (lambda t: t[3:], {"factor": "opt"}, 'opt=a, and the control "base" has none'),
        (lambda t: t.assign(opt="a"), {"factor": "opt"}, "on every row"),
        (lambda t: t.replace({"b": None}), {"factor": "opt"}, "row 3: the opt is empty"),
        (lambda t: t.assign(value=np.inf), {}, "no finite number"),
        (lambda t: t, {"noise": "shared"}, "own or pooled"),
        (lambda t: t, {"tolerance": 0.1}, "a number for each metric"),
        (lambda t: t.to_dict(), {}, "no table"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        shadows.compare(change(grid({"x": [0.1, 0.2]})), control="base", **options)


def runs_of(metric, **conditions):
    """Each condition has a list of values for each seed."""
    rows = [
        (name, seed, step, metric, value)
        for name, seeds in conditions.items()
        for seed, values in enumerate(seeds)
        for step, value in enumerate(values, 1)
    ]
    return pd.DataFrame(rows, columns=["condition", "seed", "step", "metric", "value"])


@pytest.mark.parametrize(
    ("metric", "values"),
    [("loss", [3.14159265, 2.718281828]), ("acc", [0.2, 0.3, 0.35, 0.4, 0.5, 0.55])],
)
def test_seeds_that_are_copies_of_one_run_are_refused(metric, values):
    others = [[value + shift for value in values] for shift in (0.01, 0.02)]
    with pytest.raises(InputError, match="seed 1 of base has the very values of seed 0"):
        shadows.compare(runs_of(metric, base=[values] * 2, x=others), "base")
    assert len(shadows.compare(runs_of(metric, base=[values], x=others), "base").verdicts)


def test_seeds_may_tie_in_one_accuracy():
    rows = runs_of("acc", base=[[1 / 3], [1 / 3]], x=[[0.5], [0.4]])
    assert shadows.compare(rows, "base").contrasts["difference"].item() == pytest.approx(0.35 / 3)


def test_an_accuracy_in_two_units_is_refused_until_the_sign_settles_it():
    values = {"base": [[0.5], [0.6]], "x": [[52], [58]]}
    with pytest.raises(InputError, match="with the % sign"):
        shadows.compare(runs_of("acc", **values), "base")
    signed = runs_of("acc", **values).assign(value=lambda rows: rows["value"].astype(str) + "%")
    assert shadows.compare(signed, "base").contrasts["difference"].item() == pytest.approx(0.5445)
