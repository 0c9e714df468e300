"""What a model did on each item, and the scores that follow."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from diagnostics.benchmarks.frozen import OTHER_WORDINGS, Form


@dataclass(frozen=True)
class Measure:
    """One item's part in a metric."""

    value: float
    #: What guessing would give, where that is known.
    chance: float | None = None
    #: Bits per byte weighs an item by its bytes.
    weight: float = 1.0


@dataclass(frozen=True)
class Outcome:
    id: str
    measures: Mapping[str, Measure]
    kind: str = ""
    form: Form = "trained"
    truncated: bool = False
    straddled: bool = False
    unfinished: bool = False
    #: Kept with the item and not averaged: log-likelihoods, generated text.
    details: Mapping[str, Any] = field(default_factory=dict)

    def merged(self, other: "Outcome") -> "Outcome":
        """With what a second way of scoring found of the same item. Ours wins a clash."""
        return replace(
            self,
            measures={**self.measures, **other.measures} | dict(self.measures),
            truncated=self.truncated or other.truncated,
            straddled=self.straddled or other.straddled,
            unfinished=self.unfinished or other.unfinished,
            details={**other.details, **self.details},
        )

    def record(self) -> dict[str, Any]:
        flags = {name: getattr(self, name) for name in FLAGS}
        values = {name: measure.value for name, measure in self.measures.items()}
        if per_byte := next(filter(is_per_byte, self.measures), None):
            values["bytes"] = self.measures[per_byte].weight
        return {
            "id": self.id,
            "kind": self.kind,
            "form": self.form,
            **values,
            **flags,
            **self.details,
        }


#: What can happen to an item that a reader of its score must know; each is counted.
FLAGS = ("truncated", "straddled", "unfinished")


@dataclass(frozen=True)
class Score:
    metric: str
    value: float
    stderr: float | None
    items: int
    chance: float | None = None
    truncated: int = 0
    straddled: int = 0
    unfinished: int = 0
    #: Empty for the whole benchmark.
    kind: str = ""
    #: Where a harness task states it.
    higher_is_better: bool | None = None


@dataclass(frozen=True)
class Result:
    scores: Sequence[Score]
    outcomes: Sequence[Outcome]

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> "Result":
        """The scores of the whole, then of each kind of item if there are several."""
        outcomes = _with_wording_gaps(outcomes)
        scores = summarise(outcomes)
        kinds = sorted({outcome.kind for outcome in outcomes} - {""})
        for kind in kinds if len(kinds) > 1 else []:
            of_kind = summarise([outcome for outcome in outcomes if outcome.kind == kind])
            scores += [replace(score, kind=kind) for score in of_kind]
        return cls(scores, outcomes)


def weighted_mean(values: Sequence[float], weights: Sequence[float]) -> tuple[float, float | None]:
    """The mean and its standard error, with items as the independent units.

    The error is the delta method's for a ratio of sums; with equal weights it is s / sqrt(n).
    """
    x, w, n = np.asarray(values, float), np.asarray(weights, float), len(values)
    mean = float(np.sum(w * x) / w.sum())
    if n < 2:
        return mean, None
    return mean, math.sqrt(n / (n - 1) * np.sum((w * (x - mean)) ** 2)) / float(w.sum())


def count_flags(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {name: sum(getattr(outcome, name) for outcome in outcomes) for name in FLAGS}


def is_per_byte(metric: str) -> bool:
    """Whether its items weigh as much as they have bytes."""
    return metric.endswith("bits_per_byte")


def score_name(metric: str, form: Form) -> str:
    return metric if form == "trained" else f"{metric}_{form}"


def summarise(outcomes: Iterable[Outcome]) -> list[Score]:
    """One score a metric and form."""
    members: dict[tuple[Form, str], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        for metric in outcome.measures:
            members[outcome.form, metric].append(outcome)
    scores = []
    for (form, metric), group in members.items():
        measures = [outcome.measures[metric] for outcome in group]
        weights = [measure.weight for measure in measures]
        value, stderr = weighted_mean([measure.value for measure in measures], weights)
        chances = [measure.chance for measure in measures if measure.chance is not None]
        chance = weighted_mean(chances, weights)[0] if len(chances) == len(group) else None
        name = score_name(metric, form)
        scores.append(Score(name, value, stderr, len(group), chance, **count_flags(group)))
    return scores


def _with_wording_gaps(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Taken item by item, so that the gap's error leaves out how hard each item is."""
    others: dict[str, list[float]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.form in OTHER_WORDINGS and "logprob" in outcome.measures:
            others[outcome.id].append(outcome.measures["logprob"].value)
    result = []
    for outcome in outcomes:
        if outcome.form == "trained" and (own := others.get(outcome.id)):
            gap = outcome.measures["logprob"].value - sum(own) / len(own)
            outcome = replace(
                outcome, measures={**outcome.measures, "wording_gap": Measure(gap, 0)}
            )
        result.append(outcome)
    return result
