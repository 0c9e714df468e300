"""Generated instruction data: small tasks on the commonest words of the study's own text."""

import random
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.example import Example, Splits, digest
from data_interventions.instructions.wordings import Wordings

_LEXICON = 48
_WORDS_AN_INPUT = (2, 3, 4)
_ONE_IN_FOR_TESTS = 8
_COUNTS = ("none", "one", "two", "three", "four")


@dataclass(frozen=True)
class _Task:
    name: str
    category: str
    answer: Callable[[Sequence[str]], str]
    wordings: Wordings


_TRAINED = (
    _Task(
        *("first_word", "copying", lambda words: words[0]),
        Wordings(
            "Give the first word.",
            ("Say the first word.", "What word is first?", "Copy the word at the start."),
            ("Which word comes first here?", "The first word is what I want."),
        ),
    ),
    _Task(
        *("last_word", "copying", lambda words: words[-1]),
        Wordings(
            "Give the last word.",
            ("Say the last word.", "What word is last?", "Copy the word at the end."),
            ("Which word comes last here?", "The last word is what I want."),
        ),
    ),
    _Task(
        *("first_letter", "spelling", lambda words: words[0][0]),
        Wordings(
            "Give the first letter.",
            ("Say the first letter.", "What letter is first?", "Copy the letter at the start."),
            ("Which letter comes first here?", "The first letter is what I want."),
        ),
    ),
    _Task(
        *("last_letter", "spelling", lambda words: words[-1][-1]),
        Wordings(
            "Give the last letter.",
            ("Say the last letter.", "What letter is last?", "Copy the letter at the end."),
            ("Which letter comes last here?", "The last letter is what I want."),
        ),
    ),
    _Task(
        *("word_count", "counting", lambda words: _COUNTS[len(words)]),
        Wordings(
            "Count the words.",
            ("How many words?", "Give the number of words.", "Say the word count."),
            ("How many words stand here?", "The number of words is what I want."),
        ),
    ),
)
_UNSEEN = (
    _Task("second_word", "copying", lambda words: words[1], Wordings("Give the second word.")),
    _Task(
        *("longest_word", "counting", lambda words: max(words, key=len)),
        Wordings("Give the first of the longest words."),
    ),
)


def word_splits(config: InstructionsConfig, text: str) -> Splits:
    """The words come from `text`. No input of a test item is one of a training example."""
    lexicon = _lexicon(text, random.Random(config.seed))

    def examples(split: str, tasks: Sequence[_Task], count: int) -> Iterator[Example]:
        rng, for_tests = random.Random(f"{config.seed} {split}"), split != "train"
        for number in range(count):
            task, words = tasks[number % len(tasks)], _input(lexicon, rng, for_tests)
            prompt = task.wordings.draw(rng, 1 if for_tests else config.dominant_share)
            yield Example(
                *(f"{split}:{number}", prompt, task.answer(words), " ".join(words)),
                task=task.name,
                category=task.category,
            )

    return Splits(
        examples("train", _TRAINED, config.examples),
        list(examples("test", _TRAINED, config.test_items * len(_TRAINED))),
        list(examples("unseen", _UNSEEN, config.test_items * len(_UNSEEN))),
        {task.name: task.wordings.held_back for task in _TRAINED},
    )


def _lexicon(text: str, rng: random.Random) -> list[str]:
    counts = Counter(re.findall(r"\b[^\W\d_]{3,9}\b", text.lower()))
    words = [word for word, _ in counts.most_common(_LEXICON)]
    while len(words) < _LEXICON:  # text with few words, or with no spaces
        if (word := "".join(rng.choices(string.ascii_lowercase, k=4))) not in words:
            words.append(word)
    return words


def _input(lexicon: Sequence[str], rng: random.Random, for_tests: bool) -> list[str]:
    size = rng.choice(_WORDS_AN_INPUT)
    while True:
        words = rng.sample(lexicon, size)
        if (digest(" ".join(words).encode())[0] % _ONE_IN_FOR_TESTS == 0) == for_tests:
            return words
