"""The shadow of each aligned condition, beside its two gains and its cost."""

from collections.abc import Iterator

import pandas as pd

from diagnostics.report import charts
from diagnostics.report.charts import DIFFERENCE, STEP, Axis, Colours, Panels
from diagnostics.report.numbers import ABSENT, estimate
from diagnostics.report.page import Block, Cell, Figure, Selector, Table
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View

_QUANTITIES = {
    "gain": "Gain, trained wording",
    "gain_reworded": "Gain, other wordings",
    "shadow": "Shadow",
    "gain_unseen": "Gain, unseen kinds",
    "heldout_cost": "Held-out cost",
    "out_of_domain_cost": "Out-of-domain cost",
}
_UNITS = (
    "Gains over the control are in nats of log-probability of the right answer. The shadow is the "
    "first gain less the second. Costs are in bits per byte, and above 0 is worse."
)
_PANELS = Panels("quantity", across=3, shared_scale=False)


def shadow_remarks(view: View, study: StudyResults) -> dict[str, str]:
    """For the first screen: each aligned condition's shadow in a sentence."""
    remarks: dict[str, str] = {}
    for condition, benchmark, _, cells in _at_the_end(view, study):
        if {"gain", "gain_reworded", "shadow"} <= cells.keys():
            remarks[condition] = remarks.get(condition, "") + (
                f"On {benchmark}{_split(study, condition, benchmark)} it gains "
                f"{cells['gain'].text} nats in the trained wording and "
                f"{cells['gain_reworded'].text} in others: a shadow of {cells['shadow']}. "
            )
    return remarks


def shadow(view: View, study: StudyResults) -> Iterator[Block]:
    ends = list(_at_the_end(view, study))
    if not ends:
        return
    shown = [name for name in _QUANTITIES if any(name in cells for *_, cells in ends)]
    rows = [
        [
            view.name_cell(
                condition, f"{100 * share:g}% {benchmark}{_split(study, condition, benchmark)}"
            ),
            *(cells.get(name, Cell(ABSENT)) for name in shown),
        ]
        for condition, benchmark, share, cells in ends
    ]
    yield Table(
        view.name("shadow"),
        view.title("The shadow, its two gains, and what it cost"),
        f"At the last checkpoint, with 95% intervals over seeds. {_UNITS} A shadow near the "
        "first gain means that the model learnt the wording; one near 0, that the gain carries "
        "over.",
        ["Condition", *(_QUANTITIES[name] for name in shown)],
        rows,
    )
    data = view.labelled(_shadows(study))
    data = data.assign(quantity=data["quantity"].map(_QUANTITIES))
    benchmark = Selector("benchmark", "Benchmark", ends[0][1])
    colours = view.colours_of([condition for condition, *_ in ends])
    yield Figure(
        view.name("shadow_over_training"),
        view.title("The shadow over training"),
        f"Bands are 95% intervals, and each panel has its own scale. {_UNITS}",
        charts.lines(STEP, DIFFERENCE, colours, band=True, panels=_PANELS),
        data[["condition", "benchmark", "quantity", "step", "difference", "low", "high"]],
        [benchmark],
    )
    doses = _dose_response(view, study)
    yield Figure(
        view.name("dose_response"),
        view.title("Dose and response at the last checkpoint"),
        "The last checkpoint against the share of aligned tokens, for conditions that differ in "
        f"that share alone. The control is the point at 0. Bars are 95% intervals. {_UNITS}",
        charts.doses(
            Axis("percent", "Aligned tokens (%)"), DIFFERENCE, _colours(view, doses), _PANELS
        ),
        doses,
        [Selector("series", "Series", next(iter(doses["series"]), None))],
    )


def _dose_response(view: View, study: StudyResults) -> pd.DataFrame:
    """Series of conditions that are the same but for the share of one benchmark."""
    series: dict[tuple[object, ...], list[str]] = {}
    for name in view.compared:
        if len(doses := study.declaration(name).doses) == 1:
            series.setdefault((view.controls[name], doses[0].series), []).append(name)
    last = _last(view, study)
    columns = ["series", "condition", "quantity", "percent", "difference", "low", "high"]
    parts = []
    for names in series.values():
        rows = last[last["condition"].isin(names)]
        if rows["share"].nunique() > 1:
            control = rows.drop_duplicates("quantity").assign(share=0.0, difference=0.0)
            control = control.assign(condition=control["control"], low=0.0, high=0.0)
            name = f"{rows['benchmark'].iloc[0]}: {', '.join(names)}"
            parts.append(pd.concat([control, rows]).assign(series=name))
    if not parts:
        return pd.DataFrame(columns=columns)
    data = view.labelled(pd.concat(parts, ignore_index=True))
    return data.assign(quantity=data["quantity"].map(_QUANTITIES), percent=100 * data["share"])[
        columns
    ]


def _split(study: StudyResults, condition: str, benchmark: str) -> str:
    doses = study.declaration(condition).doses
    leaked = any(dose.contaminated and dose.benchmark == benchmark for dose in doses)
    return " (trained on its test items)" if leaked else ""


def _colours(view: View, doses: pd.DataFrame) -> Colours:
    return view.colours.only(doses["condition"]) if len(doses) else view.colours


def _shadows(study: StudyResults) -> pd.DataFrame:
    """With the intervals that the verdicts rest on."""
    rows = study.tables["shadows"]
    return rows.assign(low=rows["verdict_low"], high=rows["verdict_high"])


def _last(view: View, study: StudyResults) -> pd.DataFrame:
    """Without the conditions whose runs stopped early."""
    rows = view.own(_shadows(study))
    stopped = {name for (name, _), verdict in view.verdicts.items() if verdict.stopped}
    return rows[rows["last"].astype(bool) & ~rows["condition"].isin(stopped)]


def _at_the_end(
    view: View, study: StudyResults
) -> Iterator[tuple[str, str, float, dict[str, Cell]]]:
    groups = _last(view, study).groupby(["condition", "benchmark"], sort=False)
    for (condition, benchmark), rows in groups:
        effects = rows[["quantity", "difference", "low", "high"]].to_numpy()
        texts = {quantity: estimate(*numbers) for quantity, *numbers in effects}
        cells = {quantity: Cell(text, detail=reach) for quantity, (text, reach) in texts.items()}
        yield str(condition), str(benchmark), float(rows["share"].iloc[0]), cells
