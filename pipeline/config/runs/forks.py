"""Where runs that begin alike part, by their settings alone.

This only says which states are worth keeping, and which run should go first. Whether a run may
take a state is decided by fingerprints of what it would train on.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations, takewhile

from pipeline.config.runs.table import Condition, RunTable
from pipeline.layout import Run
from shadows_core.fingerprint import fingerprint
from train.config import SCHEDULE_KEYS, TrainingConfig, learning_rate

#: A shorter prefix, as a share of the steps, is not worth the disk of a state.
_SHORTEST = 0.05

#: The first step of a condition's operations, and their fingerprint.
_Layer = tuple[int, str]


def kept_steps(table: RunTable, share_prefix: bool) -> dict[Run, tuple[int, ...]]:
    """The steps at which each run's state is kept, for the runs that have any."""
    steps: dict[Run, set[int]] = defaultdict(set)
    for one in table.conditions.values():
        for run in one.runs if one.keep_states else ():
            steps[run] |= set(map(one.step_at, one.keep_states)) - {one.first_step}
        start = one.trunk_here if one.reads == "tokens" else None
        if start and (
            start.optimizer or start.step not in table.conditions[start.condition].checkpoint_steps
        ):
            for seed in one.seeds:
                steps[start.run(seed)].add(start.step)
    wanted = {run: set(own) for run, own in steps.items()}
    for earlier, later, step in _forks(table) if share_prefix else ():
        # Only one of the two passes through the steps before the fork.
        before = wanted.get(earlier, set()) | wanted.get(later, set())
        for run in (earlier, later):
            steps[run] |= {step, *(own for own in before if own < step)}
    return {run: tuple(sorted(own)) for run, own in steps.items()}


def leaders(table: RunTable, runs: Collection[Run]) -> dict[Run, tuple[Run, int]]:
    """For each of these runs, the earlier one that it is alike for longest, and up to which step.

    A leader always comes earlier in the table, so waiting for leaders cannot go in a circle.
    """
    found: dict[Run, tuple[Run, int]] = {}
    for earlier, later, step in _forks(table):
        if earlier in runs and later in runs and (later not in found or step > found[later][1]):
            found[later] = earlier, step
    return found


def _forks(table: RunTable) -> Iterator[tuple[Run, Run, int]]:
    groups: dict[str, list[tuple[Condition, list[_Layer]]]] = defaultdict(list)
    for one in table.conditions.values():
        if one.reads == "tokens":
            layers = [
                (one.step_at(each.window[0]), fingerprint([each.data, each.window]))
                for each in table.lineage(one.name)
                if each.data
            ]
            rest = replace(one.training, **{k: getattr(TrainingConfig, k) for k in SCHEDULE_KEYS})
            at_first = [layer for layer in layers if layer[0] == one.first_step]
            beginning = [one.model, one.start, rest, learning_rate(one.training, 0), at_first]
            groups[fingerprint(beginning)].append((one, layers))
    for group in groups.values():
        for (earlier, theirs), (later, ours) in combinations(group, 2):
            alike = len(list(takewhile(lambda two: two[0] == two[1], zip(ours, theirs))))  # noqa: B905
            first, steps = later.first_step, later.training.steps
            rates = first + _steps_at_equal_rates(earlier.training, later.training)
            step = min([rates, *(start for start, _ in ours[alike:] + theirs[alike:])])
            if _SHORTEST * steps <= step - first < steps:
                for seed in (seed for seed in later.seeds if seed in earlier.seeds):
                    yield Run(earlier.name, seed), Run(later.name, seed), step


@cache
def _steps_at_equal_rates(one: TrainingConfig, other: TrainingConfig) -> int:
    steps = range(one.steps if one != other else 0)
    return next((s for s in steps if learning_rate(one, s) != learning_rate(other, s)), one.steps)
