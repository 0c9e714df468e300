"""Each condition at its own best level of a grid, against its control at its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from diagnostics.effects.curves import Measured
from diagnostics.effects.interactions import Pair, effects, tested_columns
from diagnostics.effects.stops import has_stopped
from diagnostics.effects.verdicts import Verdict
from diagnostics.runs.metrics import CATEGORY_MEAN, VALIDATION, scored_text
from diagnostics.statistics.correction import Corrected, corrected

_HELD_OUT = re.compile(r"held.?out|(^|[^a-z])(val|valid|validation|dev)([^a-z]|$)", re.IGNORECASE)


@dataclass(frozen=True)
class BestLevel:
    #: The names that the grid crossed.
    condition: str
    control: str
    metric: str
    #: As in `optimizer=muon, size=large`.
    level: str
    control_level: str
    #: The score that chose both. It is never one of the text that `metric` is of.
    chosen_by: str
    step: int
    difference: float
    low: float
    high: float
    p_adjusted: float
    seeds: int
    p: float
    #: It is significant after correction, and larger than the tolerance.
    found: bool = False
    verdict_low: float = float("nan")
    verdict_high: float = float("nan")


def best_levels(measured: Measured, verdicts: Sequence[Verdict]) -> list[BestLevel]:
    """Each cell at its own end. A metric that no other score can choose for has no row.

    Two cells that are a contrast of their own have that contrast's verdict, and no second one.
    """
    plan, tests = measured.plan, []
    crossed = {bases: pairs for bases, pairs in effects(plan).items() if len(pairs) > 1}
    choosers = _choosers(measured) if crossed else []
    for metric in measured.metrics:
        others = [name for name in choosers if not _share_text(measured, name, metric)]
        for bases, pairs in crossed.items():
            chooser = next((name for name in others if measured.curve(name, pairs[0][1])), None)
            if chooser is None:
                continue
            sides = (pairs, [pair[::-1] for pair in pairs])
            best = [cell for side in sides if (cell := _best(measured, chooser, side))]
            if len(best) < 2 or any(has_stopped(measured, metric, *cell) for cell in best):
                continue
            (ours, _), (theirs, _) = best
            terms = [measured.term(+1, metric, ours), measured.term(-1, metric, theirs)]
            by_seed = measured.pairs_by_seed(metric, [ours, theirs])
            if test := measured.case(metric, ours, theirs).hypothesis(terms, by_seed=by_seed):
                levels = (plan.cells[n].setting if n in plan.cells else "" for n in (ours, theirs))
                tests.append(((*bases, metric, next(levels), next(levels), chooser), test))
    judged = {(one.condition, one.control, one.metric): one for one in verdicts}
    rows = []
    for (names, test), found in zip(tests, corrected([test for _, test in tests]), strict=True):
        first, second = test.terms
        if same := judged.get((first.condition, second.condition, names[2])):
            found = Corrected(same.p_adjusted, same.verdict_low, same.verdict_high)
        rows.append(BestLevel(*names, first.step, **tested_columns(test, found)))
    return rows


def _choosers(measured: Measured) -> list[str]:
    """The scores that may choose a level, in the order of preference."""
    if measured.plan.choose_by:
        return [measured.plan.choose_by]
    names = [
        name
        for name, metric in measured.metrics.items()
        # One domain or the rare tokens are too small a part of a text to choose by.
        if _HELD_OUT.search(name) and name.startswith(scored_text(name)) and name.count("/") < 2
        if metric.direction and not name.endswith(CATEGORY_MEAN)
    ]
    return sorted(names, key=lambda name: name != VALIDATION)


def _share_text(measured: Measured, chooser: str, metric: str) -> bool:
    parts = [member.metric for member in measured.members if member.mean == metric]
    return scored_text(chooser) in map(scored_text, [metric, *parts])


def _best(measured: Measured, chooser: str, cells: Sequence[Pair]) -> Pair | None:
    """By the mean over seeds, of those that lost no run. Each cell comes with its partner."""
    sign = measured.metrics[chooser].sign
    scores = {
        cell: sign * fmean(values.values())
        for cell in cells
        if (values := measured.term(1, chooser, cell[0]).values)
        if not has_stopped(measured, chooser, *cell)
    }
    return max(scores, key=scores.__getitem__, default=None)
