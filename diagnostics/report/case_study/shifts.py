"""The fine-tuning runs' shifts in the spectra, beside those of repetition and frequency."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from diagnostics.effects.verdicts import Verdict
from diagnostics.report.marks import stating
from diagnostics.report.page import Cell, Row, Table
from diagnostics.report.paper import CONCENTRATED
from diagnostics.report.statements import INTERVAL, effect_cell, row
from diagnostics.report.view import View
from diagnostics.report.wording import listed, metric_heading, metric_title
from diagnostics.runs.metrics import ALPHA, HILL_ALPHA, SHARE, score_name

Size = Literal["smaller", "similar", "larger"]


@dataclass(frozen=True)
class Shift:
    #: Its interval leaves out 0. None with one seed, which cannot tell.
    beyond_noise: bool | None
    #: Against each yardstick whose own shift is beyond noise. `similar`: not told apart.
    sizes: dict[str, Size]


def judge_shift(own: Verdict, yardsticks: Mapping[str, Verdict]) -> Shift:
    """Sizes are compared whatever their signs, by whether their intervals overlap."""
    if own.descriptive:
        return Shift(None, {})
    least, most = _reach(own)
    sizes: dict[str, Size] = {}
    for name, theirs in yardsticks.items():
        if not theirs.descriptive and (reach := _reach(theirs))[0] > 0:
            sizes[name] = (
                "smaller" if most < reach[0] else "larger" if least > reach[1] else "similar"
            )
    return Shift(least > 0, sizes)


def _reach(verdict: Verdict) -> tuple[float, float]:
    """The least and the most that the size of the difference can be."""
    least, most = sorted([abs(verdict.verdict_low), abs(verdict.verdict_high)])
    return (0.0 if verdict.verdict_low <= 0 <= verdict.verdict_high else least), most


_METRICS = (SHARE, ALPHA, HILL_ALPHA, "mean_effective_rank")
#: By the prefix of their metrics.
_PARTS = {"": "decoder", "vision": "vision encoder"}
_SIZES = {
    "smaller": "smaller than that of",
    "larger": "larger than that of",
    "similar": "of a size that these seeds cannot tell from that of",
}


def shift_sentences(view: View, condition: str, views: Sequence[View]) -> Iterator[str]:
    """One for each part of the model, by the steadiest measure."""
    for prefix, part in _PARTS.items():
        metric = score_name(prefix, HILL_ALPHA)
        if verdict := view.verdicts.get((condition, metric)):
            yield stating(
                f"Its spectral shift, in the {part}'s {metric_title(HILL_ALPHA)}, is "
                f"{effect_cell(verdict)}: {_reading(verdict, _yardsticks(views, metric))}.",
                row(verdict),
            )


def shift_table(view: View, views: Sequence[View]) -> Table:
    names = list(_yardsticks(views, HILL_ALPHA))
    rows: list[Row] = []
    for prefix, name, condition in product(_PARTS, _METRICS, view.compared):
        metric = score_name(prefix, name)
        if verdict := view.verdicts.get((condition, metric)):
            head = [Cell(metric_heading(name), detail=_PARTS[prefix]), view.name_cell(condition)]
            yardsticks = _yardsticks(views, metric)
            effects = map(effect_cell, [verdict, *map(yardsticks.get, names)])
            rows.append([*head, *effects, stating(_reading(verdict, yardsticks), row(verdict))])
    caption = (
        "Each condition minus its own control at its last checkpoint. "
        f"{INTERVAL} A shift is within noise unless it is significant. Sizes are compared "
        "whatever their signs, by whether the intervals overlap. A fine-tuning run that trains for "
        "fewer steps than those conditions has less room to move."
    )
    header = ["Measure", "Fine-tuning run", "Its shift", *names, "Reading"]
    title = "Is the spectral shift that of another regime?"
    return Table(view.name("shifts"), title, caption, header, rows, words=(0, 1, len(header) - 1))


def _yardsticks(views: Sequence[View], metric: str) -> dict[str, Verdict]:
    """By label."""
    return {
        view.labels[name]: view.verdicts[name, metric]
        for name in CONCENTRATED
        for view in views
        if name in view.compared and (name, metric) in view.verdicts
    }


def _reading(verdict: Verdict, yardsticks: Mapping[str, Verdict]) -> str:
    if verdict.saturated:
        return "saturated, so this measure tells nothing"
    if verdict.verdict_low == verdict.verdict_high:
        return "none in any seed, as when the part is frozen or the measure too coarse"
    shift = judge_shift(verdict, yardsticks)
    if shift.beyond_noise is None:
        return "from one seed, which cannot tell it from noise"
    parts = ["beyond noise" if shift.beyond_noise else "within noise"]
    if shift.beyond_noise and verdict.ending == "level":
        parts[0] += f", but within τ = {verdict.tolerance:g}"
    parts += _sizes(shift)
    if quiet := [name for name in yardsticks if name not in shift.sizes]:
        parts.append(
            f"it is not compared with {listed(quiet)}, whose shift in it is not significant"
        )
    if not yardsticks:
        parts.append("the study has no repetition or frequency condition to compare it with")
    return "; ".join(parts)


def _sizes(shift: Shift) -> Iterator[str]:
    for size, words in _SIZES.items():
        if names := [name for name, own in shift.sizes.items() if own == size]:
            yield f"{words} {listed(names)}"
