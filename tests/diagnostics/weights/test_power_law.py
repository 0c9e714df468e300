import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnostics.weights import inspect_models
from diagnostics.weights.power_law import fit_power_law, obstacle

THEIR_NAMES = {"D": "ks_distance", "num_pl_spikes": "tail_size"}
COMPARED = [
    *("alpha", "xmin", "ks_distance", "tail_size", "lambda_max"),
    *("alpha_weighted", "log_alpha_norm", "stable_rank"),
]


def assert_same_fits(ours, theirs):
    theirs = theirs.rename(columns=THEIR_NAMES)
    np.testing.assert_allclose(
        ours[COMPARED].to_numpy(float), theirs[COMPARED].to_numpy(float), rtol=1e-9, atol=1e-9
    )


def test_alpha_is_weightwatchers_on_random_and_heavy_tailed_matrices():
    import torch
    import weightwatcher

    generator, layers = np.random.default_rng(0), []
    for rows, columns in [(10, 40), (19, 19), (20, 30), (64, 64), (300, 100), (230, 260)]:
        for freedom in (2.2, 3.5, 1000):
            layer = torch.nn.Linear(columns, rows, bias=False)
            weights = 0.02 * generator.standard_t(freedom, (rows, columns))
            layer.weight.data = torch.tensor(weights, dtype=torch.float32)
            layers.append(layer)
    model = torch.nn.Sequential(*layers)
    assert_same_fits(inspect_models(model).spectra, weightwatcher.WeightWatcher(model).analyze())


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "split"), [("HuggingFaceTB/SmolLM2-135M", True), ("distilbert/distilgpt2", False)]
)
def test_alpha_is_weightwatchers_on_every_matrix_of_a_real_model(name, split, shared):
    theirs = pd.read_csv(shared / "reference" / f"{name.split('/')[1]}.csv").sort_values("tensor")
    ours = inspect_models(name, split=split).spectra.sort_values("tensor")
    assert list(ours["tensor"]) == list(theirs["tensor"])
    assert_same_fits(ours, theirs)


@given(st.integers(20, 500), st.floats(0.3, 8), st.integers(0, 1000))
def test_pruning_loses_neither_the_best_fit_nor_one_almost_as_good(size, shape, seed):
    values = np.sort(np.random.default_rng(seed).pareto(shape, size) + 0.01)
    alphas, distances = np.empty((2, size - 1))
    for start in range(size - 1):
        tail = values[start:] / values[start]
        alphas[start] = 1 + len(tail) / np.log(tail).sum()
        observed = np.arange(len(tail)) / len(tail)
        distances[start] = np.abs(1 - tail ** (1 - alphas[start]) - observed).max()
    almost = alphas[distances <= 1.1 * distances.min()]

    fit = fit_power_law(values)
    assert fit.xmin == values[distances.argmin()]
    expected = (alphas[distances.argmin()], almost.min(), almost.max(), alphas[size // 2])
    assert (fit.alpha, fit.alpha_low, fit.alpha_high, fit.hill_alpha) == pytest.approx(expected)


def test_an_exact_power_law_gives_its_exponent():
    values = (1 - np.arange(4000) / 4000) ** (-1 / 2)  # the quantiles for α = 3
    fit = fit_power_law(values)
    assert (fit.alpha, fit.hill_alpha) == pytest.approx((3, 3), abs=0.01)


def test_equal_eigenvalues_at_the_top_give_no_infinity():
    values = np.append(np.linspace(1, 2, 10), np.full(30, 3.0))
    assert obstacle(values) is None
    fit = fit_power_law(values)
    assert np.isfinite(fit.alpha_high)
    assert fit.hill_alpha is None


def test_a_matrix_that_cannot_be_fitted_gets_a_reason_and_the_rest_go_on(llama, save):
    weights = llama(layers=8)
    good = weights["model.layers.0.self_attn.q_proj.weight"]
    cases = {
        "zero matrix": 0 * good,
        "flat spectrum": np.eye(32, dtype=np.float32),
        "low rank: 1 of 32": np.outer(good[0], good[1]),
        "too small: 3": good[:3],
        "near zero": 1e-6 * good,
        "not finite": np.where(good > 0.2, np.nan, good),
        "not finite: it": np.where(good > 0.2, -np.inf, good),
    }
    for layer, matrix in enumerate(cases.values()):
        weights[f"model.layers.{layer}.self_attn.q_proj.weight"] = matrix
    result = inspect_models(save("odd", weights), against=save("plain", llama(layers=8)))

    rows = result.spectra.query("model.str.endswith('odd')")
    failed = rows[rows["alpha"].isna()]
    assert [r[: len(start)] for r, start in zip(failed["reason"], cases, strict=True)] == [*cases]
    assert rows["reason"].count() == len(cases)
    assert result.changes["reason"].str.contains("not finite").sum() == 2
    summary = result.table("summary").query("model.str.endswith('odd') and block == 'all'").iloc[0]
    assert summary["not_fitted"] == len(cases)
    assert summary["well_conditioned_pct"] == pytest.approx(
        100 * rows["alpha"].dropna().between(2, 6).mean()
    )
