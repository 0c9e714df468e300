"""The paper's figures of the spectra."""

from collections.abc import Iterator, Sequence

import pandas as pd

from diagnostics.report import charts
from diagnostics.report.charts import CHECKPOINT, LAST_BIN, ROLE, Axis, Panels, alpha_bins
from diagnostics.report.page import Figure, Selector, chosen
from diagnostics.report.sections.layers import Layers, checkpoint_labels
from diagnostics.report.study import StudyResults
from diagnostics.weights.power_law import WELL_CONDITIONED

_PAPERS_ROLES = ("v_proj", "up_proj")


def spectra(layers: Layers, study: StudyResults) -> Iterator[Figure]:
    """Those that are exported only."""
    yield alpha_histograms(layers, study)
    yield _xmin_by_layer(layers)
    yield tail_size_by_layer(layers)
    yield from vision_by_layer(layers)


def alpha_histograms(layers: Layers, study: StudyResults) -> Figure:
    view = layers.view
    rows = view.labelled(study.tables["spectra"])
    rows = rows[(rows["part"] == "decoder") & rows["step"].isin(layers.panel_steps)]
    rows = rows.assign(checkpoint=checkpoint_labels(rows)).sort_values("step", kind="stable")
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


def alpha_by_layer(layers: Layers) -> Figure:
    return layers.figure(
        "alpha_by_layer",
        "α by layer: attention against the MLP",
        "A lower α is a heavier tail; between the dashed lines a matrix counts as well "
        "conditioned (the paper's Figs. 2, 6, 14, 17 and 21). The paper finds its pretraining "
        "conditions apart in v_proj and together in up_proj. Trust a difference only if the Hill "
        "estimate shows it too.",
        Axis("value", chosen("metric"), guides=WELL_CONDITIONED),
        Panels("role"),
        [Selector("metric", "Metric", "α"), CHECKPOINT],
        **_two_roles(layers, ["α", "Hill α"]),
    )


def _xmin_by_layer(layers: Layers) -> Figure:
    caption = "The eigenvalue from which the power law is fitted (the paper's Figs. 7, 18 and 22)."
    return _by_role(layers, "xmin_by_layer", "λmin", caption)


def tail_size_by_layer(layers: Layers) -> Figure:
    caption = (
        "The number of eigenvalues in the fitted tail (the paper's Figs. 15, 19 and 21). An α "
        "from fewer than 20 is unreliable."
    )
    return _by_role(layers, "tail_size_by_layer", "Effective feature number", caption)


def vision_by_layer(layers: Layers) -> Iterator[Figure]:
    if "vision" in layers.parts:
        yield layers.figure(
            "vision_by_layer",
            "The vision encoder by layer",
            "One panel for each measure of the fit (the paper's Figs. 12 and 25).",
            Axis("value", "The measure of its panel"),
            Panels("metric", across=3, shared_scale=False),
            [Selector("role", "Role", "q_proj"), CHECKPOINT],
            part=["vision"],
            metric=["Effective feature number", "α", "λmin"],
        )


def any_by_layer(layers: Layers) -> Figure:
    parts = [Selector("part", "Part", "decoder")] if len(layers.parts) > 1 else []
    return layers.figure(
        "any_by_layer",
        "Any measure of any matrix",
        "Change variance and delta effective rank are since the checkpoint before; the other "
        "changes are since step 0.",
        Axis("value", chosen("metric")),
        None,
        [*parts, Selector("metric", "Metric", "Stable rank"), ROLE, CHECKPOINT],
    )


def _by_role(layers: Layers, name: str, metric: str, caption: str) -> Figure:
    title, y, panels = (
        f"{metric} by layer",
        Axis("value", metric),
        Panels("role", shared_scale=False),
    )
    where = _two_roles(layers, [metric])
    return layers.figure(name, title, caption, y, panels, [CHECKPOINT], **where)


def _two_roles(layers: Layers, metrics: Sequence[str]) -> dict[str, Sequence[str]]:
    """The rows of an attention matrix and of an MLP matrix."""
    present = layers.data.loc[layers.data["part"] == "decoder", "role"].unique().tolist()
    roles = [role for role in _PAPERS_ROLES if role in present] or present[:2]
    return {"part": ["decoder"], "role": roles, "metric": metrics}
