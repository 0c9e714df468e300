"""The four parts of a shadow, of a released model or a condition; and its course in a study."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from diagnostics.detect.parts import UNITS
from diagnostics.effects.verdicts import APART, Verdict
from diagnostics.report import charts
from diagnostics.report.charts import DIFFERENCE, STEP, Axis, Colours, Panels
from diagnostics.report.marks import Key, Mark, joined, row_of, stating
from diagnostics.report.numbers import ABSENT, estimate, rounded
from diagnostics.report.page import Block, Bullets, Cell, Figure, Selector, Table, Text, Tone
from diagnostics.report.statements import BARS, INTERVAL, effect_cell, inline, verdict_cell
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View
from diagnostics.runs.metrics import HELD_OUT, score_name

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
_AXIS = replace(DIFFERENCE, title="Δ (nats, or bits per byte)")
_DRAWN = ["step", "difference", "low", "high", "exact_condition", "exact_control", "exact_metric"]
_SMALL = "not shown to exceed τ"


#: What each part asks, and its clause in a sentence where it is found, is not, and is not known.
_PARTS = {
    "gain": (
        "Is it better on the benchmark?",
        "makes the right answers likelier",
        *("is not shown to make the right answers likelier", "has no score to compare"),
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
#: Where there is a difference, and no verdict.
_OPEN = {
    "gain": "is not clearly better",
    "wording": "may need the benchmark's wording",
    "breadth": "may have lost breadth",
}
_VERDICTS = ("found", "not found", "cannot tell")
PARTS_CAPTION = (
    "Gain is in the log-probability of the right answer, among the choices if there are any. Leak "
    "is the gain on the test items' own text beyond that on reference items. Wording is the gain "
    "less the gain on the same items reworded. Breadth is the loss on general text. A part is "
    "found if its interval lies above 0; if it is not, the interval's upper end says how much "
    "could be there."
)


def sentence(parts: pd.DataFrame, model: str, base: str, needs: str = "") -> Text:
    """The four verdicts on one benchmark. Of what is not found, it says how much could be there.

    `needs` says what it would take to tell a leak.
    """
    clauses = []
    for row in parts.to_dict("records"):
        clause = _PARTS[row["part"]][1 + _VERDICTS.index(row["verdict"])]
        is_measured = row["part"] in _OPEN and pd.notna(row["difference"])
        is_gain = is_measured and row["part"] == "gain"
        if is_open := is_measured and row["verdict"] == "cannot tell":
            clause = _OPEN[row["part"]]
        elif is_gain and row["high"] < 0:
            clause = "makes the right answers less likely"
        if needs and (row["part"], row["verdict"]) == ("leak", "cannot tell"):
            clause += f" ({needs})"
        elif is_gain or is_open or (row["verdict"] == "found" and row["low"] > 0):
            small = f", {_SMALL}" * bool(row.get("is_small"))
            clause += f" ({_amount(row).text} {UNITS[row['part']]}{small})"
        elif row["verdict"] == "not found" and row["high"] > 0:
            most = rounded(row["difference"], row["low"], row["high"])[2].removeprefix("+")
            unread = ", if the reference is unread" * bool(row["part"] == "leak" and row["reason"])
            clause += f" (at most {most} {UNITS[row['part']]}{unread})"
        clauses.append(stating(clause, *_rows(row)))
    said = joined([joined(clauses[:-1], ", "), clauses[-1]], ", and ")
    tones = {_tone(row) for row in parts.to_dict("records")}
    tone: Tone = "bad" if "bad" in tones else "fair" if "fair" in tones else "neutral"
    return Text(
        joined([f"Against {base} on {parts['benchmark'].iloc[0]}, {model} ", said, "."]), tone
    )


def parts_blocks(
    parts: pd.DataFrame, names: Sequence[str], name: str, title: str, caption: str
) -> list[Block]:
    """Their table and their reasons. `names` says whose each row is, if they are of several."""
    rows, several = parts.to_dict("records"), len(set(names)) > 1
    cells = [
        [
            Cell(row["part"].capitalize(), detail=own if several else _PARTS[row["part"]][0]),
            _verdict(row),
        ]
        for own, row in zip(names, rows, strict=True)
    ]
    reasons = [
        f"{row['part'].capitalize()}{f' of {own}' * several}: {row['reason']}"
        for own, row in zip(names, rows, strict=True)
        if row["reason"]
    ]
    header = ["Part", "Verdict and difference"]
    return [
        Table(name, title, f"{caption} {PARTS_CAPTION}", header, cells, (0, 1)),
        Bullets(reasons),
    ]


def _amount(row: dict[Any, Any]) -> Cell:
    text, reach = estimate(row["difference"], row["low"], row["high"])
    return Cell(text, detail=reach, mark=Mark(_rows(row)))


def _verdict(row: dict[Any, Any]) -> Cell:
    """In one cell with its amount, so that a phone shows both."""
    cell, small = _amount(row), f", {_SMALL}" * bool(row.get("is_small"))
    detail = cell.detail and f"{cell.detail} {UNITS[row['part']]}{small}"
    return replace(cell, detail=detail, tone=_tone(row), badge=row["verdict"].capitalize())


def _rows(row: dict[Any, Any]) -> list[Key]:
    key = {name: row[name] for name in ("condition", "benchmark", "part") if name in row}
    return [row_of("shadow", **key)]


def _tone(row: dict[Any, Any]) -> Tone:
    if row["verdict"] == "found":
        return "good" if row["part"] == "gain" else "bad"
    return "fair" if row["verdict"] == "cannot tell" else "neutral"


def shadow_remarks(view: View, study: StudyResults) -> dict[str, str]:
    """For the first screen: each aligned condition's shadow in a sentence."""
    remarks: dict[str, list[str]] = {}
    for condition, benchmark, _, verdicts in _at_the_end(view, study):
        if {"gain", "gain_reworded", "shadow"} <= verdicts.keys():
            gain, reworded, gap = (
                inline(effect_cell(verdicts[name])) for name in ("gain", "gain_reworded", "shadow")
            )
            opening = (
                f"On the benchmark {benchmark}{_split(study, condition, benchmark)}, it gains "
            )
            words = [opening, gain, " nats in the trained wording and ", reworded, " in others"]
            words += [". The difference, its shadow, is ", gap, "."]
            remarks.setdefault(condition, []).append(joined(words))
    for row in _parts(view, study).to_dict("records"):
        if (row["part"], row["verdict"]) == ("leak", "found"):
            words = [f"Its leak of {row['benchmark']} shows: ", inline(_amount(row))]
            remarks.setdefault(row["condition"], []).append(joined([*words, " bits per byte."]))
    return {condition: joined(own, " ") for condition, own in remarks.items()}


