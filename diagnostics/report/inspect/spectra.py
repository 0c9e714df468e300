"""The spectra by layer: the paper's Figures 5 to 7 and 12."""

from diagnostics.report import charts
from diagnostics.report.charts import Axis, Panels, alpha_bins
from diagnostics.report.inspect.view import (
    LAYER,
    PART,
    InspectionView,
    by_layer,
    one_measure_a_row,
    telling_roles,
)
from diagnostics.report.page import Block, Figure, Section, Selector, Text, chosen
from diagnostics.weights.power_law import WELL_CONDITIONED

_TITLES = {
    "alpha": "α",
    "hill_alpha": "Hill α",
    "tail_size": "Effective feature number",
    "xmin": "λmin",
    "lambda_max": "λmax",
    "ks_distance": "KS distance of the fit",
    "stable_rank": "Stable rank",
    "effective_rank": "Effective rank",
}


def alpha_histograms(view: InspectionView) -> Figure:
    bins = alpha_bins(view.spectra, by=["part", "model"])
    return Figure(
        "alpha-histograms",
        "The distribution of α (the paper's Figure 5)",
        "Between the dashed lines a matrix counts as well conditioned. The last bar also holds "
        "every larger α.",
        charts.histograms(Axis("alpha", "Tail exponent α", guides=WELL_CONDITIONED), view.colours),
        bins.assign(note=[f"{share} in [2, 6]" for share in bins["note"]]),
        [PART],
    )


def spectra_section(view: InspectionView) -> Section:
    layers = by_layer(view.spectra, [*_TITLES, "alpha_low", "alpha_high", "random_alpha"])
    fitted = layers.dropna(subset="alpha").rename(
        columns={"alpha_low": "low", "alpha_high": "high"}
    )
    fitted = fitted.drop(columns=["lambda_max", "stable_rank", "effective_rank"])
    pair = {"role": telling_roles(fitted)}
    colours, alpha = (
        view.colours,
        Axis("alpha", "Tail exponent α", log=True, guides=WELL_CONDITIONED),
    )
    safeguards = ("tail_size", "hill_alpha", "random_alpha")
    has_experts = view.spectra["expert"].notna().any()
    blocks: list[Block] = [
        Text("Figures by layer show the median over a layer's experts." if has_experts else ""),
        Figure(
            "alpha-by-layer",
            "α by layer, attention beside MLP (Figure 6)",
            "The band spans all fits that are almost as good as the best: where it is wide, a "
            "jump in α means little. Hover for the tail size, Hill's α and the untrained α.",
            charts.lines(
                LAYER, alpha, colours, band=True, panels=Panels("role"), details=safeguards
            ),
            fitted,
            [PART],
            pair,
        ),
        Figure(
            "xmin-by-layer",
            "λmin by layer (Figure 7)",
            "The eigenvalue at which the fitted tail starts; xmin in the tables.",
            charts.lines(
                LAYER,
                Axis("xmin", "λmin (eigenvalue of WᵀW)", log=True),
                colours,
                panels=Panels("role", shared_scale=False),
                details=("alpha", "tail_size"),
            ),
            fitted,
            [PART],
            pair,
        ),
        Figure(
            "spectra-by-role",
            "Any measure, for every role",
            "Hill's α puts the start of the tail at the median eigenvalue, so it does not jump as "
            "α does. The effective feature number is the number of eigenvalues in the fitted tail.",
            charts.lines(
                LAYER,
                Axis("value", chosen("measure")),
                colours,
                panels=Panels("role", across=3, shared_scale=False),
            ),
            one_measure_a_row(layers, _TITLES),
            [PART, Selector("measure", "Measure", _TITLES["hill_alpha"])],
        ),
    ]
    return Section("spectra", "Spectra", blocks)


def vision_section(view: InspectionView) -> Section:
    titles = {name: _TITLES[name] for name in ("tail_size", "alpha", "xmin")}
    vision = view.spectra[view.spectra["part"] == "vision"]
    rows = one_measure_a_row(by_layer(vision, titles), titles)
    figure = Figure(
        "vision-encoder",
        "The vision encoder by layer (Figure 12)",
        "The number of eigenvalues in the fitted tail, its exponent, and where it starts. The "
        "paper shows the query weights. The menus of the figures above offer this part too.",
        charts.lines(
            LAYER,
            Axis("value", "", log=True),
            view.colours_in(rows),
            panels=Panels("measure", across=3, shared_scale=False),
        ),
        rows,
        [Selector("role", "Role", "q_proj")],
    )
    return Section("vision", "Vision encoder", [figure])
