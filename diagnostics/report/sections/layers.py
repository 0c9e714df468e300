"""The weights, layer by layer: the paper's figures of spectra and of changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from diagnostics.comparison.measurements import WELL_CONDITIONED
from diagnostics.report import charts
from diagnostics.report.charts import Axis, Panels
from diagnostics.report.histogram import LAST_BIN, alpha_bins
from diagnostics.report.numbers import count, number
from diagnostics.report.page import Block, Figure, Row, Selector, Table, chosen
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
_PAPERS_ROLES = ("v_proj", "up_proj")
_LAYER = Axis("layer", "Layer", whole=True)
_STEP, _ROLE = Selector("step", "Checkpoint"), Selector("role", "Role", "v_proj")
_BANDS = "Lines are means over seeds, and bands their range."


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
        data = data.assign(checkpoint=_checkpoints(data))
        return cls(view, data, thinned(steps, _MOST_CHECKPOINTS))

    def by_role(self, name: str, metrics: Sequence[str], title: str, caption: str) -> Figure:
        """An attention matrix beside an MLP matrix, at a chosen checkpoint."""
        present = self.data.loc[self.data["part"] == "decoder", "role"].unique().tolist()
        roles = [role for role in _PAPERS_ROLES if role in present] or present[:2]
        y = Axis("value", chosen("metric") if metrics[1:] else metrics[0])
        y = Axis("value", y.title, guides=WELL_CONDITIONED) if metrics[0] == "α" else y
        panels = Panels("role", shared_scale=metrics[0] == "α")
        selectors = [Selector("metric", "Metric", metrics[0])] * (len(metrics) > 1) + [_STEP]
        where = {"part": ["decoder"], "role": roles, "metric": metrics}
        return self.figure(name, title, caption, y, panels, selectors, **where)

    def by_checkpoint(self, name: str, metric: str, caption: str) -> Figure:
        panels = Panels("checkpoint", across=3, shared_scale=False)
        title, y = f"{metric} by layer and checkpoint", Axis("value", metric)
        return self.figure(
            *(name, title, caption, y, panels, [_ROLE]),
            part=["decoder"],
            metric=[metric],
            step=self.panel_steps,
        )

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
        view = self.view
        chart = charts.lines(_LAYER, y, view.colours, band=True, panels=panels)
        caption = f"{caption} {_BANDS}"
        return Figure(
            view.name(name), view.title(title), caption, chart, self.data, selectors, where
        )


def spectra_figures(layers: Layers, study: StudyResults) -> Iterator[Block]:
    yield _histograms(layers, study)
    yield layers.by_role(
        *("alpha_by_layer", ["α", "Hill α"], "α by layer: attention against the MLP"),
        "A lower α is a heavier tail; between the dashed lines a matrix counts as well "
        "conditioned (the paper's Figs. 2, 6, 14, 17 and 21). The paper finds its pretraining "
        "conditions apart in v_proj and together in up_proj. Trust a difference only if the Hill "
        "estimate shows it too.",
    )
    yield _fits(layers.view, study)
    yield layers.by_role(
        *("xmin_by_layer", ["λmin"], "λmin by layer"),
        "The eigenvalue from which the power law is fitted (the paper's Figs. 7, 18 and 22).",
    )
    yield layers.by_role(
        *("tail_size_by_layer", ["Effective feature number"], "Effective feature number by layer"),
        "The number of eigenvalues in the fitted tail (the paper's Figs. 15, 19 and 21). An α "
        "from fewer than 20 is unreliable.",
    )
    yield layers.figure(
        *("vision_by_layer", "The vision encoder by layer"),
        "One panel for each measure of the fit (the paper's Figs. 12 and 25).",
        Axis("value", "Value"),
        Panels("metric", across=3, shared_scale=False),
        [Selector("role", "Role", "q_proj"), _STEP],
        part=["vision"],
        metric=["Effective feature number", "α", "λmin"],
    )
    parts = [Selector("part", "Part", "decoder")] * (layers.data["part"].nunique() > 1)
    yield layers.figure(
        *("any_by_layer", "Any measure of any matrix"),
        "Change variance and delta effective rank are since the checkpoint before; the other "
        "changes are since step 0.",
        Axis("value", chosen("metric")),
        None,
        [*parts, Selector("metric", "Metric", "Stable rank"), _ROLE, _STEP],
    )


def change_figures(layers: Layers) -> Iterator[Block]:
    yield layers.by_checkpoint(
        *("change_variance_by_layer", "Change variance"),
        "The variance of the change in the weights since the checkpoint before. Each panel has "
        "its own scale. The paper finds a U over the layers, raised by the learning rate and "
        "not by the data (its Figs. 3, 20 and 23).",
    )
    yield layers.by_checkpoint(
        *("delta_effective_rank_by_layer", "Delta effective rank"),
        "Effective rank less that at the checkpoint before: below 0, the matrix has concentrated "
        "on fewer directions (the paper's Figs. 4, 8 and 26). Each panel has its own scale.",
    )
    yield layers.figure(
        *("change_from_start_by_layer", "Relative change and correlation against step 0"),
        "Step 0 is the ancestor that the runs of a seed share (the paper's Figs. 9 to 11 and 24). "
        "A relative change of 1 is as large as the initial weights themselves.",
        Axis("value", "Against step 0"),
        Panels("metric", shared_scale=False),
        [_ROLE, _STEP],
        part=["decoder"],
        metric=["Relative change", "Correlation"],
    )


def _long(table: pd.DataFrame, measures: dict[str, str]) -> pd.DataFrame:
    table = table.dropna(subset="layer").astype({"layer": int})
    # The experts of a layer count as one matrix.
    wide = table.groupby([*_MATRIX, "seed"], sort=False)[list(measures)].mean()
    long = wide.rename(columns=measures).reset_index().melt([*_MATRIX, "seed"], var_name="metric")
    return over_seeds(long.dropna(), ["metric", *_MATRIX])


def _checkpoints(table: pd.DataFrame) -> "pd.Series[str]":
    return table["step"].map({step: f"Step {step:,}" for step in table["step"].unique()})


def _histograms(layers: Layers, study: StudyResults) -> Figure:
    view = layers.view
    rows = view.labelled(study.tables["spectra"])
    rows = rows[(rows["part"] == "decoder") & rows["step"].isin(layers.panel_steps)]
    rows = rows.assign(checkpoint=_checkpoints(rows)).sort_values("step", kind="stable")
    groups = pd.concat([rows.assign(matrices=name) for name in ("all", rows["block"])])
    bins = alpha_bins(groups, ["matrices", "condition", "checkpoint"]).astype({"note": "str"})
    return Figure(
        view.name("alpha_histograms"),
        view.title("The distribution of α, by condition and checkpoint"),
        "The decoder's matrices of all seeds. Dashed lines are at 2 and 6, and the number is the "
        f"share between them. The bar at {LAST_BIN:g} holds every larger α too. The last column "
        "compares the finished models (the paper's Figs. 5, 13 and 16).",
        charts.histograms(
            Axis("alpha", "α", guides=WELL_CONDITIONED), view.colours, across="checkpoint"
        ),
        bins.assign(note=bins["note"] + " in [2, 6]"),
        [Selector("matrices", "Matrices", "all")],
    )


def _fits(view: View, study: StudyResults) -> Table:
    spectra = view.own(study.tables["spectra"])
    last = spectra[(spectra["step"] == spectra["step"].max()) & (spectra["part"] == "decoder")]
    alphas = ["alpha", "alpha_low", "alpha_high", "random_alpha", "hill_alpha", "random_hill_alpha"]
    rows: list[Row] = [
        [
            view.name_cell(str(condition)),
            *(number(own[column].median()) for column in alphas),
            count(own["tail_size"].median()),
            count(own["alpha"].isna().sum()),
        ]
        for condition, own in last.groupby("condition", sort=False)
    ]
    header = ["Condition", "α", "Lowest good fit", "Highest good fit", "α if random"]
    header += ["Hill α", "Hill α if random", "Tail size", "Not fitted"]
    caption = (
        "Medians over the decoder's matrices and the seeds, at the last checkpoint. A good fit "
        "has a KS distance within 10% of the best; random means Gaussian matrices of the same "
        "shapes. The last column counts matrices."
    )
    return Table(view.name("fits"), view.title("How far to trust α"), caption, header, rows)
