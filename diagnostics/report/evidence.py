"""Whether a verdict supports a statement about a metric, contradicts it, or leaves it open."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from diagnostics.effects.verdicts import APART, Verdict
from diagnostics.report.marks import joined
from diagnostics.report.statements import inline, tally, verdict_cell
from diagnostics.report.view import View
from diagnostics.report.wording import metric_title
from diagnostics.runs.metrics import Metric
from diagnostics.statistics.student import LEVEL

Outcome = Literal["Supported", "Contradicted", "Undecided"]
_MOST_LINES = 2
_LEADS = {"Supported": "For", "Contradicted": "Against", "Undecided": "Open"}


@dataclass(frozen=True)
class Evidence:
    outcome: Outcome
    #: One for each contrast.
    lines: Sequence[str]
    #: The study has conditions and metrics that bear on it.
    tested: bool = True


def untested(reason: str) -> Evidence:
    return Evidence("Undecided", [reason], tested=False)


def all_of(parts: Iterable[Evidence]) -> Evidence:
    return _combined(list(parts), decisive="Contradicted")


def agreed(parts: Iterable[Evidence]) -> Evidence:
    """For several instances of one claim: what they all say, or else undecided."""
    return _combined(list(parts), decisive="Undecided")


def _combined(parts: Sequence[Evidence], decisive: Outcome) -> Evidence:
    outcomes = {part.outcome for part in parts}
    lines = list(dict.fromkeys(line for part in parts for line in part.lines))
    if decisive not in outcomes:
        decisive = outcomes.pop() if len(outcomes) == 1 else "Undecided"
    return Evidence(decisive, lines, any(part.tested for part in parts))


@dataclass(frozen=True)
class ClaimCheck:
    """Tests statements about a study's conditions, each against its own control."""

    views: Sequence[View]

    def measures(self, metric: str) -> bool:
        return any(metric in view.metrics for view in self.views)

    def view_of(self, condition: str) -> View | None:
        """The one in which it is compared with a control."""
        cell = self._cell(condition)
        return next((view for view in self.views if cell in view.compared), None)

    def _cell(self, condition: str) -> str:
        """Itself, or else its first cell in a grid."""
        cells = [c for view in self.views for c in view.compared if view.base(c) == condition]
        return condition if condition in cells or not cells else cells[0]

    def moves(self, condition: str, metric: str, sign: int) -> Evidence:
        """It ends higher than its control (+1) or lower (-1), whichever of them is better."""

        def test(verdict: Verdict, tolerance: float) -> tuple[bool, bool]:
            furthest = max(sign * verdict.verdict_low, sign * verdict.verdict_high)
            return _is_apart(verdict) and sign * verdict.difference > 0, furthest <= tolerance

        return self._ask(condition, metric, test)

    def differs(self, condition: str, *metrics: str) -> Evidence:
        """In any of these metrics. Each is one more chance, unless they were corrected together."""

        def test(verdict: Verdict, _: float) -> tuple[bool, bool]:
            is_beyond_chance = verdict.primary or verdict.p_adjusted * len(metrics) < LEVEL
            return _is_apart(verdict) and is_beyond_chance, verdict.ending == "level"

        parts = [self._ask(condition, metric, test) for metric in metrics]
        found = _combined(parts, decisive="Supported")
        if (view := self.view_of(condition)) is None:
            return found
        own = [view.verdicts.get((self._cell(condition), name)) for name in metrics]
        lines = list(found.lines)
        if len(parts) > _MOST_LINES:
            judged = [(view.metrics[one.metric], one) for one in own if one]
            kind = "scores" if any(one.primary for _, one in judged) else "exploratory scores"
            opening = f"{view.labels[self._cell(condition)]}, of {len(judged)} {kind}: "
            lines = [joined([opening, tally(judged)])]
        is_short = any(v and _is_apart(v) and v.p_adjusted * len(metrics) >= LEVEL for v in own)
        if is_short and found.outcome != "Supported":
            lines.append(f"That is too little for a claim that had {len(parts)} chances.")
        return replace(found, lines=lines)

    def stays(self, condition: str, metric: str) -> Evidence:
        return self._ask(condition, metric, lambda v, _: (v.ending == "level", _is_apart(v)))

    def recovers(self, condition: str, metric: str) -> Evidence:
        return self._ask(
            condition, metric, lambda v, _: (v.trend == "Recover", v.ending == "below")
        )

    def _ask(
        self, condition: str, name: str, test: Callable[[Verdict, float], tuple[bool, bool]]
    ) -> Evidence:
        view = self.view_of(condition)
        if view is None:
            return untested(f"This study has no condition named {condition}.")
        condition = self._cell(condition)
        verdict = view.verdicts.get((condition, name))
        if verdict is None:
            return untested(f"{view.labels[condition]} has no {metric_title(name)}.")
        text = _line(view.labels[condition], verdict, view.metrics[name])
        supports, contradicts = test(verdict, view.metrics[name].tolerance)
        # An interval of no width comes from a measure too coarse to move, and rules nothing out.
        is_blind = (
            verdict.descriptive or verdict.verdict_low == verdict.verdict_high or verdict.stopped
        )
        is_open = verdict.trend == "Inconclusive" or verdict.robust == "depends"
        if is_blind or is_open or not (supports or contradicts):
            return evidence("Undecided", text)
        return evidence("Supported" if supports else "Contradicted", text)


def evidence(outcome: Outcome, statement: str) -> Evidence:
    return Evidence(outcome, [joined([_LEADS[outcome], statement], ": ")])


def _is_apart(verdict: Verdict) -> bool:
    return verdict.ending in APART


def _line(label: str, verdict: Verdict, metric: Metric) -> str:
    title = metric_title(metric.name) + ("" if metric.primary else "*")
    cell = verdict_cell(verdict, metric)
    depends = f"depends on {verdict.depends_on}" * (verdict.robust == "depends")
    notes = joined([cell.detail, f"τ = {verdict.tolerance:g}", depends], "\n")
    return joined([f"{label}, {title}: ", inline(replace(cell, detail=notes))])
