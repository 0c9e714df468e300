"""Proposals for simulated swarms, whose best mixture is known in closed form."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import softmax

from diagnostics.mixture import models
from diagnostics.mixture.mixture import Goal, mixture
from diagnostics.mixture.proposal import propose
from diagnostics.mixture.reading import read_available, read_swarm, read_weights
from shadows_core.errors import InputError
from shadows_core.shares import capped

DOMAINS, SIZES = ["w_Web", "w_code", "w_math"], np.array([1.0, 0.5, 0.2])
#: The mean of size·w^−½ is least where w is proportional to size^⅔.
BEST = SIZES ** (2 / 3) / (SIZES ** (2 / 3)).sum()


def table(runs=30, noise=0.005, seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(3, 3.0), runs)
    losses = 2 + SIZES * weights**-0.5 + noise * rng.normal(size=weights.shape)
    return pd.DataFrame(
        np.hstack([weights, losses]), columns=[*DOMAINS, "loss_0", "loss_1", "loss_2"]
    )


def swarm(rows, objective="loss_*"):
    return read_swarm(rows, ["w_*"], [objective])


@pytest.fixture(scope="module")
def fitted():
    return mixture(swarm(table()), Goal(pull=0), table(200, seed=1))


def test_the_proposal_is_the_best_mixture_and_each_domain_helps_its_own_score(fitted):
    assert list(fitted.mixture["domain"]) == DOMAINS
    np.testing.assert_allclose(fitted.mixture["weight"], BEST, atol=0.02)
    effects = fitted.effects.pivot(index="score", columns="domain", values="change")[DOMAINS]
    assert np.array_equal(effects < 0, np.eye(3, dtype=bool))
    assert fitted.validation.query("chosen")["model"].item() == "power law"


def test_intervals_hold_most_new_runs(fitted):
    truth = table(200, seed=1).filter(like="loss").mean(axis=1)
    found = fitted.predictions
    assert truth.between(found["low"], found["high"]).mean() > 0.88
    assert (found["high"] - found["low"]).median() < 0.5 * truth.std()


def test_repeats_are_capped_and_a_corner_is_warned_of():
    rows = swarm(table(12), "loss_0")
    free = mixture(rows, Goal(pull=0))
    assert free.warnings["message"].str.contains("outside the sampled region: w_Web").any()
    goal = Goal(available=dict(zip(DOMAINS, [10, 500, 500], strict=True)), tokens=100)
    limited = mixture(rows, goal).mixture.iloc[0]
    assert (limited["weight"], limited["repeats"]) == pytest.approx((0.4, 4), abs=1e-4)


@pytest.mark.parametrize("slack", [0, 0.003])
def test_seeds_of_one_mixture_are_held_out_together(slack):
    """Scores that no model can know are not predicted from a twin run."""
    rows = table(10).assign(loss_0=np.random.default_rng(0).normal(size=10))
    rows = pd.concat([rows] * 3)
    rows[DOMAINS] += np.random.default_rng(0).uniform(0, slack, (30, 3))
    result = mixture(swarm(rows, "loss_0"), Goal())
    assert result.validation["r2"].max() < 0.5
    assert result.warnings["message"].str.contains("weakly founded").any()


def test_the_pull_gives_the_gibbs_distribution_of_a_linear_objective():
    costs, natural = np.array([0.0, 1.0, 2.0]), np.array([0.2, 0.3, 0.5])
    runs = table()[DOMAINS].to_numpy()
    found = propose(lambda w: w @ costs, runs, natural, np.ones(3), price=3)
    expected = softmax(np.log(natural) - costs / 3)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("form", "size"), [(models._power_form, 10), (models._exponential_form, 4)]
)
def test_the_laws_derivatives_are_the_numerical_ones(form, size):
    weights, at = table(5)[DOMAINS].to_numpy(), np.random.default_rng(0).normal(0.3, 0.3, size)
    numerical = approx_fprime(at, lambda p: form(p, weights)[0])
    np.testing.assert_allclose(form(at, weights)[1], numerical, atol=1e-5)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0.26, 1)), min_size=4, max_size=8))
def test_capped_weights_sum_to_one_under_their_caps(pairs):
    weights, caps = np.array(pairs).T
    found = capped(weights, caps)
    assert found.sum() == pytest.approx(1) and (found <= caps).all()


def test_percentages_with_semicolons_are_shares(tmp_path):
    (path := tmp_path / "runs.csv").write_text("w_a;w_b;loss\n25%;75%;5.169\n100%;;0.5\n")
    found = swarm(path, "loss")
    assert found.weights.to_numpy().tolist() == [[0.25, 0.75], [1, 0]]
    assert found.scores["loss"].tolist() == [5.169, 0.5]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (table().drop(columns="w_math"), "matches every domain"),
        (table().assign(w_code=-0.1), "negative"),
        (table().assign(size=["1M", "60M"] * 15), 'differ in "size"'),
        (table().assign(loss_0=[0] + [3] * 29), "row 0: the loss_0 is 0"),
        (table(4), "4 different mixtures"),
        (table().filter(like="w_"), 'matches "loss_'),
    ],
)
def test_a_table_that_cannot_be_fitted_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        mixture(swarm(rows), Goal())


@pytest.mark.parametrize("seed", range(3))
def test_on_pure_noise_the_proposal_is_the_natural_mix(seed):
    rows = table(12, seed=seed).assign(loss_0=np.random.default_rng([seed, 1]).normal(3, 0.02, 12))
    found = mixture(swarm(rows, "loss_0"), Goal(pull=0)).mixture
    np.testing.assert_allclose(found["weight"], rows[DOMAINS].mean(), atol=1e-5)


def test_the_pull_is_priced_in_the_deviation_of_the_runs_and_not_of_the_fit():
    """For a linear objective, the log ratio of weight to natural weight is −cost / price."""
    rng = np.random.default_rng(0)
    share = rng.uniform(0.1, 0.9, 200)
    rows = pd.DataFrame({"w_a": share, "w_b": 1 - share, "loss": share + rng.normal(3, 0.3, 200)})
    found = mixture(swarm(rows, "loss"), Goal(pull=4)).mixture
    moved = np.diff(np.log(found["weight"] / found["natural"])).item()
    assert moved == pytest.approx(1 / (4 * rows["loss"].std()), rel=0.3)


@pytest.mark.parametrize("blown", [[4], [4, 9]])
def test_a_blown_up_run_is_named_and_the_proposal_is_that_of_the_others(blown):
    rows = table(16)
    rows = rows[DOMAINS].assign(loss=rows.filter(like="loss").mean(axis=1))
    rows.loc[blown, "loss"] = 10.8
    found, clean = (mixture(swarm(one, "loss"), Goal()) for one in (rows, rows.drop(blown)))
    pd.testing.assert_frame_equal(found.mixture, clean.mixture)
    assert found.warnings["message"][0].startswith("the DataFrame, row 4 has an objective of 10.8")


def test_a_run_that_is_bad_for_want_of_a_domain_is_kept():
    rows = table(16)
    rows.loc[0, [*DOMAINS, "loss_0"]] = 0.004, 0.496, 0.5, 2 + 0.004**-0.5
    assert len(mixture(swarm(rows, "loss_0"), Goal()).held_out) == 16


def test_a_domain_keeps_its_name_and_is_found_under_one_that_looks_the_same():
    names = ["w_e\u0301conomie", "w_two  spaces", "w_[x]"]
    others = ["w_\u00e9conomie", "w_two spaces", "w_[x]"]
    rows = table().rename(columns=dict(zip(DOMAINS, names, strict=True)))
    assert list(swarm(rows).weights) == names
    for spelt in (names, others):
        sizes = pd.DataFrame({"domain": spelt, "tokens": [1, 2, 3]})
        assert read_available(sizes, names) == dict(zip(names, [1, 2, 3], strict=True))
        asked = read_weights(pd.DataFrame([[0.5, 0.3, 0.2]], columns=spelt), names, ["w_*"])
        assert asked.iloc[0].to_dict() == dict(zip(names, [0.5, 0.3, 0.2], strict=True))


def test_an_accuracy_is_raised_and_its_mean_with_a_loss_is_refused():
    rows = table().rename(columns={"loss_0": "acc"})
    assert swarm(rows, "acc").is_raised() and not swarm(rows).is_raised()
    with pytest.raises(InputError, match="--maximize or --minimize"):
        read_swarm(rows, ["w_*"], ["acc", "loss_1"]).is_raised()


def test_an_objective_of_unknown_direction_is_not_lowered_unasked():
    with pytest.raises(InputError, match="which way is better for hellaswag"):
        swarm(table().rename(columns={"loss_0": "hellaswag"}), "hellaswag").is_raised()
