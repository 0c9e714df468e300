import pytest

from data_interventions.instructions.benchmarks import MOST_TASKS, benchmarks_of
from data_interventions.instructions.example import Example
from shadows_core.errors import InputError


def items(task, count):
    return [Example(f"{task}:{n}", "Add.", "r", str(n), task=task) for n in range(count)]


def test_a_task_is_sampled_once_and_then_reworded_item_for_item():
    rewordings = {"Sums": ("Total them.", "Now: {prompt}")}
    trained, reworded = benchmarks_of(items("Sums", 50), [], rewordings, 4, 0)
    assert (trained.name, reworded.name) == ("sums_trained", "sums_reworded")
    assert [item.input for item in trained.items] == [item.input for item in reworded.items]
    assert [item.prompt for item in reworded.items] == ["Total them.", "Now: Add."] * 2
    with pytest.raises(InputError, match='Did you mean "Sums"'):
        list(benchmarks_of(items("Sums", 50), [], {"Sum": ("Total them.",)}, 4, 0))


def test_the_smallest_tasks_are_scored_together():
    tasks = [items(f"task{n}", 1 if n < 3 else 2) for n in range(MOST_TASKS + 3)]
    found = {b.name: b for b in benchmarks_of([], [i for own in tasks for i in own], {}, 9, 0)}
    assert len(found) == MOST_TASKS + 1
    assert [item.task for item in found["other_unseen"].items] == ["task0", "task1", "task2"]
