"""What a reader has to know before trusting the verdicts: the rows of warnings.csv."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from diagnostics.effects.contrasts import Case
from diagnostics.effects.curves import Measured
from diagnostics.effects.verdicts import Verdict
from diagnostics.runs.metrics import CATEGORY_MEAN, is_loss
from diagnostics.statistics.outliers import Outlier
from shadows_core.errors import first_few

#: Percentages are 100 times their fractions, give or take a large effect.
_RATIOS = (20, 500)
_ADVICE = re.compile(r" The contrast with a matched placebo.*? adds one\)\.")
_REMEDY = re.compile(r" (The contrast with a matched|To control for it|To tell the two apart).*")


@dataclass(frozen=True)
class WarningRow:
    kind: Literal[
        "diverged", "ended_early", "steps", "stalled", "outlying", "units", "meaning", "design"
    ]
    condition: str
    #: None if it concerns several.
    metric: str | None
    message: str


def warning_rows(
    measured: Measured, cases: Sequence[Case], verdicts: Sequence[Verdict]
) -> list[WarningRow]:
    found = [*_diverged(measured), *_ended_early(verdicts), *_other_steps(measured, verdicts)]
    found += [*_outlying(measured), *_units(cases)]
    return list(dict.fromkeys([*found, *_meaning(measured)]))


def _meaning(measured: Measured) -> Iterator[WarningRow]:
    plan, metrics = measured.plan, measured.metrics.values()
    baseline = next(iter(plan.controls))
    asked = [m for m in metrics if m.primary or not (plan.primary or m.name in plan.exploratory)]
    if unknown := [m.name for m in asked if not (m.direction or m.name.endswith(CATEGORY_MEAN))]:
        text = (
            f"It is not known which way is better for {first_few(unknown, 5)}, so a difference is "
            f"only called Higher or Lower. Give each its direction, as in --direction "
            f"{shlex.quote(f'{unknown[0]}=lower')}, or under `comparison` in a study."
        )
        yield WarningRow("meaning", baseline, None, text)
    if not any(metric.primary for metric in metrics):
        text = (
            "No metric is primary, so every verdict is exploratory. A metric is primary by default "
            "only if its direction is known and it is not measured on training data. Name those "
            f"that the comparison is about with --primary: {first_few(measured.metrics, 5)}."
        )
        yield WarningRow("meaning", baseline, None, text)


def _diverged(measured: Measured) -> Iterator[WarningRow]:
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
            yield WarningRow("diverged", name, None, text)


def _ended_early(verdicts: Sequence[Verdict]) -> Iterator[WarningRow]:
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
        yield WarningRow("ended_early", name, None if others else first.metric, text)


def _other_steps(measured: Measured, verdicts: Sequence[Verdict]) -> Iterator[WarningRow]:
    for one in verdicts:
        if one.primary and one.control and one.step and not one.stopped:
            ours, theirs = (measured.last_step(one.metric, n) for n in (one.condition, one.control))
            if ours > one.step:
                text = (
                    f"{one.condition} ends at step {ours:,} and {one.control} at step {theirs:,}, "
                    f"so they are compared at step {one.step:,}, the last that both have. To "
                    "compare their ends, score both at the same last step."
                )
                yield WarningRow("steps", one.condition, None, text)


def _outlying(measured: Measured) -> Iterator[WarningRow]:
    """For each condition, by the first metric that shows each of its runs."""
    groups: dict[tuple[str, str], list[Outlier]] = {}
    for one in {(o.condition, o.seed): o for o in reversed(measured.outliers)}.values():
        groups.setdefault((one.condition, one.metric), []).insert(0, one)
    for (name, metric), own in reversed(groups.items()):
        stalled = all(one.kind == "stalled" for one in own)
        least, *_, most = sorted(one.value for one in own * 2)
        runs = f"seed {own[0].seed} ends at {least:.4g}"
        if len(own) > 1:
            seeds = ", ".join(str(one.seed) for one in own)
            runs = f"seeds {seeds} end between {least:.4g} and {most:.4g}"
        text = (
            f"{name} {'stalled' if stalled else 'is unsteady'}: in {metric}, {runs}, against "
            f"{own[0].typical:.4g} for its other runs. No run is dropped, since the data may be "
            "the cause, but no effect that hangs on one is called."
        )
        if measured.plan.controls[name] is None and is_loss(metric):
            text += (
                " A baseline that stalls makes every contrast noisy: lengthen its warm-up or lower "
                "its learning rate."
            )
        yield WarningRow("stalled" if stalled else "outlying", name, metric, text)


def _units(cases: Sequence[Case]) -> Iterator[WarningRow]:
    for case in cases:
        paired, metric = case.paired, case.metric
        if metric.name.endswith(CATEGORY_MEAN) or is_loss(metric.name):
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
            yield WarningRow("units", paired.condition, metric.name, text)


def knowing_placebos(message: str, placebo: str | None, is_placebo: bool) -> str:
    """A corpus is made without knowing the study, so its confound may advise what is there."""
    if is_placebo:
        return _REMEDY.sub(" A matched placebo has the shift of its filter by design.", message)
    if placebo:
        control = f" The contrast with {placebo}, which has the same shift, controls for it."
        return _ADVICE.sub(lambda _: control, message)
    return message