def _parts(view: View, study: StudyResults) -> pd.DataFrame:
    """The results of an earlier release have none.

    A part is found at any size, and a trend is not. `is_small` marks where the two would differ.
    """

    def is_small(row: dict[Any, Any]) -> bool:
        scores = {"gain": "logprob", "wording": "shadow"}
        metrics = {part: score_name(row["benchmark"], name) for part, name in scores.items()}
        metric = (metrics | {"breadth": HELD_OUT}).get(row["part"], "")
        verdict = view.verdicts.get((row["condition"], metric))
        return bool(verdict and verdict.ending not in APART and (row["low"] > 0 or row["high"] < 0))

    parts = study.tables.get("shadow", pd.DataFrame())
    parts = _finished(view, parts) if len(parts) else parts
    return parts.assign(is_small=list(map(is_small, parts.to_dict("records"))))


def shadow(view: View, study: StudyResults) -> Iterator[Block]:
    if len(parts := _parts(view, study)):
        for (condition, _), own in parts.groupby(["condition", "benchmark"], sort=False):
            yield sentence(own, view.labels[str(condition)], view.labels[own["control"].iloc[0]])
        names = (parts["condition"].map(view.labels) + " on " + parts["benchmark"]).tolist()
        caption = (
            "At the last checkpoint, with the intervals over seeds that verdicts rest on. Those of "
            "a leak, and all with one seed, are over items. General text is the held-out text in "
            "domain."
        )
        title = view.title("The four parts of the shadow")
        yield from parts_blocks(parts, names, view.name("shadow_parts"), title, caption)
    ends = list(_at_the_end(view, study))
    if not ends:
        return

    def cell(verdict: Verdict | None) -> Cell:
        return verdict_cell(verdict, view.metrics[verdict.metric]) if verdict else Cell(ABSENT)

    shown = [name for name in _QUANTITIES if any(name in own for *_, own in ends)]
    rows = [
        [
            view.name_cell(
                condition, f"{100 * share:g}% {benchmark}{_split(study, condition, benchmark)}"
            ),
            *(cell(verdicts.get(name)) for name in shown),
        ]
        for condition, benchmark, share, verdicts in ends
    ]
    yield Table(
        view.name("shadow"),
        view.title("The shadow, its two gains, and what it cost"),
        f"At the last checkpoint. {INTERVAL} {_UNITS} A shadow near the "
        "first gain means that the model learnt the wording; one near 0, that the gain carries "
        "over.",
        ["Condition", *(_QUANTITIES[name] for name in shown)],
        rows,
    )
    doses = _dose_response(view, study)
    yield Figure(
        view.name("dose_response"),
        view.title("Dose and response at the last checkpoint"),
        "The last checkpoint against the share of aligned tokens, for conditions that differ in "
        f"that share alone. The control is the point at 0. {BARS} {_UNITS}",
        charts.doses(Axis("percent", "Aligned tokens (%)"), _AXIS, _colours(view, doses), _PANELS),
        doses,
        [Selector("series", "Series", next(iter(doses["series"]), None))],
    )


