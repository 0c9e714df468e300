"""The check that all the runs of a contrast were scored alike."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from diagnostics.runs.checks import Outcome
from diagnostics.runs.record import RunRecord, Scoring

#: Scores that differ in these are of the same questions, and may still differ a little.
_MINOR = ("precision", "harness")
#: What a result file has to state. A study states its `questions` themselves.
_STATED = ("shots", "limit", "version")


def scoring_check(runs: Sequence[RunRecord]) -> tuple[Outcome, list[str]]:
    """With a note of each minor difference."""
    by_task: dict[str, list[Scoring]] = defaultdict(list)
    sides: dict[str, set[object]] = defaultdict(set)
    is_one = len({run.condition for run in runs}) == 1
    for run in runs:
        for one in run.scoring:
            by_task[one.task].append(one)
            sides[one.task].add(run.key if is_one else run.condition)
    differences = _scored_apart(by_task)
    notes = [f"Not scored alike: {differences.pop(key)}" for key in _MINOR if key in differences]
    if differences:
        remedy = "Score them alike, or keep only the other tasks with `metrics`."
        if all(run.provenance for run in runs):
            remedy = "Give the studies the same benchmark or two names for it, and run `dvc repro`."
        return ("failed", " ".join([*differences.values(), remedy])), notes
    shared = [task for task, own in sides.items() if len(own) > 1]
    doubts = [f"{run.name} has no result files." for run in runs if not run.scoring]
    doubts += [*notes, *["No task was scored on both sides."] * (not shared)]
    for task in shared:
        keys = dict.fromkeys(key for one in by_task[task] for key in one.settings)
        needed = [*([] if "questions" in keys else _STATED), *keys]
        doubts += [
            f"{one.source} does not state the {key} of {task}."
            for one in by_task[task]
            for key in needed
            if key not in one.settings
        ][:1]
    if doubts:
        return ("unknown", doubts[0]), notes
    return ("passed", f"They agree on all {len(shared):,} tasks that both sides have."), notes


def _scored_apart(by_task: Mapping[str, Sequence[Scoring]]) -> dict[str, str]:
    """By each setting that has two values for one task, a sentence on it."""
    found: dict[str, list[str]] = defaultdict(list)
    for task, own in by_task.items():
        sources: dict[str, dict[str, str]] = defaultdict(dict)
        for one in own:
            for key, value in one.settings.items():
                sources[key].setdefault(value, one.source)
        for key, values in sources.items():
            if len(values) > 1:
                (a, first), (b, second), *_ = values.items()
                found[key].append(f"{task} has {key} {a} in {first}, but {b} in {second}")
    return {
        key: own[0] + (f"; so do {len(own) - 1:,} more tasks." if own[1:] else ".")
        for key, own in found.items()
    }
