"""The eigenvalues and the fit of the matrices that stand out."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from diagnostics.report.charts import ROWS, legend_of
from diagnostics.report.inspect.view import InspectionView, matrix_name
from diagnostics.report.numbers import number
from diagnostics.report.page import Cell, Figure, Section, Selector, Table
from diagnostics.weights.analysis import FittedMatrix
from diagnostics.weights.power_law import CUTOFF

#: Each picks the matrix with the largest value.
_EXTREMES: dict[str, Callable[[Any], float]] = {
    "Lowest α": lambda spectrum: -spectrum.alpha,
    "Highest α": lambda spectrum: spectrum.alpha,
    "Least certain α": lambda spectrum: spectrum.alpha_high / spectrum.alpha_low,
    "Worst fit": lambda spectrum: spectrum.ks_distance,
}
_BINS, _POINTS = 40, 80
_TAIL, _BULK, _FIT = "In the fitted tail", "Below λmin", "Fitted power law"


def stand_outs_section(view: InspectionView) -> Section:
    picks = list(_picks(view))
    rows: list[list[Cell | str]] = []
    points = []
    for model, why, measured in picks:
        fit, name = measured.spectrum, matrix_name(measured.matrix.key)
        rows.append(
            [
                *(view.model_cell(model), why, name, number(fit.alpha)),
                f"{number(fit.alpha_low)} to {number(fit.alpha_high)}",
                *(number(fit.hill_alpha), number(fit.random_alpha)),
                *(f"{fit.tail_size} of {len(measured.eigenvalues)}", number(fit.ks_distance, 2)),
            ]
        )
        label = {"model": model, "matrix": f"{why}: {name} (α = {number(fit.alpha)})"}
        points += [label | point for point in _points(measured)]
    figure = Figure(
        "eigenvalues",
        "The eigenvalue distribution and its fit",
        "On the right, a true power law is a straight line with slope 1 − α. Points that bend away "
        "from the line, or a tail of only a few points, mean that α describes the matrix poorly.",
        _chart(),
        pd.DataFrame(points),
        [
            Selector("model", "Model"),
            Selector("matrix", "Matrix", _first_of_last_model(points)),
        ],
    )
    header = [
        "Model",
        "Why",
        "Matrix",
        "α",
        "Almost as good",
        "Hill α",
        "Untrained α",
        "Tail",
        "KS",
    ]
    caption = "Almost as good: the α of every fit whose KS distance is within 10% of the best."
    table = Table("stand-outs", "Their numbers", caption, header, rows, (0, 1, 2), len(rows) > 12)
    return Section("stand-outs", "Matrices that stand out", [figure, table])


def _picks(view: InspectionView) -> Iterator[tuple[str, str, FittedMatrix]]:
    for name, analysed in view.inspection.models.items():
        fitted = {key: m for key, m in analysed.measured.items() if m.spectrum.alpha is not None}
        for part in dict.fromkeys(key.part for key in fitted):
            own = [measured for key, measured in fitted.items() if key.part == part]
            reasons: dict[str, FittedMatrix] = {
                why: max(own, key=lambda measured: size(measured.spectrum))
                for why, size in _EXTREMES.items()
            }
            if len(own) == 1:
                reasons = {"The only one": own[0]}
            yield from ((view.names[name], why, measured) for why, measured in reasons.items())
        for (model, reference), difference in view.inspection.differences.items():
            sizes = {
                k: c.relative_change or 0.0 for k, c in difference.changes.items() if k in fitted
            }
            if model == name and any(sizes.values()):
                most = fitted[max(sizes, key=sizes.__getitem__)]
                yield view.names[name], f"Most changed from {view.names[reference]}", most


def _first_of_last_model(points: list[dict[str, Any]]) -> str | None:
    return next((p["matrix"] for p in points if p["model"] == points[-1]["model"]), None)


def _points(measured: FittedMatrix) -> Iterator[dict[str, Any]]:
    fit: Any = measured.spectrum
    values = measured.eigenvalues[measured.eigenvalues > CUTOFF]
    # One edge lies at λmin, so that each bar is wholly inside or outside the tail.
    width = math.log(values[-1] / values[0]) / _BINS
    bins, sizes = np.unique(np.floor(np.log(values / fit.xmin) / width), return_counts=True)
    for at, size in zip(bins.tolist(), sizes.tolist(), strict=True):
        start, end = (fit.xmin * math.exp(edge * width) for edge in (at, at + 1))
        yield {"mark": "bar", "kind": _BULK if at < 0 else _TAIL, "x": start, "end": end, "y": size}

    # Below a little under the tail, the curve is flat and would only squeeze the rest.
    shown = min(len(values), max(3 * fit.tail_size, len(values) // 2))
    for rank in np.unique(np.geomspace(1, shown, _POINTS).round().astype(int)).tolist():
        kind = _TAIL if rank <= fit.tail_size else _BULK
        yield {"mark": "point", "kind": kind, "x": float(values[-rank]), "y": rank}
    # The line stops where it expects half an eigenvalue, or at the largest.
    reach = min(math.log(values[-1] / fit.xmin), math.log(2 * fit.tail_size) / (fit.alpha - 1))
    for step in (0.0, reach):
        expected = fit.tail_size * math.exp((1 - fit.alpha) * step)
        yield {"mark": "line", "kind": _FIT, "x": fit.xmin * math.exp(step), "y": expected}


def _chart() -> Any:
    kinds = alt.Scale(domain=[_BULK, _TAIL, _FIT], range=["#aab0b8", "#0072B2", "#D55E00"])
    logarithmic = alt.Scale(type="log", nice=False, padding=8)
    ticks = {"tickCount": 5, "format": "~g"}
    base = alt.Chart().encode(
        x=alt.X("x:Q", scale=logarithmic, axis=alt.Axis(title="Eigenvalue λ of WᵀW", **ticks)),
        color=alt.Color("kind:N", scale=kinds, legend=legend_of([_BULK, _TAIL, _FIT])),
        tooltip=[alt.Tooltip("x:N", title="λ"), alt.Tooltip("y:N", title="Eigenvalues")],
    )
    bars = base.transform_filter("datum.mark == 'bar'").mark_rect()
    bars = bars.encode(x2="end:Q", y=alt.Y("y:Q", title="Number of eigenvalues"), y2=alt.datum(0))
    above = base.encode(
        y=alt.Y(
            "y:Q",
            scale=logarithmic,
            axis=alt.Axis(title="Number of eigenvalues from λ up", **ticks),
        )
    )
    tail = alt.layer(
        above.transform_filter("datum.mark == 'point'").mark_circle(size=35, opacity=1),
        above.transform_filter("datum.mark == 'line'").mark_line(),
    )
    panels = (panel.properties(width=435, height=220) for panel in (bars, tail))
    return alt.hconcat(*panels, data=ROWS)