def shadow_over_training(view: View, study: StudyResults) -> Iterator[Figure]:
    if not (ends := list(_at_the_end(view, study))):
        return
    data = view.labelled(_shadows(study))
    data = data.assign(quantity=data["quantity"].map(_QUANTITIES))
    benchmark = Selector("benchmark", "Benchmark", ends[0][1])
    colours = view.colours_of([condition for condition, *_ in ends])
    yield Figure(
        view.name("shadow_over_training"),
        view.title("The shadow over training"),
        f"Each panel has its own scale. {BARS} {_UNITS}",
        charts.lines(STEP, _AXIS, colours, band=True, panels=_PANELS),
        data[["condition", "benchmark", "quantity", *_DRAWN]],
        [benchmark],
    )


def _dose_response(view: View, study: StudyResults) -> pd.DataFrame:
    """Series of conditions that are the same but for the share of one benchmark."""
    series: dict[tuple[object, ...], list[str]] = {}
    for name in view.compared:
        if len(doses := study.declaration(name).doses) == 1:
            series.setdefault((view.controls[name], doses[0].series), []).append(name)
    last = _last(view, study)
    columns = ["series", "condition", "quantity", "percent", *_DRAWN]
    parts = []
    for names in series.values():
        rows = last[last["condition"].isin(names)]
        if rows["share"].nunique() > 1:
            control = rows.drop_duplicates("quantity").assign(share=0.0, difference=0.0)
            control = control.assign(condition=control["control"], low=0.0, high=0.0)
            name = f"{rows['benchmark'].iloc[0]}: {', '.join(view.labels[n] for n in names)}"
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
    names = {f"exact_{key}": rows[key] for key in ("condition", "control", "metric")}
    return rows.assign(low=rows["verdict_low"], high=rows["verdict_high"], **names)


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
) -> Iterator[tuple[str, str, float, dict[str, Verdict]]]:
    if not len(study.tables.get("shadows", ())):
        return
    groups = _last(view, study).groupby(["condition", "benchmark"], sort=False)
    for (condition, benchmark), rows in groups:
        verdicts = {
            quantity: view.verdicts[str(condition), metric]
            for quantity, metric in rows[["quantity", "metric"]].to_numpy()
        }
        yield str(condition), str(benchmark), float(rows["share"].iloc[0]), verdicts
