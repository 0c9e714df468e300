import numpy as np
import pandas as pd
import pytest

from diagnostics.comparison.csv_files import read_tables
from diagnostics.comparison.design import Declaration, Dose
from diagnostics.comparison.measurements import measurements_of


@pytest.fixture(scope="module")
def tables(synthetic, tmp_path_factory):
    window = (0, synthetic.STEPS)
    design = [
        Declaration("coverage", None, ("balance",), window),
        Declaration("some", "coverage", ("align",), window, doses=(Dose("facts", 0.1),)),
        Declaration("more", "some", ("align",), window, doses=(Dose("facts", 0.3),)),
    ]
    study = synthetic.SyntheticStudy(tmp_path_factory.mktemp("study"), design, seeds=3, layers=1)
    study.compare()
    return read_tables(study.layout.tables)


def test_the_share_counts_both_bounds_and_only_fitted_matrices_of_one_part(tables):
    spectra = tables["spectra"].head(7).assign(alpha=[1.99, 2, 6, 6.01, np.nan, 3, 9])
    spectra["part"] = ["decoder"] * 6 + ["vision"]
    values = measurements_of(tables | {"spectra": spectra}).set_index("metric")["value"]
    assert values["well_conditioned_pct"] == 60
    assert values["vision/well_conditioned_pct"] == 0
    assert (values["median_alpha"], values["attention_median_alpha"]) == (3, 4)


def test_a_checkpoint_with_no_fit_has_no_share(tables):
    spectra = tables["spectra"].head(7).assign(alpha=np.nan)
    assert "well_conditioned_pct" not in set(
        measurements_of(tables | {"spectra": spectra})["metric"]
    )


@pytest.mark.parametrize(("condition", "control"), [("some", "coverage"), ("more", "some")])
def test_the_shadow_is_one_gain_less_the_other_over_the_own_control(tables, condition, control):
    last = tables["scores"].query("step == 72 and benchmark == 'facts'")
    score = last.set_index(["metric", "condition", "seed"])["value"].sort_index()
    gain, reworded = (
        score[metric][condition] - score[metric][control]
        for metric in ("logprob", "logprob_reworded")
    )
    rows = tables["shadows"]
    found = rows[(rows["condition"] == condition) & rows["last"]].set_index("quantity")
    expected = pd.Series({"gain": gain.mean(), "gain_reworded": reworded.mean()})
    expected["shadow"] = (gain - reworded).mean()
    assert found["difference"][expected.index].to_numpy() == pytest.approx(expected.to_numpy())
    half_width = 4.302652729749 * (gain - reworded).sem()
    assert found["high"]["shadow"] == pytest.approx(expected["shadow"] + half_width)
    assert found["low"]["heldout_cost"] > 0
