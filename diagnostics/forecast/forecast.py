"""From rows of `condition, seed, params, tokens, metric, value` to the tables of a forecast."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from diagnostics.effects.config import Direction
from diagnostics.forecast import FEWEST_RUNGS
from diagnostics.forecast.blown_up import outliers
from diagnostics.forecast.decisions import called, further_runs, last_crossing, training_flops
from diagnostics.forecast.ladder import Ladder, distance, reach, rungs_of
from diagnostics.forecast.prediction import Prediction, pairs, predict
from diagnostics.forecast.scales import Array, Kind, Scale
from diagnostics.runs.metrics import default_metric, is_loss
from shadows_core.errors import InputError, first_few

MOST_CONDITIONS, MOST_POINTS, MOST_METRICS = 100, 250, 200
_RUNGS_DRAWN, _STEPS_BEYOND = 10, 6
#: Some pair must be this sure on the ladder's upper half for a metric to tell conditions apart.
_SEPARATES = 0.95
_HEADERS = {
    "forecasts": "condition metric params tokens value low high",
    "decisions": "condition rival metric probability call",
    "metrics": "metric direction status informative rungs reach signal_to_noise level_widening "
    "gap_widening",
    "backtests": "condition metric rungs_fitted params tokens observed value low high inside",
    "crossings": "condition rival metric params tokens leader_after beyond_ladder",
    "next_runs": "condition rival metric params tokens seeds chance flops target_runs",
    "curves": "condition metric params tokens value low high",
    "warnings": "message",
}
_RUN = ["condition", "seed", "params", "tokens"]
Rows = Iterator[tuple[str, tuple[Any, ...]]]


@dataclass(frozen=True, eq=False)
class Forecast:
    """The manual's page on forecasts describes each table."""

    forecasts: pd.DataFrame
    decisions: pd.DataFrame
    metrics: pd.DataFrame
    backtests: pd.DataFrame
    crossings: pd.DataFrame
    next_runs: pd.DataFrame
    curves: pd.DataFrame
    warnings: pd.DataFrame
    ladder: pd.DataFrame

    def tables(self) -> dict[str, pd.DataFrame]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def forecast(
    runs: pd.DataFrame,
    params: float,
    tokens: float,
    directions: Mapping[str, Direction] | None = None,
    confidence: float = 0.95,
) -> Forecast:
    directions = directions or {}
    usable, notes = _long_enough(runs.reset_index(drop=True), params)
    _check_limits(usable)
    usable, blown = _without_outliers(usable, directions)
    if blown:
        try:
            usable, short = _long_enough(usable, params)
        except InputError:
            remedy = "That leaves too few sizes to forecast from. Train those runs again."
            raise InputError(" ".join([*blown, remedy])) from None
        notes += blown + short
    found: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    found["warnings"] += [(note,) for note in notes]
    with threadpool_limits(1):  # the matrices are small
        for name, rows in usable.groupby("metric", sort=False):
            metric = _Metric(str(name), rows, directions.get(str(name)), params, tokens)
            for table, row in metric.rows(confidence):
                found[table].append(row)
    tables = {name: pd.DataFrame(found[name], columns=h.split()) for name, h in _HEADERS.items()}
    tables["warnings"] = tables["warnings"].drop_duplicates(ignore_index=True)
    return Forecast(**tables, ladder=usable.reset_index(drop=True))


