"""The weights, layer by layer: what the figures of spectra and of changes are drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from diagnostics.report import charts
from diagnostics.report.charts import BANDS, Axis, Panels
from diagnostics.report.page import Figure, Selector
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View, over_seeds, thinned

_OF_SPECTRA = {
    "alpha": "α",
    "hill_alpha": "Hill α",
    "xmin": "λmin",
    "tail_size": "Effective feature number",
    "ks_distance": "KS distance of the fit",
    "stable_rank": "Stable rank",
    "effective_rank": "Effective rank",
}
_SINCE_PREVIOUS = {
    "change_variance": "Change variance",
    "delta_effective_rank": "Delta effective rank",
}
_SINCE_START = {
    "relative_change": "Relative change",
    "correlation": "Correlation",
    "update_effective_rank": "Effective rank of the update",
}
_MATRIX = ["condition", "part", "role", "step", "layer"]
_MOST_CHECKPOINTS = 6
_LAYER = Axis("layer", "Layer", whole=True)


@dataclass(frozen=True, eq=False)
class Layers:
    """One long table of every measure of every matrix, and figures that each show a part of it."""

    view: View
    data: pd.DataFrame
    #: The steps that get a panel each.
    panel_steps: Sequence[int]

    @classmethod
    def of(cls, view: View, study: StudyResults) -> "Layers":
        spectra, changes = (view.labelled(study.tables[name]) for name in ("spectra", "changes"))
        parts = [
            _long(spectra, _OF_SPECTRA),
            _long(changes[changes["reference"] == "previous"], _SINCE_PREVIOUS),
            _long(changes[changes["reference"] == "initial"], _SINCE_START),
        ]
        data = pd.concat(parts, ignore_index=True).sort_values("step", kind="stable")
        steps = sorted(spectra["step"].unique().tolist())
        data = data.assign(checkpoint=checkpoint_labels(data))
        return cls(view, data, thinned(steps, _MOST_CHECKPOINTS))

    @property
    def parts(self) -> set[str]:
        return set(self.data["part"].unique())

    def figure(
        self,
        name: str,
        title: str,
        caption: str,
        y: Axis,
        panels: Panels | None,
        selectors: Sequence[Selector],
        **where: Sequence[str | int],
    ) -> Figure:
        """Lines over the layers, from the rows with these values in the columns of `where`."""
        view = self.view
        chart = charts.lines(_LAYER, y, view.colours, band=True, panels=panels)
        caption = f"{caption} {BANDS}"
        return Figure(
            view.name(name), view.title(title), caption, chart, self.data, selectors, where
        )


def _long(table: pd.DataFrame, measures: dict[str, str]) -> pd.DataFrame:
    table = table.dropna(subset="layer").astype({"layer": int})
    # The experts of a layer count as one matrix.
    wide = table.groupby([*_MATRIX, "seed"], sort=False)[list(measures)].mean()
    long = wide.rename(columns=measures).reset_index().melt([*_MATRIX, "seed"], var_name="metric")
    return over_seeds(long.dropna(), ["metric", *_MATRIX])


def checkpoint_labels(table: pd.DataFrame) -> "pd.Series[str]":
    return table["step"].map({step: f"Step {step:,}" for step in table["step"].unique()})
