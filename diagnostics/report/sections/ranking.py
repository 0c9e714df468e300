"""Which condition is the best, and which dose."""

from collections.abc import Iterator, Sequence

import pandas as pd

from diagnostics.effects.ranking import DoseEffect, Rank, dose_curve, dose_grid, is_logarithmic
from diagnostics.effects.result import records
from diagnostics.report import charts, statements, wording
from diagnostics.report.marks import joined, row_of, stating
from diagnostics.report.page import Figure, Text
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
        elif len(others) == len(ranks) - 1:
            text += ", but any of them could still be best."
        elif len(others) > _MOST_NAMED:
            text += f", but {len(others)} others could still be best."
        else:
            text += f", but {wording.listed(others)} could still be best."
        rows = (
            row_of("ranking", condition=r.condition, control=r.control, metric=metric)
            for r in ranks
        )
        # One that is not told apart from its control may still lose to another condition.
        rest = "Each of the rest is significantly worse than at least one other condition."
        is_partial = 0 < len(others) < len(ranks) - 1
        yield Text(joined([stating(text, *rows), rest * is_partial], " "), lead="Ranking.")
    for (_, _, metric, _), doses in _series(view).items():
        if metric == _leading(view):
            rows = (
                row_of("doses", condition=one.condition, setting=one.setting, metric=metric)
                for one in doses
            )
            yield Text(stating(_best_dose(view, doses), *rows), lead="Dose.")


def dose_figures(view: View) -> Iterator[Figure]:
    """On the leading metric. doses.csv has every primary one."""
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
    setting, title = first.setting.replace("_", " "), wording.metric_title(metric.name)
    text = f"For {first.base}, the best value of {setting} in {title}"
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


def _figure(view: View, doses: Sequence[DoseEffect], name: str) -> Figure:
    first, values = doses[0], [one.value for one in doses]
    grid = dose_grid(values, _POINTS)
    fitted = dose_curve(values, [one.difference for one in doses], grid)
    points = pd.DataFrame(
        {"condition": view.labels[one.condition], "value": one.value, "fitted": one.fitted}
        | statements.drawn(view.verdicts[one.condition, one.metric])
        for one in doses
    )
    data = pd.concat([points, pd.DataFrame({"value": grid, "fitted": fitted})])
    x = charts.Axis("value", first.setting, is_logarithmic(values), guides=[first.best_value])
    y = charts.Axis("difference", f"Change in {wording.metric_title(first.metric)}", guides=(0,))
    colours = view.colours_of([one.condition for one in doses])
    return Figure(
        view.name(name),
        view.title(f"{first.base}: {wording.metric_title(first.metric)} by {first.setting}"),
        f"Each dose minus {view.labels[first.control]}, with its interval. The curve is the "
        "parabola of least squares, and the upright line marks the best value. Its range reaches "
        "from the doses that could be best to their neighbours, which assumes one peak.",
        charts.doses(x, y, colours, None, curve="fitted"),
        data.sort_values("value", kind="stable", ignore_index=True),
    )
