"""The course of training: the conditions' windows, the learning rate and the loss."""

import math
from collections.abc import Iterator

import pandas as pd

from diagnostics.report import charts
from diagnostics.report.charts import BANDS, STEP, Axis
from diagnostics.report.page import Figure, Selector, chosen
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View, over_seeds
from diagnostics.report.wording import listed

_MOST_POINTS = 120
_CURVES = {
    "loss": "Training loss (nats a token)",
    "grad_norm": "Gradient norm",
    "learning_rate": "Learning rate",
}


def windows(view: View, study: StudyResults) -> Figure:
    steps = {run.condition: (run.first_step, run.steps) for run in study.audit.runs}
    rows = []
    for name in (name for name in view.conditions if name in steps):  # none that is imported
        declaration, control = study.declaration(name), view.controls[name]
        begin, last = steps[name]
        first, end = max(begin, declaration.window.start), max(begin, declaration.window.stop)
        rest = "its trunk's data, continued" if begin else "the pool as it is"
        rest = f"the data of {view.labels[control]}" if control else rest
        own = " + ".join(declaration.operations).replace("_", " ")
        if control and declaration.declared:
            settings = f", with another {listed(declaration.declared)}".replace("_", " ")
            rest, own = rest + settings, own + settings
        bars = [(begin, first, rest, 0.12), (first, end, own, 0.4), (end, last, rest, 0.12)]
        rows += [(view.labels[name], *bar) for bar in bars if bar[0] < bar[1]]
    return Figure(
        view.name("conditions"),
        view.title("The data of each condition over training"),
        "A strong bar is a window, with the operations that apply in it. Under a pale bar, a run "
        "sees the very batches of its control. With the learning rate, this is the paper's Fig. 1.",
        charts.spans(STEP, view.colours, end="end", text="data", strength="strength"),
        pd.DataFrame(rows, columns=["condition", "step", "end", "data", "strength"]),
    )


def training(view: View, study: StudyResults) -> Iterator[Figure]:
    """The curves, and then the learning rate alone."""
    log = view.labelled(study.tables["training"])
    width = math.ceil(log["step"].nunique() / _MOST_POINTS)
    bins = (log["step"] - log["step"].min()) // width
    log = log.assign(step=log.groupby(bins)["step"].transform("max"))
    smooth = log.groupby(["condition", "seed", "step"], sort=False)[list(_CURVES)].mean()
    long = smooth.rename(columns=_CURVES).reset_index()
    long = long.melt(["condition", "seed", "step"], var_name="metric").dropna()
    data = over_seeds(long, ["metric", "condition", "step"])
    chart = charts.lines(
        STEP, Axis("value", chosen("metric")), view.colours, band=True, points=False
    )
    means = f" Each point is the mean of {width} steps." if width > 1 else ""
    yield Figure(
        view.name("training"),
        view.title("Training curves"),
        f"{BANDS} Each loss is on that condition's own data, so a lower one may only mean easier "
        f"or repeated text: judge by the held-out scores.{means}",
        chart,
        data,
        [Selector("metric", "Metric", _CURVES["loss"])],
    )
    rate = Axis("value", _CURVES["learning_rate"])
    yield Figure(
        view.name("learning_rate"),
        view.title("Learning rate"),
        f"Conditions with the same schedule lie on top of each other.{means}",
        charts.lines(STEP, rate, view.colours, points=False),
        data,
        where={"metric": [rate.title]},
    )
