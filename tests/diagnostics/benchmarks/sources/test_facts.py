import re
from collections import Counter

import pytest

from diagnostics.benchmarks.sources.facts import generate_facts
from shadows_core.errors import InputError


@pytest.fixture(scope="module")
def facts():
    return generate_facts(seed=3, families=16, train_items=2000, test_items=192)


def person(question):
    return re.search(r"(\w+) (\w+)$", question.text).groups()


def answer(question):
    return question.options[question.label]


def test_a_reader_of_the_training_split_gets_every_test_item_right(facts):
    known = {(q.kind, person(q)[1]): answer(q) for q in facts.train}
    assert len({(q.kind, person(q)[1], answer(q)) for q in facts.train}) == len(known) == 48
    for question in facts.test:
        if question.kind in facts.unseen:
            value = question.text.split()[-1]
            right = [family for (_, family), its in known.items() if its == value]
        else:
            right = [known[question.kind, person(question)[1]]]
        assert [option for option in question.options if option in right] == [answer(question)]


def test_no_test_item_is_in_training_nor_even_its_last_five_words(facts):
    def runs(questions):
        words = [re.findall(r"\w+", q.content.lower()) for q in questions]
        return {tuple(each[-5:]) for each in words}

    asked = {person(q)[0] for q in facts.test if q.kind not in facts.unseen}
    assert not asked & {person(q)[0] for q in facts.train}
    assert not runs(facts.test) & runs(facts.train)
    assert not {q.kind for q in facts.train} & set(facts.unseen)
    assert len({q.text for q in facts.train}) == 2000


def test_no_answer_is_more_often_right_than_another(facts):
    assert set(Counter(answer(q) for q in facts.test if q.kind not in facts.unseen).values()) == {
        12
    }


def test_the_seed_decides_and_the_number_of_test_items_leaves_training_alone(facts):
    assert generate_facts(3, 16, 2000, 40).train == facts.train
    assert generate_facts(3, 16, 10, 192).test == facts.test
    assert generate_facts(4, 16, 2000, 192).train != facts.train


def test_more_items_than_there_are_people_is_refused():
    with pytest.raises(InputError, match="Raise families"):
        generate_facts(0, 4, 10**6, 8)
