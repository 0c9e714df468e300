"""The paper's figures of how the weights changed."""

from collections.abc import Iterator

from diagnostics.report.charts import CHECKPOINT, ROLE, Axis, Panels
from diagnostics.report.page import Figure
from diagnostics.report.sections.layers import Layers


def changes(layers: Layers) -> Iterator[Figure]:
    yield _change_variance_by_layer(layers)
    yield delta_effective_rank_by_layer(layers)
    yield _change_from_start_by_layer(layers)


def _change_variance_by_layer(layers: Layers) -> Figure:
    caption = (
        "The variance of the change in the weights since the checkpoint before. The paper finds a "
        "U over the layers, raised by the learning rate and not by the data (its Figs. 3, 20 and "
        "23)."
    )
    return _by_checkpoint(layers, "change_variance_by_layer", "Change variance", caption)


def delta_effective_rank_by_layer(layers: Layers) -> Figure:
    caption = (
        "Effective rank less that at the checkpoint before: below 0, the matrix has concentrated "
        "on fewer directions (the paper's Figs. 4, 8 and 26)."
    )
    return _by_checkpoint(layers, "delta_effective_rank_by_layer", "Delta effective rank", caption)


def _change_from_start_by_layer(layers: Layers) -> Figure:
    return layers.figure(
        "change_from_start_by_layer",
        "Relative change and correlation against step 0",
        "Step 0 is the ancestor that the runs of a seed share (the paper's Figs. 9 to 11 and 24). "
        "A relative change of 1 is as large as the initial weights themselves.",
        Axis("value", "Against step 0 (no unit)"),
        Panels("metric", shared_scale=False),
        [ROLE, CHECKPOINT],
        part=["decoder"],
        metric=["Relative change", "Correlation"],
    )


def _by_checkpoint(layers: Layers, name: str, metric: str, caption: str) -> Figure:
    return layers.figure(
        name,
        f"{metric} by layer and checkpoint",
        f"{caption} Each panel has its own scale.",
        Axis("value", metric),
        Panels("checkpoint", across=3, shared_scale=False),
        [ROLE],
        part=["decoder"],
        metric=[metric],
        step=layers.panel_steps,
    )
