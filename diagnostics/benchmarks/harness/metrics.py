"""A harness task's own metrics, aggregated as the harness does it."""

import math
import random
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lm_eval.api.metrics import mean

from diagnostics.benchmarks.result_files import Metric, metric_name
from diagnostics.benchmarks.scoring.outcomes import (
    FLAGS,
    Outcome,
    Score,
    count_flags,
    weighted_mean,
)

_RESAMPLES = 200
_ACCURACY = re.compile(r"acc|exact_match")


@dataclass(frozen=True)
class Judged:
    outcome: Outcome
    #: Not always numbers: a corpus-level metric such as BLEU keeps the texts.
    values: Mapping[Metric, Any]
    #: Of being right by guessing.
    chance: float | None


def task_scores(task: Any, judged: Sequence[Judged]) -> dict[Metric, Score]:
    metrics = list(dict.fromkeys(metric for each in judged for metric in each.values))
    scores = {}
    for metric in metrics:
        members = [each for each in judged if metric in each.values]
        values = [each.values[metric] for each in members]
        aggregate = task.aggregation().get(metric[0], mean)
        chances = [each.chance for each in members if each.chance is not None]
        # TruthfulQA's "acc" is a share of probability, and so not a matter of right or wrong.
        is_accuracy = _ACCURACY.match(metric[0]) and all(value in (0, 1) for value in values)
        has_chance = is_accuracy and len(chances) == len(members)
        scores[metric] = Score(
            metric=metric_name(metric, metrics),
            value=float(aggregate(values)),
            stderr=_stderr(aggregate, values),
            items=len(members),
            chance=statistics.fmean(chances) if has_chance else None,
            higher_is_better=_stated(task.higher_is_better().get(metric[0])),
            **count_flags([each.outcome for each in members]),
        )
    return scores


def _stated(*ways: object) -> bool | None:
    """The direction that all of these give, if they agree."""
    return ways[0] if isinstance(ways[0], bool) and ways.count(ways[0]) == len(ways) else None


def _stderr(aggregate: Callable[[list[Any]], float], values: list[Any]) -> float | None:
    if len(values) < 2:
        return None
    if aggregate is mean:
        return weighted_mean(values, [1] * len(values))[1]
    rng = random.Random(0)
    resampled = [float(aggregate(rng.choices(values, k=len(values)))) for _ in range(_RESAMPLES)]
    return statistics.stdev(resampled) if all(map(math.isfinite, resampled)) else None


def combined_scores(tasks: Mapping[str, Mapping[Metric, Score]], group: Any) -> list[Score]:
    """The benchmark's scores, then each subtask's.

    A group is aggregated by its own rule. A metric that it has no rule for, and any metric of a
    tag, is the plain mean over the subtasks.
    """
    if len(tasks) == 1:
        return list(next(iter(tasks.values())).values())
    ruled = group.aggregate({name: _as_results(s) for name, s in tasks.items()}) if group else {}
    metrics = list(dict.fromkeys(metric for scores in tasks.values() for metric in scores))
    whole = []
    for metric in metrics:
        parts = [scores[metric] for scores in tasks.values() if metric in scores]
        score = _plain_mean(metric_name(metric, metrics), parts)
        if (value := ruled.get(",".join(metric))) is not None:
            stderr = ruled.get("_stderr,".join(metric))
            score = replace(score, value=value, stderr=None if stderr == "N/A" else stderr)
        whole.append(score)
    return whole + [
        replace(s, kind=name) for name, scores in tasks.items() for s in scores.values()
    ]


def _as_results(scores: Mapping[Metric, Score]) -> dict[str, Any]:
    results: dict[str, Any] = {"sample_len": max(score.items for score in scores.values())}
    for metric, score in scores.items():
        results[",".join(metric)] = score.value
        results["_stderr,".join(metric)] = "N/A" if score.stderr is None else score.stderr
    return results


def _plain_mean(name: str, parts: Sequence[Score]) -> Score:
    errors = [part.stderr for part in parts if part.stderr is not None]
    chances = [part.chance for part in parts if part.chance is not None]
    flags: dict[str, Any] = {flag: sum(getattr(part, flag) for part in parts) for flag in FLAGS}
    return Score(
        metric=name,
        value=statistics.fmean(part.value for part in parts),
        stderr=math.hypot(*errors) / len(parts) if len(errors) == len(parts) else None,
        items=sum(part.items for part in parts),
        chance=statistics.fmean(chances) if len(chances) == len(parts) else None,
        higher_is_better=_stated(*(part.higher_is_better for part in parts)),
        **flags,
    )
