"""Does an effect depend on a factor of the grid? The tests, and the verdict `robust`."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from diagnostics.effects.curves import Measured
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.effects.stops import either_stopped
from diagnostics.effects.verdicts import Robust, Verdict
from diagnostics.statistics.correction import Corrected, Hypothesis, corrected
from diagnostics.statistics.pairing import baseline_of
from diagnostics.statistics.student import LEVEL

#: A condition and its control.
Pair = tuple[str, str]


@dataclass(frozen=True)
class DesignRow:
    condition: str
    base: str
    factor: str
    level: str


@dataclass(frozen=True)
class Interaction:
    """The effect at `level` less that at `reference`, on average over any other factors."""

    #: The names that the grid crossed.
    condition: str
    control: str
    factor: str
    level: str
    reference: str
    metric: str
    step: int
    difference: float
    low: float
    high: float
    p_adjusted: float
    seeds: int
    p: float
    last: bool
    #: It is significant after correction, and larger than the tolerance.
    found: bool = False
    verdict_low: float = float("nan")
    verdict_high: float = float("nan")


def design_rows(plan: AnalysisPlan) -> list[DesignRow]:
    return [
        DesignRow(name, cell.base, factor, level)
        for name, cell in plan.cells.items()
        for factor, level in cell.levels.items()
    ]


def effects(plan: AnalysisPlan) -> dict[Pair, list[Pair]]:
    """By the names that a grid crossed, the pair in each cell, in the order of the levels."""
    rank = {name: index for index, name in enumerate(plan.cells)}
    found: dict[Pair, list[Pair]] = {}
    for condition, control in sorted(plan.contrast_pairs(), key=lambda p: rank.get(p[0], -1)):
        if condition in rank and plan.base(condition) != plan.base(control):
            bases = plan.base(condition), plan.base(control)
            found.setdefault(bases, []).append((condition, control))
    return found


def interactions(measured: Measured) -> list[Interaction]:
    """Corrected in families like those of the contrasts, and apart from them."""
    tests = [
        ((*bases, factor, level, reference, name), test, last)
        for name in measured.metrics
        for bases, pairs in effects(measured.plan).items()
        for factor, level, reference, matches in _matched(pairs, measured.plan)
        for test, last in _over_training(measured, name, (factor, level), matches)
    ]
    adjusted = corrected([test for _, test, _ in tests])
    return [
        Interaction(*names, step=test.terms[0].step, last=last, **tested_columns(test, found))
        for (names, test, last), found in zip(tests, adjusted, strict=True)
    ]


def tested_columns(test: Hypothesis, found: Corrected) -> dict[str, Any]:
    """Those that an interaction and a best level have in common."""
    own = test.estimate
    low, high = own.interval(test.reach)
    return {
        **{"difference": own.mean, "low": low, "high": high, "seeds": own.seeds, "p": own.p},
        **{"p_adjusted": found.p, "verdict_low": found.low, "verdict_high": found.high},
        "found": found.p < LEVEL and abs(own.mean) > test.tolerance,
    }


def _matched(
    pairs: Sequence[Pair], plan: AnalysisPlan
) -> Iterator[tuple[str, str, str, list[tuple[Pair, Pair]]]]:
    """Each factor, level and reference, with the pairs at those two that agree in all else."""
    at: dict[str, dict[str, dict[Hashable, Pair]]] = {}
    for pair in pairs:
        levels = plan.cells[pair[0]].levels
        for factor, level in levels.items():
            others = frozenset(item for item in levels.items() if item[0] != factor)
            at.setdefault(factor, {}).setdefault(level, {})[others] = pair
    for factor, by_level in at.items():
        (reference, first), *later = by_level.items()
        for level, own in later:
            if matches := [(pair, first[key]) for key, pair in own.items() if key in first]:
                yield factor, level, reference, matches


def _over_training(
    measured: Measured, metric: str, levels: Hashable, matches: Sequence[tuple[Pair, Pair]]
) -> Iterator[tuple[Hypothesis, bool]]:
    """Each with whether it is at the last checkpoint."""
    weights: dict[str, float] = {}
    for here, there in matches:
        for name, sign in zip((*here, *there), (+1, -1, -1, +1), strict=True):
            weights[name] = weights.get(name, 0.0) + sign / len(matches)
    weights = {name: weight for name, weight in weights.items() if abs(weight) > 1e-9}
    ends = {measured.last_step(metric, baseline_of(n, measured.plan.controls)) for n in weights}
    by_seed = measured.pairs_by_seed(metric, weights)
    case = measured.case(metric, *matches[0][1])
    # Levels that train for different lengths have only their ends in common.
    curve = measured.curve(metric, matches[0][0][0]) if len(ends) == 1 else {}
    steps: list[int | None] = [step for step in sorted(curve) if 0 < step < min(ends)]
    # An effect on the way, or before any training, cannot be set against one at the end.
    is_cut = _is_cut(measured, metric, (pair for match in matches for pair in match))
    if not (is_cut or min(ends) == 0 < max(ends)):
        steps.append(None)
    for step in steps:
        terms = [measured.term(weight, metric, name, step) for name, weight in weights.items()]
        if test := case.hypothesis(terms, by_seed=by_seed, last=step is None, alike=levels):
            yield test, step is None


def with_robustness(
    verdicts: Sequence[Verdict], tested: Sequence[Interaction], measured: Measured
) -> list[Verdict]:
    """Every cell of an effect gets the same `robust`, as does the condition that was crossed."""
    plan = measured.plan

    def key(verdict: Verdict) -> tuple[str, str, str]:
        return plan.base(verdict.condition), plan.base(verdict.control or ""), verdict.metric

    crossed = {bases: pairs for bases, pairs in effects(plan).items() if len(pairs) > 1}
    cells: dict[tuple[str, str, str], list[Verdict]] = {}
    for verdict in verdicts:
        if key(verdict)[:2] in crossed:
            cells.setdefault(key(verdict), []).append(verdict)
    factors: dict[tuple[str, str, str], dict[str, None]] = {}
    for one in tested:
        if one.last and one.found:
            factors.setdefault((one.condition, one.control, one.metric), {})[one.factor] = None
    robust = {
        names: _robust(own, factors.get(names, {}), _is_cut(measured, names[2], crossed[names[:2]]))
        for names, own in cells.items()
    }
    return [
        replace(
            verdict,
            robust=robust[key(verdict)],
            depends_on=", ".join(factors.get(key(verdict), ())) or None,
        )
        if key(verdict) in cells
        else verdict
        for verdict in verdicts
    ]


def _is_cut(measured: Measured, metric: str, pairs: Iterable[Pair]) -> bool:
    return any(either_stopped(measured, metric, pair) for pair in pairs)


def _robust(cells: Sequence[Verdict], factors: Mapping[str, None], is_cut: bool) -> Robust:
    """`is_cut` if a run stopped in any cell, which may then have no verdict at all."""
    if len(cells) < 2 and not is_cut:
        return "untested"
    endings = {"open" if cell.descriptive or cell.saturated else cell.ending for cell in cells}
    if not is_cut and endings in ({"below"}, {"above"}, {"level"}):
        return "holds"
    return "depends" if factors else "undecided"
