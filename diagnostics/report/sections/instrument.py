"""The checks of the instrument: conditions whose answer is known."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from diagnostics.effects.instrument import InstrumentCheck
from diagnostics.effects.result import records
from diagnostics.report import statements, wording
from diagnostics.report.marks import joined
from diagnostics.report.page import Block, Cell, Row, Table, Text, Tone
from diagnostics.report.view import View

_TONES: dict[str, Tone] = {"failed": "bad", "undecided": "fair", "passed": "good"}
_MUST = {"placebo": "A placebo: it must not differ", "harm": "A known harm: it must be a Gap"}
_KINDS = {"placebo": "must not differ", "harm": "must do harm"}
_FAILURES = {
    "placebo": "A placebo was found different, so a finding of its size may be no effect of data.",
    "harm": "A known harm was not found, so these runs can miss a real effect. Add seeds or steps.",
    "baseline": "A run of a baseline stalled, so the luck of a seed can outweigh the data.",
}


def checks_of(tables: Mapping[str, pd.DataFrame]) -> list[InstrumentCheck]:
    return records(tables.get("instrument_checks", pd.DataFrame()), InstrumentCheck)


def instrument(
    views: Sequence[View], checks: Sequence[InstrumentCheck], descriptions: Mapping[str, str]
) -> Iterator[Block]:
    if not checks:
        return
    status = _worst(checks)
    text = {
        "passed": "No placebo was found different, and no known harm was missed.",
        "undecided": "One seed, or a run that stalled or stopped, cannot check the instrument.",
        "failed": " ".join({_FAILURES[one.check]: 0 for one in checks if one.status == "failed"}),
    }
    checks = [one for one in checks if one.check != "baseline"]  # a warning names those runs
    kinds = {views[0].base(one.condition): (one.condition, one.check) for one in reversed(checks)}
    what = [
        joined([views[0].introduced(name), f" ({descriptions[name]}) {_KINDS[kind]}."])
        for name, kind in reversed(kinds.values())
        if name in descriptions
    ]
    yield Text(joined([text[status], *what], " "), _TONES[status], f"Instrument checks {status}.")
    ordered = (metric.name for view in views for metric in wording.scores_first(view.primary))
    checked = [one.metric for one in checks]
    names = [name for name in dict.fromkeys([*ordered, *checked]) if name in checked]
    rows: list[Row] = []
    for view in views:
        for condition in view.compared:
            if own := [one for one in checks if one.condition == condition]:
                cells = {
                    one.metric: statements.verdict_cell(
                        view.verdicts[condition, one.metric], view.metrics[one.metric]
                    )
                    for one in own
                }
                result = Cell(_MUST[own[0].check], _TONES[_worst(own)], badge=_worst(own).title())
                rows.append([view.name_cell(condition), result, *(cells.get(n, "") for n in names)])
    caption = (
        "Conditions whose answer is known, judged by the same rules as the findings. A placebo "
        "that is Inconclusive passes: it is not found different."
    )
    header = ["Condition", "Check", *map(wording.metric_heading, names)]
    title = "Checks of the instrument"
    yield Table("instrument_checks", title, caption, header, rows, (0, 1), status == "passed")


def _worst(checks: Sequence[InstrumentCheck]) -> str:
    return next(status for status in _TONES if any(one.status == status for one in checks))
