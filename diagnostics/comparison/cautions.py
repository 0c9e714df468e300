"""What a reader has to know before trusting the verdicts: the rows of warnings.csv."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from diagnostics.comparison.contrasts import Case
from diagnostics.comparison.curves import Measured
from diagnostics.comparison.metrics import CATEGORY_MEAN
from diagnostics.comparison.verdicts import Verdict
from diagnostics.names import first_few

#: Percentages are 100 times their fractions, give or take a large effect.
_RATIOS = (20, 500)


@dataclass(frozen=True)
class Caution:
    kind: Literal["diverged", "ended_early", "units", "unequal_noise", "two_seeds", "meaning"]
    condition: str
    #: None if it concerns several.
    metric: str | None
    message: str


def cautions(
    measured: Measured, cases: Sequence[Case], verdicts: Sequence[Verdict]
) -> list[Caution]:
    found = [*_diverged(measured), *_ended_early(verdicts), *_units(cases), *_unequal_noise(cases)]
    return list(dict.fromkeys([*found, *_two_seeds(cases), *_meaning(measured)]))


def _meaning(measured: Measured) -> Iterator[Caution]:
    plan, metrics = measured.plan, measured.metrics.values()
    baseline = next(iter(plan.controls))
    asked = [m for m in metrics if m.primary or not (plan.primary or m.name in plan.exploratory)]
    if unknown := [m.name for m in asked if not (m.direction or m.name.endswith(CATEGORY_MEAN))]:
        text = (
            f"It is not known which way is better for {first_few(unknown, 5)}, so a difference is "
            f"only called Higher or Lower. Give each its direction, as in --direction "
            f"{shlex.quote(f'{unknown[0]}=lower')}, or under `comparison` in a study."
        )
        yield Caution("meaning", baseline, None, text)
    if not any(metric.primary for metric in metrics):
        text = (
            "No metric is primary, so every verdict is exploratory. A metric is primary by default "
            "only if its direction is known and it is not measured on training data. Name those "
            f"that the comparison is about with --primary: {first_few(measured.metrics, 5)}."
        )
        yield Caution("meaning", baseline, None, text)


def _diverged(measured: Measured) -> Iterator[Caution]:
    for name in measured.plan.controls:
        own = [one for one in measured.plan.diverged if one.condition == name]
        first = dict(sorted({(one.seed, one.step) for one in own}, reverse=True))
        if where := ", ".join(f"seed {seed} at step {first[seed]:,}" for seed in sorted(first)):
            what = (
                "has NaN for its last values, taken as divergence" if own[0].metric else "diverged"
            )
            metrics = ", ".join(sorted({str(one.metric) for one in own}))
            scope = "" if any(one.ends_run for one in own) else f" on {metrics}"
            text = (
                f"{name} {what} ({where}). Its contrasts use the checkpoints and seeds that it "
                f"reached, and it is not called Ahead, Stable or Recover{scope}."
            )
            yield Caution("diverged", name, None, text)


def _ended_early(verdicts: Sequence[Verdict]) -> Iterator[Caution]:
    short: dict[tuple[str, str | None], list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.stopped == "ended early":
            short.setdefault((verdict.condition, verdict.control), []).append(verdict)
    for (name, control), (first, *others) in short.items():
        text = (
            f"A run of {name} has no {first.metric} after step {first.stopped_at:,}, and {control} "
            f"has. It may have diverged, so it is not called Ahead. If it was meant to stop there, "
            "leave out the later rows."
        )
        yield Caution("ended_early", name, None if others else first.metric, text)


def _units(cases: Sequence[Case]) -> Iterator[Caution]:
    for case in cases:
        paired, metric = case.paired, case.metric
        if metric.name.endswith(CATEGORY_MEAN) or not (metric.ceiling or metric.basis != "known"):
            continue
        curves = {paired.condition: paired.values, paired.control: paired.control_values}
        ends = {name: curve[paired.steps[-1]].values() for name, curve in curves.items()}
        (small, low), (large, high) = sorted((fmean(own), name) for name, own in ends.items())
        values = [value for cell in curves[low].values() for value in cell.values()]
        in_range = min(values) >= 0 and max(values) <= 1 < large <= 100
        if in_range and not metric.spectral and _RATIOS[0] * small < large < _RATIOS[1] * small:
            text = (
                f"{metric.name} looks like percentages under {high} ({large:.3g}) and like "
                f"fractions under {low} ({small:.3g}). If so, their contrast is wrong: give both "
                "in one unit."
            )
            yield Caution("units", paired.condition, metric.name, text)


def _two_seeds(cases: Sequence[Case]) -> Iterator[Caution]:
    for paired in (case.paired for case in cases if case.metric.primary):
        sides = {paired.condition: paired.values, paired.control: paired.control_values}
        (fewer, name), (more, _) = sorted((len(c[paired.steps[-1]]), n) for n, c in sides.items())
        if fewer == 2 < more:
            text = (
                f"{name} has two seeds against more. If it is the noisier side, Welch's test then "
                "finds too many differences. Run a third seed."
            )
            yield Caution("two_seeds", name, None, text)


def _unequal_noise(cases: Sequence[Case]) -> Iterator[Caution]:
    for case in cases:
        paired = case.paired
        if not (case.shared and case.metric.primary):
            continue
        step = paired.steps[-1]
        pool = case.shared.at(step, list(paired.values[step]) if paired.by_seed else [])
        for name in sorted(pool.noisy if pool else ()):
            text = (
                f"The noise looks unequal: in {paired.metric}, {name} varies much more between "
                "seeds than the other conditions do. Its contrasts use their own noise, and the "
                "others' intervals may be wider for it. See whether the findings stand with noise "
                "set to own."
            )
            yield Caution("unequal_noise", name, paired.metric, text)
