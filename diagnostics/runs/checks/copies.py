"""Runs and checkpoints that are copies of others, or descend from them, and would count twice."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from diagnostics.runs.checks import RERUN, Outcome, worst_first
from diagnostics.runs.metrics import is_loss
from diagnostics.runs.record import RunRecord
from shadows_core.errors import first_few
from shadows_core.fingerprint import fingerprint

#: Fewer scores than this can agree by chance. A loss of six digits or more counts as several.
TELLING_SCORES, _PRECISE_LOSS = 10, 5
#: A run that has lost all likeness to its step 0 by this step did not start there.
_EARLY_STEPS = 1000


def independent_seeds(run: RunRecord, siblings: Sequence[RunRecord]) -> Outcome | None:
    outcomes = [_apart_from_seed(run, other) for other in siblings]
    return min(outcomes, key=lambda outcome: worst_first(outcome[0]), default=None)


def _apart_from_seed(run: RunRecord, other: RunRecord) -> Outcome:
    seed = f"seed {other.seed}"
    remedy = "Drop one." if run.provenance else "Check its paths, or drop one."
    if run.provenance and run.batches and run.hashes == other.hashes:
        message = f"It has the initial weights and batches of {seed}, and so is no further evidence"
        return "failed", f"{message}. {remedy}"
    if steps := _steps_shared(run, other):
        return "failed", f"At step {steps[0]:,} it has the very weights of {seed}. {remedy}"
    for one, trunk in ((run, other), (other, run)):
        if _started_elsewhere(one) and _are_related(_later_sample(one), _later_sample(trunk)):
            message = f"Seed {one.seed} goes on from the weights of seed {trunk.seed}"
            return "failed", f"{message}, and not from its own step 0. {remedy}"
    shared = [key for key in run.scores if key in other.scores and key[0] > run.first_step]
    is_equal = bool(shared) and all(run.scores[key] == other.scores[key] for key in shared)
    same_files = run.scoring and not run.provenance and run.scoring == other.scoring
    if is_equal and (same_files or are_telling((key[1], run.scores[key]) for key in shared)):
        return "failed", f"It has the very scores of {seed}. {remedy}"
    in_both = any(step and step in other.weights for step in run.weights)
    if run.provenance or (shared and not is_equal) or in_both:
        return "passed", "It is another run than each earlier seed."
    return "unknown", f"No score or checkpoint of a common step tells it from {seed}."


def _steps_shared(run: RunRecord, other: RunRecord) -> list[int]:
    """Where its trained weights are those of the other, at any of that one's steps."""
    start = run.weights.get(run.first_step)
    trained = {step: own for step, own in run.weights.items() if step > run.first_step}
    theirs = set(other.weights.values())
    return sorted(s for s, own in trained.items() if own in theirs and own != start)


def are_telling(scores: Iterable[tuple[str, float]]) -> bool:
    """Whether two runs cannot have all these scores in common by chance."""
    is_precise = (is_loss(name) and float(f"{value:.5g}") != value for name, value in scores)
    return sum(_PRECISE_LOSS if one else 1 for one in is_precise) >= TELLING_SCORES


def _copies(run: RunRecord) -> list[list[int]]:
    """Each group of steps with the same weights."""
    return _alike(run.weights, run.first_step)


def _repeats(run: RunRecord) -> list[list[int]]:
    """Those, and the steps with no checkpoint whose result files have the same scores."""
    tasks = tuple({f"{one.task}/" for one in run.scoring})
    by_step: dict[int, dict[str, float]] = defaultdict(dict)
    for (step, name), value in run.scores.items():
        if step not in run.weights and name.startswith(tasks):
            by_step[step][name] = value
    results = {
        step: fingerprint(own)
        for step, own in by_step.items()
        # Untrained models score 0 on many tasks, so each value counts once.
        if are_telling({value: (name, value) for name, value in own.items()}.values())
    }
    return _alike({**run.weights, **results}, run.first_step)


def _alike(fingerprints: Mapping[int, str], first_step: int) -> list[list[int]]:
    """The groups of steps with one fingerprint. A warm-up's first update changes nothing."""
    groups: dict[str, list[int]] = defaultdict(list)
    for step in sorted(fingerprints):
        groups[fingerprints[step]].append(step)
    first_update = [first_step, first_step + 1]
    return [steps for steps in groups.values() if len(steps) > 1 and steps != first_update]


def distinct_checkpoints(run: RunRecord) -> Outcome:
    if run.provenance and run.provenance.checkpoint_files:
        return "passed", "Training took the fingerprint of each as it wrote it."
    if copies := _copies(run):
        remedy = RERUN if run.provenance else "Check the files, or narrow `checkpoints`."
        return "failed", f"Its steps {_listed(copies[0])} have the very same weights. {remedy}"
    if len(run.weights) < 2:
        return "unknown", "That needs two of its checkpoints."
    return "passed", f"None of its {len(run.weights):,} checkpoints is a copy."


def _later_sample(run: RunRecord) -> Mapping[str, Any]:
    return next((own for step, own in sorted(run.weight_samples.items()) if step), {})


def _are_related(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool | None:
    """Whether the median correlation of their matrices is five standard errors above 0."""
    names = [name for name in ours if name in theirs and len(ours[name]) == len(theirs[name])]
    if not names:
        return None
    error = math.sqrt(math.pi / 2 / sum(len(ours[name]) for name in names))
    return median(float(ours[name] @ theirs[name]) for name in names) > min(5 * error, 0.5)


def descends_from_start(run: RunRecord) -> bool | None:
    """None without samples of its weights at step 0 and at a later one."""
    return _are_related(run.weight_samples.get(0, {}), _later_sample(run))


def _started_elsewhere(run: RunRecord) -> bool:
    """Later, weight decay too can wipe out all likeness to step 0."""
    is_related = descends_from_start(run)
    return is_related is False and not run.provenance and max(run.weight_samples) <= _EARLY_STEPS


def steps_left_out(run: RunRecord, siblings: Sequence[RunRecord]) -> set[int]:
    """The checkpoints that would count twice, and a step 0 that is not where the run started."""
    steps = {step for group in _repeats(run) for step in group[:-1]} - {run.first_step}
    steps.update(step for other in siblings for step in _steps_shared(run, other))
    return steps | {0} if _started_elsewhere(run) else steps


def notes(run: RunRecord, siblings: Sequence[RunRecord]) -> Iterator[tuple[str, str]]:
    for steps in _repeats(run):
        what = "weights" if steps in _copies(run) else "scores, as copies of a checkpoint have"
        message = f"Its steps {_listed(steps)} have the very same {what}."
        yield "identical_checkpoints", f"{message} Only the last of them is compared."
    if _started_elsewhere(run):
        message = f"Its weights at step {max(run.weight_samples):,} bear no likeness to its step 0"
        yield (
            "other_start",
            f"{message}, so it started elsewhere. No change is measured from there.",
        )
    for other in siblings:
        if _are_related(_later_sample(run), _later_sample(other)):
            message = f"It descends from the same weights as seed {other.seed}, so the interval"
            yield "shared_start", f"{message} leaves out the noise that other weights would bring."
            break


def _listed(steps: Sequence[int]) -> str:
    return first_few(map(str, steps), 8)
