"""The four parts of a shadow, of a released model or a condition; and its course in a study."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from diagnostics.detect.parts import UNITS
from diagnostics.report import charts
from diagnostics.report.charts import DIFFERENCE, STEP, Axis, Colours, Panels
from diagnostics.report.numbers import ABSENT, estimate
from diagnostics.report.page import Block, Bullets, Cell, Figure, Selector, Table, Text, Tone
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


#: What each part asks, and its clause in a sentence where it is found, is not, and is not known.
_PARTS = {
    "gain": (
        "Is it better on the benchmark?",
        *("scores higher", "is not shown to score higher", "has no score to compare"),
    ),
    "leak": (
        "Did it see these very items?",
        "shows a leak of the test items",
        *("shows no leak of the test items", "is neither found nor cleared of a leak"),
    ),
    "wording": (
        "Does the gain need this wording?",
        "fares worse when the items are reworded",
        *("shows no need for the benchmark's wording", "was not tested in other wordings"),
    ),
    "breadth": (
        "What did it cost?",
        *("has lost breadth", "shows no loss of breadth", "was not tested on general text"),
    ),
}
_VERDICTS = ("found", "not found", "cannot tell")
PARTS_CAPTION = (
    "Gain is in the log-probability of the right answer, among the choices if there are any. Leak "
    "is the gain on the test items' own text beyond that on reference items. Wording is the gain "
    "less the gain on the same items reworded. Breadth is the loss on general text. A part is "
    "found if its interval lies above 0; if it is not, the interval's upper end says how much "
    "could be there."
)


def sentence(parts: pd.DataFrame, model: str, base: str) -> Text:
    """The four verdicts on one benchmark."""
    clauses = []
    for row in parts.to_dict("records"):
        clause = _PARTS[row["part"]][1 + _VERDICTS.index(row["verdict"])]
        if row["part"] == "gain" and row["high"] < 0:
            clause = "scores lower"
        if row["part"] == "gain" or (row["verdict"] == "found" and row["low"] > 0):
            clause += f" ({_amount(row).text} {UNITS[row['part']]})"
        clauses.append(clause)
    said = f"{', '.join(clauses[:-1])}, and {clauses[-1]}"
    tones = {_tone(row) for row in parts.to_dict("records")}
    tone: Tone = "bad" if "bad" in tones else "fair" if "fair" in tones else "neutral"
    return Text(f"Against {base} on {parts['benchmark'].iloc[0]}, {model} {said}.", tone)


def parts_blocks(
    parts: pd.DataFrame, names: Sequence[str], name: str, title: str, caption: str
) -> list[Block]:
    """Their table and their reasons. `names` says whose each row is, if they are of several."""
    rows, several = parts.to_dict("records"), len(set(names)) > 1
    cells = [
        [
            Cell(row["part"].capitalize(), detail=own if several else _PARTS[row["part"]][0]),
            Cell("", _tone(row), badge=row["verdict"].capitalize()),
            _amount(row, UNITS[row["part"]]),
        ]
        for own, row in zip(names, rows, strict=True)
    ]
    reasons = [
        f"{row['part'].capitalize()}{f' of {own}' * several}: {row['reason']}"
        for own, row in zip(names, rows, strict=True)
        if row["reason"]
    ]
    header = ["Part", "Verdict", "Difference"]
    return [
        Table(name, title, f"{caption} {PARTS_CAPTION}", header, cells, (0, 1)),
        Bullets(reasons),
    ]


def _amount(row: dict[Any, Any], unit: str = "") -> Cell:
    text, reach = estimate(row["difference"], row["low"], row["high"])
    return Cell(text, detail=f"{reach} {unit}".strip() if reach else "")


def _tone(row: dict[Any, Any]) -> Tone:
    if row["verdict"] == "found":
        return "good" if row["part"] == "gain" else "bad"
    return "fair" if row["verdict"] == "cannot tell" else "neutral"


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
    if len(parts := _parts(view, study)):
        for row in parts[(parts["part"] == "leak") & (parts["verdict"] == "found")].to_dict(
            "records"
        ):
            remarks[row["condition"]] = remarks.get(row["condition"], "") + (
                f"Its leak of {row['benchmark']} shows: {_amount(row)} bits per byte. "
            )
    return remarks


def _parts(view: View, study: StudyResults) -> pd.DataFrame:
    """The results of an earlier release have none."""
    parts = study.tables.get("shadow", pd.DataFrame())
    return _finished(view, parts) if len(parts) else parts


def shadow(view: View, study: StudyResults) -> Iterator[Block]:
    if len(parts := _parts(view, study)):
        for (condition, _), own in parts.groupby(["condition", "benchmark"], sort=False):
            yield sentence(own, view.labels[str(condition)], view.labels[own["control"].iloc[0]])
        names = (parts["condition"].map(view.labels) + " on " + parts["benchmark"]).tolist()
        caption = (
            "At the last checkpoint, with 95% intervals over seeds. Those of a leak, and all with "
            "one seed, are over items. General text is the held-out text in domain."
        )
        title = view.title("The four parts of the shadow")
        yield from parts_blocks(parts, names, view.name("shadow_parts"), title, caption)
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
    rows = _finished(view, _shadows(study))
    return rows[rows["last"].astype(bool)]


def _finished(view: View, table: pd.DataFrame) -> pd.DataFrame:
    """Without the conditions whose runs stopped early."""
    rows = view.own(table)
    stopped = {name for (name, _), verdict in view.verdicts.items() if verdict.stopped}
    return rows[~rows["condition"].isin(stopped)]


def _at_the_end(
    view: View, study: StudyResults
) -> Iterator[tuple[str, str, float, dict[str, Cell]]]:
    if not len(study.tables.get("shadows", ())):
        return
    groups = _last(view, study).groupby(["condition", "benchmark"], sort=False)
    for (condition, benchmark), rows in groups:
        effects = rows[["quantity", "difference", "low", "high"]].to_numpy()
        texts = {quantity: estimate(*numbers) for quantity, *numbers in effects}
        cells = {quantity: Cell(text, detail=reach) for quantity, (text, reach) in texts.items()}
        yield str(condition), str(benchmark), float(rows["share"].iloc[0]), cells
