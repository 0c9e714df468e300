"""Benchmarks from test items: each task as trained, reworded, and with its images shuffled."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from data_interventions.instructions.config import PROMPT
from data_interventions.instructions.example import Example
from shadows_core.errors import InputError, nearest

#: Further tasks are scored together, as `other`.
MOST_TASKS = 40
_NAME_CHARACTERS = 48
#: For a task with no rewordings of its own.
_FRAMES = (
    "Here is something that I would like you to do. {prompt}",
    "{prompt} That is your task; reply below.",
)


@dataclass(frozen=True)
class InstructionBenchmark:
    name: str
    category: str
    items: Sequence[Example]


def benchmarks_of(
    test: Sequence[Example],
    unseen: Sequence[Example],
    rewordings: Mapping[str, Sequence[str]],
    limit: int,
    seed: int,
) -> Iterator[InstructionBenchmark]:
    tasks = sorted({example.task for example in test})
    for task in rewordings:
        if task not in tasks:
            raise InputError(
                f'instructions.rewordings has "{task}", but no test item is of that task.'
                f"{nearest(task, tasks)} The tasks are {', '.join(tasks[:MOST_TASKS])}."
            )
    for name, items in _by_task(test, limit, seed).items():
        categories = Counter(_slug(item.category) or "instructions" for item in items)
        category = categories.most_common(1)[0][0]
        reworded = [_reworded(item, at, rewordings) for at, item in enumerate(items)]
        yield InstructionBenchmark(f"{name}_trained", f"{category}_trained", items)
        yield InstructionBenchmark(f"{name}_reworded", f"{category}_reworded", reworded)
        if len(shown := [item for item in items if item.image]) > 1:
            yield InstructionBenchmark(
                f"{name}_shuffled", "images_shuffled", _with_other_images(shown, seed)
            )
    for name, items in _by_task(unseen, limit, seed).items():
        yield InstructionBenchmark(f"{name}_unseen", "tasks_unseen", items)


def _by_task(examples: Sequence[Example], limit: int, seed: int) -> dict[str, list[Example]]:
    names = [_slug(example.task) or "task" for example in examples]
    largest = {name for name, _ in Counter(names).most_common(MOST_TASKS)}
    groups: dict[str, list[Example]] = {}
    for name, example in zip(names, examples, strict=True):
        groups.setdefault(name if name in largest else "other", []).append(example)
    return {name: _sample(groups[name], limit, seed) for name in sorted(groups)}


def _sample(items: list[Example], limit: int, seed: int) -> list[Example]:
    chosen = random.Random(seed).sample(range(len(items)), min(limit, len(items)))
    return [items[at] for at in sorted(chosen)]


def _slug(text: str) -> str:
    return re.sub(r"\W+", "_", text.casefold()).strip("_")[:_NAME_CHARACTERS]


def _reworded(item: Example, at: int, rewordings: Mapping[str, Sequence[str]]) -> Example:
    wordings = rewordings.get(item.task, _FRAMES)
    return replace(item, prompt=wordings[at % len(wordings)].replace(PROMPT, item.prompt))


def _with_other_images(items: Sequence[Example], seed: int) -> list[Example]:
    """One cycle through all items, so that none keeps its own."""
    order = random.Random(seed).sample(range(len(items)), len(items))
    donors = dict(zip(order, [*order[1:], order[0]], strict=True))
    return [replace(item, image=items[donors[at]].image) for at, item in enumerate(items)]
