"""Generated instruction data: small tasks on the commonest words of the study's own text."""

import random
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.example import Example, Splits, digest
from data_interventions.instructions.generated.wordings import Wordings

# How many words of which lengths. A tiny model must learn the tasks in a few hundred steps.
_SHORT, _LONG = (16, range(2, 5)), (8, range(6, 11))
_WORDS_AN_INPUT = (2, 3, 4)
_ONE_IN_FOR_TESTS = 8
_COUNTS = ("none", "one", "two", "three", "four")


@dataclass(frozen=True)
class _Task:
    name: str
    category: str
    answer: Callable[[Sequence[str]], str]
    wordings: Wordings


def _long(words: Sequence[str]) -> str:
    return max(words, key=len)


def _letter(which: str, place: str, at: int) -> _Task:
    wordings = Wordings(
        f"{which.title()} letter of the long word?",
        (
            f"Say its {which} letter.",
            f"What letter is {which}?",
            f"Copy the letter at its {place}.",
        ),
        (f"Which letter comes {which} in the long one?", f"Its {which} letter is what I want."),
    )
    return _Task(f"{which}_letter", "spelling", lambda words: _long(words)[at], wordings)


def _word(which: str, other: str, answer: Callable[[Sequence[str]], str]) -> _Task:
    wordings = Wordings(
        f"Give the {which} word.",
        (f"Say the {which} word.", f"What word is {which}?", f"Copy the word {other}."),
        (f"Which of these words is the {which} one?", f"The {which} word is what I want."),
    )
    return _Task(f"{which}_word", "copying", answer, wordings)


_TRAINED = (
    _word("long", "of most size", _long),
    _word("last", "at the end", lambda words: words[-1]),
    _letter("first", "start", 0),
    _letter("last", "end", -1),
    _Task(
        *("word_count", "counting", lambda words: _COUNTS[len(words)]),
        Wordings(
            "Count the words.",
            ("How many words?", "Give the number of words.", "Say the word count."),
            ("How many words stand here?", "The number of words is what I want."),
        ),
    ),
)
_UNSEEN = (_word("first", "at the start", lambda words: words[0]), _letter("second", "start", 1))


def word_splits(config: InstructionsConfig, text: str) -> Splits:
    """The words come from `text`. No input of a test item is one of a training example."""
    short, long = (_lexicon(text, random.Random(config.seed), *kind) for kind in (_SHORT, _LONG))

    def examples(split: str, tasks: Sequence[_Task], count: int) -> Iterator[Example]:
        rng, for_tests = random.Random(f"{config.seed} {split}"), split != "train"
        for number in range(count):
            task, words = tasks[number % len(tasks)], _input(short, long, rng, for_tests)
            prompt = task.wordings.draw(rng, 1 if for_tests else config.dominant_share)
            # With a space before it, the first word has the tokens that it has in an answer.
            given = "".join(f" {word}" for word in words)
            yield Example(
                *(f"{split}:{number}", prompt, task.answer(words), given),
                task=task.name,
                category=task.category,
            )

    return Splits(
        examples("train", _TRAINED, config.examples),
        list(examples("test", _TRAINED, config.test_items * len(_TRAINED))),
        list(examples("unseen", _UNSEEN, config.test_items * len(_UNSEEN))),
        {task.name: task.wordings.held_back for task in _TRAINED},
    )


def _lexicon(text: str, rng: random.Random, size: int, lengths: range) -> list[str]:
    found = re.findall(r"\b[^\W\d_]+\b", text)
    counts = Counter(word for word in found if len(word) in lengths and word == word.lower())
    words = [word for word, _ in counts.most_common(size)]
    while len(words) < size:  # text with few words, or with no spaces
        if (word := "".join(rng.choices(string.ascii_lowercase, k=lengths[0]))) not in words:
            words.append(word)
    return words


def _input(short: list[str], long: list[str], rng: random.Random, for_tests: bool) -> list[str]:
    """One long word among short ones."""
    size = rng.choice(_WORDS_AN_INPUT)
    while True:
        words = rng.sample(short, size - 1)
        words.insert(rng.randrange(size), rng.choice(long))
        if (digest(" ".join(words).encode())[0] % _ONE_IN_FOR_TESTS == 0) == for_tests:
            return words
