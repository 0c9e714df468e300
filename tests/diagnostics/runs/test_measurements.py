import numpy as np

from diagnostics.runs.measurements import measurements_of


def test_the_share_counts_both_bounds_and_only_fitted_matrices_of_one_part(tables):
    spectra = tables["spectra"].head(7).assign(alpha=[1.99, 2, 6, 6.01, np.nan, 3, 9])
    spectra["part"] = ["decoder"] * 6 + ["vision"]
    values = measurements_of(tables | {"spectra": spectra}).set_index("metric")["value"]
    assert values["well_conditioned_pct"] == 60
    assert values["vision/well_conditioned_pct"] == 0
    assert (values["median_alpha"], values["attention_median_alpha"]) == (3, 4)


def test_each_matrix_moves_the_mean_hill_alpha(tables):
    spectra = tables["spectra"].head(4).assign(hill_alpha=[1.5, 1.6, np.nan, 2.9])
    values = measurements_of(tables | {"spectra": spectra}).set_index("metric")["value"]
    assert (values["mean_hill_alpha"], values["median_hill_alpha"]) == (2, 1.6)


def test_a_checkpoint_with_no_fit_has_no_share(tables):
    spectra = tables["spectra"].head(7).assign(alpha=np.nan)
    assert "well_conditioned_pct" not in set(
        measurements_of(tables | {"spectra": spectra})["metric"]
    )