class _Metric:
    def __init__(
        self, name: str, runs: pd.DataFrame, given: Direction | None, params: float, tokens: float
    ) -> None:
        self.name, self.order = name, list(runs["condition"].unique())
        self.direction = given or default_metric(name, 1.0, 1.0).direction
        self.scale = _scale_of(name, runs, given)
        self.ladder = Ladder.of(runs, self.scale)
        self.path, self.top = _path(self.ladder, np.log([params, tokens]))
        self.prediction = predict(self.ladder, self.scale.kind, self.path)
        self.reach = float(reach(self.ladder.points, self.path[-1:])[0])

    def rows(self, confidence: float) -> Rows:
        yield from self._values()
        probabilities = self.prediction.probabilities()
        if len(probabilities):
            yield from self._pairs(probabilities, confidence)
        yield from self._backtests()
        yield from self._status(probabilities[:, self.top // 2 : self.top + 1])
        yield from (("warnings", (message,)) for message in self._warnings())

    def _estimates(self, prediction: Prediction) -> Array:
        """By condition and target: the value, and the low and the high end of its interval."""
        ends = np.sort([self.scale.back(end) for end in prediction.interval()], axis=0)
        return np.stack([self.scale.back(prediction.mean), *ends], axis=-1)

    def _values(self) -> Rows:
        estimates = self._estimates(self.prediction)
        for condition in self.order:
            own = estimates[self.ladder.conditions.index(condition)]
            for point, values in zip(self.path, own, strict=True):
                yield "curves", (row := (condition, self.name, *_counts(point), *values))
            yield "forecasts", row

    def _pairs(self, probabilities: Array, confidence: float) -> Rows:
        names, rank = self.ladder.conditions, {name: i for i, name in enumerate(self.order)}
        calls, (leads, _) = called(probabilities[:, -1], confidence), self.prediction.leads()
        further = further_runs(self.prediction, self.top, confidence)
        # With no better direction, to lead is to be higher, whichever way the fit is turned.
        ahead, behind = ("better", "worse") if self.direction else ("higher", "lower")
        is_falling = not self.direction and self.scale.is_falling
        indices = list(zip(*pairs(len(names)), strict=True))
        ranks = [sorted(rank[names[i]] for i in pair) for pair in indices]
        for at in sorted(range(len(indices)), key=ranks.__getitem__):
            first, second = (names[i] for i in indices[at])
            pair = (*(self.order[i] for i in ranks[at]), self.name)
            is_turned = (pair[0] != first) != is_falling
            chance = 1 - probabilities[at, -1] if is_turned else probabilities[at, -1]
            call = "undecided" if not calls[at] else ahead if chance > 0.5 else behind
            yield "decisions", (*pair, chance, call)
            if crossing := last_crossing(leads[at], probabilities[at], self.path):
                point, first_leads = crossing
                beyond = point.sum() > self.path[self.top].sum()
                leader = first if first_leads != is_falling else second
                yield "crossings", (*pair, *_counts(point), leader, beyond)
            if not calls[at] and not self.prediction.at_chance:
                cost = further.flops[at], further.flops[at] / training_flops(self.path[-1])
                runs = *_counts(further.points[at]), further.seeds[at]
                yield "next_runs", (*pair, *runs, further.chance[at], *cost)

    def _backtests(self) -> Rows:
        for test in self.prediction.backtests:
            observed = self.scale.back(self.ladder.means[np.ix_(test.conditions, test.points)])
            estimates = self._estimates(test.prediction)
            for row, column in zip(*np.nonzero(np.isfinite(observed)), strict=True):
                seen, (value, low, high) = observed[row, column], estimates[row, column]
                who = self.ladder.conditions[test.conditions[row]], self.name, test.rungs
                where = _counts(self.ladder.points[test.points[column]])
                yield "backtests", (*who, *where, seen, value, low, high, low <= seen <= high)

    def _status(self, upper: Array) -> Rows:
        prediction, gaps = self.prediction, self.prediction.gaps
        separates = len(upper) and np.abs(upper - 0.5).max() >= _SEPARATES - 0.5
        if prediction.at_chance:
            status = "at chance"
        elif len(upper):
            status = "informative" if separates else "within noise"
        else:
            status = "informative" if prediction.trend else "within noise"
        noise = np.sqrt(gaps.seed_variance + gaps.point_variance)
        ratio = gaps.mean[:, self.top].std(ddof=1) / noise if len(upper) else np.nan
        verdict = self.name, self.direction, status, status == "informative"
        widening = prediction.level_factor, prediction.gap_factor
        yield "metrics", (*verdict, self.ladder.height, self.reach, ratio, *widening)

    def _warnings(self) -> Iterator[str]:
        points, target = self.ladder.points, self.path[-1]
        if not self.direction:
            yield (
                f"Which way is better for {self.name} is not known, so its pairs are called higher "
                f"or lower. Say which with --direction {self.name}=higher or =lower."
            )
        elif self.prediction.law.sign < 0:
            yield f"{self.name} gets worse with scale. Check its direction, and for overfitting."
        if self.reach > 2:
            yield (
                f"The target is {self.reach:.1f} times as far from the ladder as the ladder is "
                "long. Little can be decided at that distance: add a larger rung."
            )
        # The one direction in which a ladder moves says nothing of the one across it.
        _, spreads, axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
        aside = abs(float((target - points.mean(axis=0)) @ axes[-1]))
        if spreads[-1] / np.sqrt(len(points)) < 0.2 and aside > 0.5:
            yield (
                "The ladder does not vary parameters and tokens separately, and the target is off "
                "its line. How the gain divides between them is assumed, not measured: add a "
                "size with two token budgets."
            )


def _path(ladder: Ladder, target: Array) -> tuple[Array, int]:
    """Points up the ladder and on to the target, and the index of the last one on the ladder."""
    steps = []
    for rung in np.unique(np.linspace(0, ladder.height - 1, _RUNGS_DRAWN).round()):
        points = ladder.points[ladder.rungs == rung]
        steps.append(points[np.abs(np.diff(points - target)[:, 0]).argmin()])
    below = [point for point in steps if point.sum() < target.sum() - 1e-9]
    if not below or not distance(ladder.points, target[None])[0]:
        return np.array([*below, target]), len(below)
    beyond = np.linspace(below[-1], target, _STEPS_BEYOND + 1)[1:]
    return np.array([*below, *beyond]), len(below) - 1


def _counts(point: Array) -> tuple[float, ...]:
    """Parameters and tokens from their logarithms, without the error of rounding."""
    counts = [float(f"{count:.13g}") for count in np.exp(point)]
    return tuple(round(count) if 1000 < count < 2**62 else count for count in counts)


def _scale_of(name: str, runs: pd.DataFrame, given: Direction | None) -> Scale:
    """A metric with no better direction is fitted the way that it moves with scale."""
    values, direction = runs["value"], given or default_metric(name, 1.0, 1.0).direction
    trend = np.cov((runs["params"] * 1.0 * runs["tokens"]).rank(), values.rank())[0, 1]
    higher = direction == "higher" if direction else bool(trend >= 0)
    return Scale.of(values.to_numpy(float), higher, _named(name))


def _named(name: str) -> Kind:
    words = set(re.split(r"[^a-z0-9]+", name.rpartition("/")[2].lower()))
    known = default_metric(name, 1.0, 1.0)
    if words & {"perplexity", "ppl"}:
        return "perplexity"
    rising = known.direction == "higher" and known.basis == "known"
    return "accuracy" if rising or words & {"error", "wer", "cer"} else "other"


def _long_enough(runs: pd.DataFrame, params: float) -> tuple[pd.DataFrame, list[str]]:
    """Without the curves that have too few rungs, and a note on those.

    Where the target is as large as all the runs, their token budgets are the rungs.
    """
    sizes = np.log(runs["params"].to_numpy(float))
    by_tokens = not rungs_of(np.r_[sizes, np.log(params)]).max()
    rung = rungs_of(np.log(runs["tokens"].to_numpy(float)) if by_tokens else sizes)
    rungs = runs.assign(rung=rung).groupby(["condition", "metric"])["rung"].transform("nunique")
    what = "token budgets" if by_tokens else "model sizes"
    if runs.empty or rungs.max() < FEWEST_RUNGS:
        raise InputError(
            f"The ladder is too short: no condition has more than {rungs.max()} of the "
            f"{FEWEST_RUNGS} {what} that a forecast needs, two to fit and one to test the fit. "
            "Add runs at other sizes, each at least twice the one before."
        )
    short = runs[rungs < FEWEST_RUNGS]
    lacking: dict[str, list[str]] = {}
    for condition, own in short.groupby("condition", sort=False)["metric"]:
        lacking.setdefault(first_few(own, 5), []).append(str(condition))
    notes = [
        f"Left out for {metrics}, with fewer than {FEWEST_RUNGS} {what}: {first_few(names, 5)}."
        for metrics, names in lacking.items()
    ]
    return runs[rungs >= FEWEST_RUNGS], notes


def _without_outliers(
    runs: pd.DataFrame, directions: Mapping[str, Direction]
) -> tuple[pd.DataFrame, list[str]]:
    """Without the runs that blew up and the curves that end in them, and a note on each."""
    found = [
        outliers(rows, _scale_of(str(name), rows, directions.get(str(name))))
        for name, rows in runs.groupby("metric", sort=False)
    ]
    rows = runs.join(pd.concat(found)).assign(compute=runs["params"] * 1.0 * runs["tokens"])
    is_out, losses = rows["expected"].notna(), rows["metric"].map(is_loss).astype(bool)
    # A run's losses tell best whether it blew up, and so speak for its other metrics.
    share = is_out.astype(float).where(losses).groupby([rows[k] for k in _RUN]).transform("mean")
    rows["out"] = (share >= 0.5) | (is_out & (share.isna() | rows["seeds_disagree"].eq(True)))
    notes = []
    for _, own in rows[rows["out"]].groupby(_RUN, sort=False):
        run = own.dropna(subset="expected").iloc[0]
        notes.append(
            f"{run['condition']}, seed {run['seed']}, at {run['params']:,.0f} parameters and "
            f"{run['tokens']:,.0f} tokens has {run['metric']} {run['value']:.4g}, where the other "
            f"runs suggest {run['expected']:.4g}. It is taken to have blown up or to be "
            f"mismeasured, and is left out of {first_few(own['metric'], 3)}."
        )
    kept, broken = ~rows["out"], defaultdict(list)
    for (condition, metric), own in rows.groupby(["condition", "metric"], sort=False):
        if own["out"].any() and _breaks_down(own):
            kept[own.index] = False
            broken[condition].append(str(metric))
    notes += [
        f"{condition} is not forecast for {first_few(metrics, 3)}: every run at its largest size "
        "is left out, so it may break down at scale. Train that size again or, to forecast from "
        "the smaller runs alone, remove its rows."
        for condition, metrics in broken.items()
    ]
    return runs[kept], notes


def _breaks_down(curve: pd.DataFrame) -> bool:
    """Whether a curve's top is lost to more than an accident: one run, far from all the others."""
    top, sound = curve[curve["compute"] == curve["compute"].max()], curve[~curve["out"]]
    within = top["value"].between(sound["value"].min(), sound["value"].max())
    return bool(top["out"].all() and (len(top) > 1 or (within & top["expected"].notna()).any()))


def _check_limits(runs: pd.DataFrame) -> None:
    points = len(runs.drop_duplicates(["params", "tokens"]))
    for count, most, what, remedy in (
        (runs["condition"].nunique(), MOST_CONDITIONS, "conditions", "Keep the likeliest."),
        (runs["metric"].nunique(), MOST_METRICS, "metrics", "Choose some with --metric."),
        (points, MOST_POINTS, "pairs of params and tokens", "Keep each run's last checkpoint."),
    ):
        if count > most:
            raise InputError(f"A forecast takes up to {most} {what}, not {count:,}. {remedy}")
