"""The follow-ups' shifts in the spectra, beside those of repetition and frequency."""

from collections.abc import Iterator, Mapping, Sequence

from diagnostics.comparison.shift import Shift, judge_shift
from diagnostics.comparison.verdicts import Verdict
from diagnostics.report.numbers import ABSENT, estimate
from diagnostics.report.page import Cell, Row, Table, Text
from diagnostics.report.view import View
from diagnostics.report.wording import listed, metric_heading, metric_title

_YARDSTICKS = ("repetition", "frequency")
_STEADIEST = "median_hill_alpha"
_METRICS = ("well_conditioned_pct", "median_alpha", _STEADIEST, "mean_effective_rank")
_SIZES = {
    "smaller": "smaller than that of",
    "larger": "larger than that of",
    "similar": "of a size that these seeds cannot tell from that of",
}


def shift_texts(view: View, views: Sequence[View]) -> Iterator[Text]:
    yardsticks = _yardsticks(views, _STEADIEST)
    for condition in view.compared:
        if verdict := view.verdicts.get((condition, _STEADIEST)):
            size = " ".join(estimate(verdict.difference, verdict.low, verdict.high)).strip()
            reading = _reading(verdict, yardsticks)
            yield Text(
                f"Its spectral shift, in the decoder's {metric_title(_STEADIEST)}, is {size}: "
                f"{reading}.",
                lead=f"{view.labels[condition]}.",
            )


def shift_table(view: View, views: Sequence[View]) -> Table:
    names = list(_yardsticks(views, _STEADIEST))
    rows: list[Row] = []
    for metric in (*_METRICS, *(f"vision/{name}" for name in _METRICS)):
        yardsticks = _yardsticks(views, metric)
        for condition in view.compared:
            if verdict := view.verdicts.get((condition, metric)):
                part, _, name = metric.rpartition("/")
                head = Cell(metric_heading(name), detail="vision encoder" if part else "decoder")
                effects = map(_effect, [verdict, *map(yardsticks.get, names)])
                rows.append(
                    [head, view.name_cell(condition), *effects, _reading(verdict, yardsticks)]
                )
    caption = (
        "Each condition minus its own control at its last checkpoint, with uncorrected 95% "
        "intervals over seeds. A shift is within noise if its interval holds 0. Sizes are compared "
        "whatever their signs, by whether the intervals overlap. A follow-up trains for less time "
        "than those conditions, and so has less room to move."
    )
    header = ["Measure", "Follow-up", "Its shift", *names, "Reading"]
    title = "Is the spectral shift that of another regime?"
    return Table(view.name("shifts"), title, caption, header, rows, words=(0, 1, len(header) - 1))


def _yardsticks(views: Sequence[View], metric: str) -> dict[str, Verdict]:
    """By label."""
    return {
        view.labels[name]: view.verdicts[name, metric]
        for name in _YARDSTICKS
        for view in views
        if name in view.compared and (name, metric) in view.verdicts
    }


def _effect(verdict: Verdict | None) -> Cell:
    if verdict is None:
        return Cell(ABSENT)
    text, interval = estimate(verdict.difference, verdict.low, verdict.high)
    return Cell(text, detail=interval)


def _reading(verdict: Verdict, yardsticks: Mapping[str, Verdict]) -> str:
    if verdict.saturated:
        return "the same in every run, so this measure tells nothing"
    shift = judge_shift(verdict, yardsticks)
    if shift.beyond_noise is None:
        return "from one seed, which cannot tell it from noise"
    parts = ["beyond noise" if shift.beyond_noise else "within noise", *_sizes(shift)]
    if quiet := [name for name in yardsticks if name not in shift.sizes]:
        parts.append(f"no yardstick in {listed(quiet)}, within noise too")
    if not yardsticks:
        parts.append("no repetition or frequency condition to hold it against")
    return "; ".join(parts)


def _sizes(shift: Shift) -> Iterator[str]:
    for size, words in _SIZES.items():
        if names := [name for name, own in shift.sizes.items() if own == size]:
            yield f"{words} {listed(names)}"
