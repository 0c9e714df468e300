"""α in bins, for `charts.histograms`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from diagnostics.comparison.measurements import is_well_conditioned

#: The last bin starts here, and holds every larger α as well.
LAST_BIN = 10.0
_BIN = 0.25


def alpha_bins(spectra: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """For each group: `alpha`, `end`, `percent`, and as `note` its share in [2, 6]."""
    fitted = spectra.dropna(subset="alpha")
    rows = fitted[list(by)].assign(
        alpha=np.floor(fitted["alpha"].clip(upper=LAST_BIN) / _BIN) * _BIN,
        inside=is_well_conditioned(fitted["alpha"]),
    )
    groups = rows.groupby(list(by), sort=False)["inside"]
    rows = rows.assign(percent=100 / groups.transform("size"), share=groups.transform("mean"))
    bins = rows.groupby([*by, "share", "alpha"], sort=False)["percent"].sum().reset_index()
    notes = [f"{share:.1f}%" for share in bins.pop("share")]
    return bins.assign(end=bins["alpha"] + _BIN, note=notes)
