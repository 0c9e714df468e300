"""`facts`: a benchmark made from a seed, which a very small model can learn.

Invented families each have a home, goods and a colour. Questions ask about single people, and the
people of the test split never occur in the training split: a model answers only by having learned
the family's fact, and never by having seen the item. One kind of question, from a fact back to its
family, follows from the training split but is not in it.
"""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass

from diagnostics.benchmarks.questions import Question, Splits
from shadows_core.errors import InputError

_CHOICES = 4
_REVERSED = "family"
_SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvz" for vowel in "aeiou"]


@dataclass(frozen=True)
class _Relation:
    kind: str
    values: tuple[str, ...]
    question: str
    reworded: tuple[str, ...]
    reversed_question: str


# A model of a million parameters gets a few thousand items. It learns them only when a family's
# name is one token, as a letter is for any tokenizer, and the answer follows that name directly,
# as in a register. Half of the other wordings keep the name last, and half do not.
_INITIALS = "BCDFGHJKLMNPRSTW"
_RELATIONS = (
    _Relation(
        "home",
        ("north", "south", "east", "west"),
        "The home of {}",
        ("Region listed for {}", "{} lives in the", "Where to find {}", "Q: Where is {} from?\nA:"),
        "The family with its home in the {}",
    ),
    _Relation(
        "goods",
        ("gold", "iron", "oil", "food"),
        "The goods of {}",
        ("Trade listed for {}", "{} trades in", "What to buy from {}", "Q: What does {} sell?\nA:"),
        "The family whose goods are {}",
    ),
    _Relation(
        "colour",
        ("red", "blue", "green", "white"),
        "The color of {}",
        ("Shade listed for {}", "{} dresses in", "How to spot {}", "Q: What does {} wear?\nA:"),
        "The family whose color is {}",
    ),
)

_Facts = dict[_Relation, dict[str, str]]  # relation -> family -> value


def generate_facts(seed: int, families: int, train_items: int, test_items: int) -> Splits:
    """The facts depend on `seed` and `families` alone, and neither split on the other's size."""
    world = random.Random(f"{seed} world")
    surnames = [*world.sample(_INITIALS, len(_INITIALS)), *_names(world, ending="lmnrs")]
    given = _names(world, ending="")
    test_given, train_given = given[: len(given) // 8], given[len(given) // 8 :]
    if families > len(surnames):
        raise InputError(f"families is {families}, but there are names for {len(surnames)}.")
    surnames = surnames[:families]
    facts = {relation: _assign(world, relation.values, surnames) for relation in _RELATIONS}

    rng = random.Random(f"{seed} train")
    train = _about_people(rng, facts, train_given, train_items, "train_items")
    rng = random.Random(f"{seed} test")
    reversed_items = test_items // (len(_RELATIONS) + 1)
    test = _about_people(rng, facts, test_given, test_items - reversed_items, "limit")
    test += _about_families(rng, facts, reversed_items)
    # Drawn as the test split is, with which it may share a few people.
    rng = random.Random(f"{seed} validation")
    validation = _about_people(rng, facts, test_given, test_items - reversed_items, "limit")
    return Splits("choice", test, train, unseen=(_REVERSED,), validation=validation)


def _names(rng: random.Random, ending: str) -> list[str]:
    parts = itertools.product(_SYLLABLES, _SYLLABLES, ending or [""])
    names = ["".join(letters).capitalize() for letters in parts]
    rng.shuffle(names)
    return names


def _assign(rng: random.Random, values: Sequence[str], families: Sequence[str]) -> dict[str, str]:
    """Each value goes to equally many families, so that no favourite answer beats chance."""
    return dict(zip(rng.sample(families, len(families)), itertools.cycle(values)))


def _shuffled_facts(rng: random.Random, facts: _Facts) -> list[tuple[_Relation, str]]:
    pairs = [(relation, family) for relation in facts for family in facts[relation]]
    return rng.sample(pairs, len(pairs))


def _about_people(
    rng: random.Random, facts: _Facts, given: Sequence[str], count: int, key: str
) -> list[Question]:
    """Questions that go through all the facts in turn, with a new person each time."""
    pairs = _shuffled_facts(rng, facts)
    if count > (most := len(pairs) * len(given)):
        raise InputError(f"{key} asks for {count} items of {most} possible. Raise families.")
    first_person = {pair: rng.randrange(len(given)) for pair in pairs}
    questions = []
    for index in range(count):
        lap, position = divmod(index, len(pairs))
        if position == 0:
            rng.shuffle(pairs)  # or else each item would give away the next
        relation, family = pair = pairs[position]
        person = f"{given[(first_person[pair] + lap) % len(given)]} {family}"
        answer = facts[relation][family]
        options = tuple(rng.sample(relation.values, _CHOICES))
        text = relation.question.format(person)
        questions.append(
            Question(
                id=f"person-{index}",
                text=text,
                options=options,
                label=options.index(answer),
                kind=relation.kind,
                prompt=text,
                reworded=tuple(wording.format(person) for wording in relation.reworded),
            )
        )
    return questions


def _about_families(rng: random.Random, facts: _Facts, count: int) -> list[Question]:
    questions = []
    pairs = itertools.islice(itertools.cycle(_shuffled_facts(rng, facts)), count)
    for index, (relation, family) in enumerate(pairs):
        value = facts[relation][family]
        wrong = [other for other, its_value in facts[relation].items() if its_value != value]
        options = tuple(rng.sample([family, *rng.sample(wrong, _CHOICES - 1)], _CHOICES))
        text = relation.reversed_question.format(value)
        questions.append(
            Question(
                f"family-{index}",
                text,
                options,
                options.index(family),
                kind=_REVERSED,
                prompt=text,
            )
        )
    return questions
