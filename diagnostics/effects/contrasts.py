"""Contrasts: condition minus control at each checkpoint, corrected within their families."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

from diagnostics.effects.config import NoiseModel, Stopping
from diagnostics.runs.metrics import Metric
from diagnostics.statistics.correction import Corrected, Hypothesis, corrected
from diagnostics.statistics.estimates import Term, Test, estimate
from diagnostics.statistics.pairing import Paired


@dataclass(frozen=True)
class Case:
    """A pair of conditions on one metric, and how to judge it."""

    paired: Paired
    #: As it applies to this pair.
    metric: Metric
    noise: NoiseModel = "pooled"
    stopping: Stopping = "anytime"
    #: Runs with primary metrics of their own are corrected apart from the others.
    group: str = ""
    #: The same for pairs whose sides train under the same settings, which may share their noise.
    training: Hashable = None
    #: The step up to which the condition is its control, if that is declared.
    parts_at: int | None = None
    #: The seeds of the condition's stalled or outlying runs, and of the control's.
    outlying: tuple[frozenset[int], frozenset[int]] = (frozenset(), frozenset())

    def family(self, *, last: bool) -> Hashable:
        """The primary metrics form one family at the last checkpoint and one at all earlier ones.

        Any other metric has those two families to itself.
        """
        return (True, self.group, last) if self.metric.primary else (False, self.metric.name, last)

    def hypothesis(
        self,
        terms: Sequence[Term],
        *,
        by_seed: bool,
        last: bool = True,
        alike: Hashable = None,
        parting: Hashable = None,
    ) -> Hypothesis | None:
        """A sum that is judged as this pair is. Only sums that are `alike` share their noise."""
        found = estimate(terms, by_seed=by_seed, equal_noise=self.noise == "equal")
        if found is None:
            return None
        # Each side's noise is known as well as it can be, once all are declared equal.
        shares = self.noise != "own" and (by_seed or self.noise == "pooled")
        pool = (self.metric.name, terms[0].step, self.training, alike) if shares else None
        reach = self.metric.ceiling and self.metric.ceiling * sum(abs(t.weight) for t in terms) / 2
        rules = (self.family(last=last), self.stopping, self.metric.tolerance, reach)
        return Hypothesis(terms, found, *rules, pool, parting)


@dataclass(frozen=True)
class Contrast:
    """With one run on each side there is no interval and no test, and those fields are NaN."""

    condition: str
    control: str
    metric: str
    step: int
    difference: float
    #: The plain 95% interval, for one contrast and one look.
    low: float
    high: float
    #: It allows for the stopping rule and for the family.
    p_adjusted: float
    seeds: int
    p: float
    #: The standard deviation of the difference between a run and one of its control.
    paired_noise: float
    value: float
    control_value: float
    #: Every seed gave the same difference.
    tied: bool
    #: This is the last checkpoint at which the pair has this metric.
    last: bool
    #: The size of its family under Holm's correction.
    tests: int = 0
    test: Test = "paired"
    control_seeds: int = 0
    standard_error: float = math.nan
    degrees_of_freedom: float = math.nan
    #: How many contrasts shared their noise, and the `paired_noise` of the noisiest.
    pool: int = 0
    pooled_noise: float = math.nan
    #: The interval that a verdict rests on. It leaves out 0 just if `p_adjusted` is under 5%.
    verdict_low: float = math.nan
    verdict_high: float = math.nan
    #: The stalled or outlying runs without which it is not significant. `p_adjusted` is then 1.
    hangs_on: str | None = None

    @property
    def is_tested(self) -> bool:
        return not math.isnan(self.p)


def corrected_contrasts(cases: Sequence[Case]) -> list[list[Contrast]]:
    """The contrasts of each case in the order of their steps, corrected within their families."""
    tests = [_hypotheses(case) for case in cases]
    adjusted = iter(corrected([one for own in tests for one in own]))
    return [
        [_contrast(case.paired, one, next(adjusted)) for one in own]
        for case, own in zip(cases, tests, strict=True)
    ]


def _hypotheses(case: Case) -> list[Hypothesis]:
    paired, steps, found = case.paired, case.paired.steps, []
    same = [step for step in steps if paired.values[step] == paired.control_values[step]]
    parting = max(same, default=0) if case.parts_at is None else case.parts_at
    for step in steps:
        ours = Term(+1, paired.condition, paired.values, step, case.outlying[0])
        theirs = Term(-1, paired.control, paired.control_values, step, case.outlying[1])
        last = step == steps[-1]
        one = case.hypothesis([ours, theirs], by_seed=paired.by_seed, last=last, parting=parting)
        assert one, "a pair has values at each of its steps"
        found.append(one)
    return found


def _contrast(paired: Paired, test: Hypothesis, adjusted: Corrected) -> Contrast:
    (ours, theirs), found = test.terms, test.estimate
    low, high = found.interval(test.reach)
    scale = found.noise / found.error if adjusted.pool else math.nan
    return Contrast(
        condition=paired.condition,
        control=paired.control,
        metric=paired.metric,
        step=ours.step,
        difference=found.mean,
        low=low,
        high=high,
        p_adjusted=adjusted.p,
        seeds=found.seeds,
        p=found.p,
        paired_noise=found.noise,
        value=fmean(ours.values.values()),
        control_value=fmean(theirs.values.values()),
        tied=found.tied,
        last=ours.step == next(reversed(paired.values)),
        tests=adjusted.tests,
        test=found.test,
        control_seeds=len(theirs.values),
        standard_error=found.error,
        degrees_of_freedom=found.freedom,
        pool=adjusted.pool,
        pooled_noise=adjusted.pooled_error * scale,
        verdict_low=adjusted.low,
        verdict_high=adjusted.high,
        hangs_on=adjusted.hangs_on,
    )
