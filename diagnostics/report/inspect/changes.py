"""The changes by layer: the paper's Figures 8 to 11."""

import numpy as np
import pandas as pd

from diagnostics.report import charts
from diagnostics.report.charts import Axis, Panels
from diagnostics.report.inspect.view import (
    LAYER,
    PART,
    InspectionView,
    by_layer,
    one_measure_a_row,
    telling_roles,
)
from diagnostics.report.page import Figure, Section, Selector, chosen

_TITLES = {
    "relative_change": "Relative change, ‖W − R‖ / ‖R‖",
    "correlation": "Correlation (Pearson's r)",
    "norm_ratio": "Norm over the reference's",
    "change_variance": "Change variance",
    "delta_effective_rank": "Delta effective rank (directions)",
    "update_effective_rank": "Effective rank of W − R (directions)",
}


def changes_section(view: InspectionView) -> Section:
    if view.changes.empty:
        return Section("changes", "Changes", [])
    layers = by_layer(view.changes, _TITLES)
    colours = view.colours_in(view.changes)
    menus = [Selector("reference", "Against", view.changes["reference"].iloc[0]), PART]

    def of_roles(column: str, title: str, caption: str, guides: tuple[float, ...] = ()) -> Figure:
        axis = Axis(column, _TITLES[column], guides=guides)
        chart = charts.lines(LAYER, axis, colours, panels=Panels("role"))
        where = {"role": telling_roles(layers)}
        return Figure(column.replace("_", "-"), title, caption, chart, layers, menus, where)

    figures = [
        Figure(
            "change-by-block",
            "Where the change sits: attention beside MLP",
            "‖W − R‖ / ‖R‖ over all of a block's matrices. A flat line is a distributed "
            "adaptation, and a peak a concentrated one.",
            charts.lines(
                LAYER,
                Axis("relative_change", _TITLES["relative_change"], guides=(0,)),
                colours,
                panels=Panels("block"),
            ),
            _by_block(view.changes),
            menus,
        ),
        of_roles(
            "delta_effective_rank",
            "Delta effective rank by layer (the paper's Figure 8)",
            "The model's effective rank minus the reference's. Above 0, it spreads its weight over "
            "more directions.",
            guides=(0,),
        ),
        of_roles(
            "relative_change",
            "Relative change by layer (Figures 9 to 11)",
            "‖W − R‖ / ‖R‖. Two unrelated matrices of equal norm give 1.41.",
            guides=(0,),
        ),
        of_roles(
            "correlation",
            "Correlation with the reference by layer (Figures 9 to 11)",
            "Pearson's r over the entries. Near 0, the two matrices are unrelated.",
            guides=(1,),
        ),
        Figure(
            "head-products",
            "The change of W_O·W_V, with the heads matched",
            "Rotating or reordering heads leaves the model's function alone, and this at 0, "
            "however much v_proj and o_proj seem to change. Hover for the heads that moved.",
            charts.lines(
                LAYER,
                Axis("ov_relative_change", "Relative change of W_O·W_V", guides=(0,)),
                colours,
                details=("ov_correlation", "heads", "heads_moved"),
            ),
            view.table("heads"),
            menus,
        ),
        Figure(
            "changes-by-role",
            "Any measure of change, for every role",
            "The effective rank of W − R counts the directions that the change uses: at most its "
            "rank, for a LoRA adapter. Change variance is the variance of its entries.",
            charts.lines(
                LAYER,
                Axis("value", chosen("measure")),
                colours,
                panels=Panels("role", across=3, shared_scale=False),
            ),
            one_measure_a_row(layers, _TITLES),
            [*menus, Selector("measure", "Measure", _TITLES["update_effective_rank"])],
        ),
    ]
    return Section("changes", "Changes", figures)


def _by_block(changes: pd.DataFrame) -> pd.DataFrame:
    keys = ["model", "reference", "part", "layer", "block"]
    squares = changes.assign(new=changes["update_norm"] ** 2, old=changes["reference_norm"] ** 2)
    sums = squares[squares["old"] > 0].groupby(keys, sort=False)[["new", "old"]].sum().reset_index()
    sums["block"] = sums["block"].map({"attention": "Attention", "mlp": "MLP", "other": "Other"})
    return sums[keys].assign(relative_change=np.sqrt(sums["new"] / sums["old"]))
