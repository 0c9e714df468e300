import json

import pytest

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.frozen import Frozen
from diagnostics.benchmarks.preparation import prepare
from shadows_core.errors import InputError


@pytest.fixture
def freeze(write, tmp_path, questions):
    kinded = [q | {"subject": "abc"[index % 3]} for index, q in enumerate(questions)]

    def freeze(test=kinded[12:], train=kinded[:12], **settings):
        paths = {"path": write("test.jsonl", test), "train": train and write("train.jsonl", train)}
        prepared = prepare(BenchmarkConfig(**paths | settings), tmp_path / "frozen")
        assert Frozen.read(tmp_path / "frozen") == prepared.frozen
        return prepared

    return freeze


@pytest.fixture
def texts(tmp_path):
    return lambda split: [
        json.loads(line)["text"]
        for line in (tmp_path / "frozen" / f"{split}.jsonl").read_text().splitlines()
    ]


def test_training_text_is_in_the_wording_that_is_scored(freeze, texts, questions):
    items = freeze(template="[{subject}] {question} ->", delimiter="").frozen.items
    first = questions[0]
    assert texts("train")[0] == f"[a] {first['question']} ->{first['choices'][first['label']]}"
    assert texts("test") == [item.solved for item in items if item.form == "trained"]


def test_rewording_keeps_the_item_and_changes_its_words_and_order(freeze):
    items = freeze(answer_with="letter").frozen.items
    trained, reworded = items[::2], items[1::2]

    def right_choice(item):
        lines = item.prompt.splitlines()
        return next(line[3:] for line in lines if line.startswith(f"{item.options[item.label]}. "))

    assert [item.form for item in items] == ["trained", "reworded"] * 12
    assert list(map(right_choice, trained)) == list(map(right_choice, reworded))
    assert [item.label for item in trained] != [item.label for item in reworded]
    assert not any(item.prompt.endswith("Answer:") for item in reworded)


def test_a_kind_that_is_held_back_is_scored_apart_and_never_shown(freeze, texts, questions):
    items = freeze(unseen=("b",), fewshot=8).frozen.items
    assert {item.form for item in items if item.kind == "b"} == {"unseen"}
    shown = texts("train") + [prompt for item in items for prompt, _ in item.shots]
    assert len(texts("train")) == 8
    assert not any(f": {q['question']}" in text for q in questions[1:12:3] for text in shown)


def test_a_test_item_in_the_training_file_is_dropped_whatever_the_limit(freeze, texts, questions):
    shouted = [q | {"question": q["question"].upper()} for q in questions[12:]]
    prepared = freeze(train=questions[:12] + shouted, limit=2)
    assert (prepared.train_items, prepared.leaked, len(texts("test"))) == (12, 12, 12)


def test_a_limit_samples_the_whole_file(freeze):
    pairs = [{"good": f"good {n}", "bad": f"bad {n}", "task": str(n // 100)} for n in range(400)]
    assert {item.kind for item in freeze(pairs, None, limit=40).frozen.items} == set("0123")


def test_braces_in_an_item_stay_text(freeze):
    item = {"question": "Is {choices} a set?", "answer": "{yes}"}
    assert (
        freeze([item], None).frozen.items[0].solved
        == "Question: Is {choices} a set?\nAnswer: {yes}"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unseen": ("d",)}, "no test item is of that kind.*a, b, c"),
        ({"unseen": ("a", "b", "c")}, "Nothing is left of the training split"),
        ({"fewshot": 13}, "fewshot is 13, but the training split has 12"),
        ({"template": "{qestion}"}, 'Did you mean "question"'),
        ({"template": "Answer:"}, "same prompt"),
        ({"template": "{question}", "answer_with": "letter"}, "must show {choices}"),
        ({"rewordings": ("Question: {question}\nAnswer:",)}, "the template itself"),
        ({"samples": 2}, "generated answers"),
        ({"train": [{"text": "prose"}]}, "different sorts of item"),
        ({"task": "piqa"}, "exactly one of"),
        ({"families": 5}, '"families" does nothing'),
        ({"pass_at": (3,)}, "pass_at has 3"),
        ({"fields": {"lable": "x"}}, 'Did you mean "label"'),
    ],
)
def test_settings_that_cannot_work_are_refused(freeze, settings, message):
    with pytest.raises(InputError, match=message):
        freeze(**settings)
