import pandas as pd

from diagnostics.report.charts import Colours, alpha_bins


def test_no_two_conditions_look_alike():
    colours = Colours.assign("c", map(str, range(80)))
    assert len(set(colours.colours[:12])) == 12
    assert len(set(zip(colours.colours, colours.shapes, strict=True))) == 80


def test_a_histogram_holds_every_fitted_matrix():
    spectra = pd.DataFrame({"model": "m", "alpha": [1.9, 2, 2.1, 55, None]})
    bins = alpha_bins(spectra, ["model"])
    assert bins[["alpha", "percent"]].to_numpy().tolist() == [[1.75, 25], [2, 50], [10, 25]]
    assert set(bins["note"]) == {"50.0%"}
