"""Which condition is the best, and which dose."""

from collections.abc import Iterator, Sequence

import pandas as pd

from diagnostics.effects.ranking import DoseEffect, Rank, dose_curve, dose_grid, is_logarithmic
from diagnostics.effects.result import records
from diagnostics.report import charts, wording
from diagnostics.report.page import Block, Cell, Figure, Row, Table, Text
from diagnostics.report.view import View

_MOST_NAMED, _POINTS = 5, 41


def best_conditions(view: View) -> Iterator[Text]:
    """For the first screen, on the leading metric."""
    for (metric, _), ranks in _rankings(view).items():
        if metric != _leading(view):
            continue
        first = view.labels[ranks[0].condition]
        others = [view.labels[one.condition] for one in ranks[1:] if one.could_be_best]
        text = f"In {wording.metric_title(metric)}, {first} ranks first of {len(ranks)}"
        if not others:
            text += ", and no other could be best."
        elif len(others) > _MOST_NAMED:
            text += f", but {len(others)} others could still be best."
        else:
            text += f", but {wording.listed(others)} could still be best."
        yield Text(text, lead="Ranking.")
    for (_, _, metric, _), doses in _series(view).items():
        if metric == _leading(view):
            yield Text(_best_dose(view, doses), lead="Dose.")


def ranking_and_doses(view: View) -> Iterator[Block]:
    """On the leading metric. ranking.csv and doses.csv have every primary one."""
    rankings = [own for (metric, _), own in _rankings(view).items() if metric == _leading(view)]
    for index, ranks in enumerate(rankings):
        yield _table(view, ranks, "ranking" + f"_{index + 1}" * bool(index))
    series = [own for key, own in _series(view).items() if key[2] == _leading(view)]
    for index, doses in enumerate(series):
        yield _figure(view, doses, "doses" + f"_{index + 1}" * bool(index))


def _leading(view: View) -> str | None:
    return next((m.name for m in wording.scores_first(view.primary) if m.direction), None)


def _rankings(view: View) -> dict[tuple[str, str], list[Rank]]:
    """By metric and control. One condition and its control need no ranking."""
    found: dict[tuple[str, str], list[Rank]] = {}
    for one in records(view.whole.ranking, Rank):
        if one.control in view.controls:
            found.setdefault((one.metric, one.control), []).append(one)
    return {key: ranks for key, ranks in found.items() if len(ranks) > 2}


def _series(view: View) -> dict[tuple[str, str, str, str], list[DoseEffect]]:
    found: dict[tuple[str, str, str, str], list[DoseEffect]] = {}
    for one in records(view.whole.doses, DoseEffect):
        if one.control in view.controls:
            found.setdefault((one.base, one.setting, one.metric, one.control), []).append(one)
    return found


def _best_dose(view: View, doses: Sequence[DoseEffect]) -> str:
    first, metric = doses[0], view.metrics[doses[0].metric]
    text = f"For {first.base}, the best {first.setting} in {wording.metric_title(metric.name)}"
    if all(one.could_be_best for one in doses):
        return (
            f"{text} is not known: these runs rule out no dose from {first.value:g} to "
            f"{doses[-1].value:g}. The curve is best at {first.best_value:g}."
        )
    text += f" is about {first.best_value:g}, between {first.best_low:g} and {first.best_high:g}"
    if ends := [one.value for one in (first, doses[-1]) if one.could_be_best]:
        text += f", or else beyond {' or '.join(f'{end:g}' for end in ends)}, where none was tried"
    if all(view.verdicts[one.condition, one.metric].ending == "below" for one in doses):
        text += f". Every dose is worse than {view.labels[first.control]}"
    return f"{text}."


def _table(view: View, ranks: Sequence[Rank], name: str) -> Table:
    metric = view.metrics[ranks[0].metric]
    rows: list[Row] = [
        [
            view.name_cell(one.condition),
            str(one.rank),
            Cell("the control")
            if one.condition == one.control
            else wording.effect_cell(view.verdicts[one.condition, one.metric]),
            "yes" if one.could_be_best else "no",
        ]
        for one in ranks
    ]
    caption = (
        "A condition could be best unless another is shown to be better, by however little. The "
        "true best is among those marked 95% of the time. A study's checks and placebos, and "
        "conditions that lost a run, are not ranked. ranking.csv has every primary metric."
    )
    header = ["Condition", "Rank", "Difference from the control", "Could be best"]
    title = view.title(f"Ranking by {wording.metric_title(metric.name)}")
    return Table(view.name(name), title, caption, header, rows, folded=True)


def _figure(view: View, doses: Sequence[DoseEffect], name: str) -> Figure:
    first, values = doses[0], [one.value for one in doses]
    grid = dose_grid(values, _POINTS)
    fitted = dose_curve(values, [one.difference for one in doses], grid)
    points = view.labelled(pd.DataFrame(map(vars, doses)))
    columns = ["condition", "value", "difference", "low", "high", "fitted"]
    data = pd.concat([points[columns], pd.DataFrame({"value": grid, "fitted": fitted})])
    x = charts.Axis("value", first.setting, is_logarithmic(values), guides=[first.best_value])
    colours = view.colours_of([one.condition for one in doses])
    return Figure(
        view.name(name),
        view.title(f"{first.base}: {wording.metric_title(first.metric)} by {first.setting}"),
        f"Each dose minus {view.labels[first.control]}, with its interval. The curve is the "
        "parabola of least squares, and the upright line marks the best value. Its range reaches "
        "from the doses that could be best to their neighbours, which assumes one peak.",
        charts.doses(x, charts.DIFFERENCE, colours, None, curve="fitted"),
        data.sort_values("value", kind="stable", ignore_index=True),
    )
