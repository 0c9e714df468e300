"""A category's score: the plain mean of its benchmarks."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean

import pandas as pd

from diagnostics.runs.metrics import CATEGORY_MEAN, Metric, form_of, score_name
from diagnostics.statistics.pairing import Controls, families

# A benchmark with several metrics counts once, with the first of these that it has.
_HEADLINES = ("acc", "exact_match", "f1", "acc_norm", "bits_per_byte")


@dataclass(frozen=True)
class Member:
    """A benchmark's place in a category, among the conditions of one baseline."""

    control: str
    category: str
    benchmark: str
    metric: str
    #: The metric that holds the category's mean. None if its benchmarks point different ways.
    mean: str | None


def members(
    measurements: pd.DataFrame, controls: Controls, metrics: Mapping[str, Metric]
) -> list[Member]:
    scores = measurements[measurements["category"] != ""]
    # In a table with no benchmarks, each metric of a category stands for one.
    scores = scores.assign(benchmark=scores["benchmark"].mask(lambda b: b == "", scores["metric"]))
    found = []
    for control, conditions in families(controls).items():
        ours = scores[scores["condition"].isin(conditions)]
        for category, rows in ours.groupby("category", sort=False):
            headlines = {
                str(benchmark): min(names.unique(), key=_preference)
                for benchmark, names in rows.groupby("benchmark", sort=False)["metric"]
            }
            one_way = len({metrics[name].direction for name in headlines.values()}) == 1
            mean = score_name(str(category), CATEGORY_MEAN) if one_way else None
            found += [Member(control, str(category), *pair, mean) for pair in headlines.items()]
    return found


def likelihood_mean(category: str) -> str:
    """The metric that holds a category's mean with bits per byte standing for each benchmark."""
    return score_name(score_name(category, "bits_per_byte"), CATEGORY_MEAN)


def by_likelihood(found: list[Member], metrics: Mapping[str, Metric]) -> list[Member]:
    """For categories of instructions, whose accuracy can sit still while the likelihood moves."""
    groups: dict[tuple[str, str], list[Member]] = {}
    for one in found:
        name = score_name(one.benchmark, "bits_per_byte")
        if form_of(one.category) and one.metric != name:
            member = replace(one, metric=name, mean=likelihood_mean(one.category))
            groups.setdefault((one.control, one.category), []).append(member)
    sizes = Counter((one.control, one.category) for one in found)
    # A mean over some of a category's benchmarks would pass for the mean over all.
    return [
        member
        for key, own in groups.items()
        if sum(one.metric in metrics for one in own) == sizes[key]
        for member in own
    ]


def category_means(
    measurements: pd.DataFrame, controls: Controls, found: list[Member]
) -> list[pd.DataFrame]:
    """Further measurements. A checkpoint that lacks one of the benchmarks gets no mean."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for member in found:
        if member.mean:
            key = (member.control, member.category, member.mean)
            groups.setdefault(key, []).append(member.metric)
    means = []
    for (control, category, mean), names in groups.items():
        ours = measurements["condition"].isin(families(controls)[control])
        rows = measurements[ours & measurements["metric"].isin(names)]
        cells = rows.groupby(["condition", "seed", "step"], sort=False)["value"]
        whole = cells.mean()[cells.count() == len(names)].reset_index()
        means.append(whole.assign(metric=mean, category=category, benchmark=""))
    return means


def category_metrics(found: list[Member], metrics: Mapping[str, Metric]) -> list[Metric]:
    """A mean has the direction of its benchmarks, and the mean of their tolerances."""
    parts: dict[str, list[Metric]] = {}
    for member in found:
        if member.mean:
            parts.setdefault(member.mean, []).append(metrics[member.metric])
    return [
        Metric(
            name,
            own[0].direction,
            round(fmean(metric.tolerance for metric in own), 12),
            basis="known" if own[0].direction else "unknown",
            ceiling=own[0].ceiling if len({metric.ceiling for metric in own}) == 1 else None,
        )
        for name, own in parts.items()
    ]


def _preference(name: str) -> tuple[int, str]:
    kind = name.rpartition("/")[2]
    # The harness adds the name of a task's filter: exact_match_strict_match.
    kind = "exact_match" if kind.startswith("exact_match_") and not form_of(kind) else kind
    return _HEADLINES.index(kind) if kind in _HEADLINES else len(_HEADLINES), name
