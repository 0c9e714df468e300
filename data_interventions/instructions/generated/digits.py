"""Generated instruction data with images: questions about scikit-learn's handwritten digits."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from data_interventions.instructions.config import InstructionsConfig
from data_interventions.instructions.example import Example, Splits
from data_interventions.instructions.generated.wordings import Wordings

_DIGITS = tuple("0123456789")
_DARKEST = 16
_ONE_IN_FOR_TESTS = 5


@dataclass(frozen=True)
class _Task:
    """Every choice is right for as many digits, so no guess beats 1 / choices."""

    name: str
    category: str
    choices: tuple[str, ...]
    right: Callable[[int], int]
    wordings: Wordings


_TRAINED = (
    _Task(
        *("digit", "reading", _DIGITS, lambda digit: digit),
        Wordings(
            "Which digit is this?",
            ("Name the digit.", "Read the digit.", "What digit do you see?"),
            ("Say which digit stands here.", "The digit is what I want."),
        ),
    ),
    _Task(
        *("next_digit", "reading", _DIGITS, lambda digit: (digit + 1) % 10),
        Wordings(
            "Which digit comes next?",
            ("Name the next digit.", "What comes after it?", "Count on to the next."),
            ("Say what is next after this.", "The next one is what I want."),
        ),
    ),
    _Task(
        *("parity", "judging", ("even", "odd"), lambda digit: digit % 2),
        Wordings(
            "Is it even or odd?",
            ("Even or odd?", "Say if it is odd or even.", "Call it even or odd."),
            ("Odd or even: which is it?", "Tell me whether this is even or odd."),
        ),
    ),
    _Task(
        *("above_four", "judging", ("no", "yes"), lambda digit: int(digit > 4)),
        Wordings(
            "Is it above four?",
            ("More than four?", "Say if it is over four.", "Is it five or more?"),
            ("Does it lie above four?", "Tell me whether this is more than four."),
        ),
    ),
)
_UNSEEN = (
    _Task(
        *("previous_digit", "reading", _DIGITS, lambda digit: (digit - 1) % 10),
        Wordings("Which digit comes before?"),
    ),
    _Task(
        *("below_five", "judging", ("no", "yes"), lambda digit: int(digit < 5)),
        Wordings("Is it below five?"),
    ),
)


def digit_splits(config: InstructionsConfig, image_size: int) -> Splits:
    """A fifth of the images is set aside for the tests."""
    images, labels = _digits(image_size)
    order = list(range(len(images)))
    random.Random(config.seed).shuffle(order)
    held_out, shown = np.split(order, [len(order) // _ONE_IN_FOR_TESTS])

    def example(id: str, task: _Task, prompt: str, image: int) -> Example:
        return Example(
            *(id, prompt, task.choices[task.right(labels[image])]),
            image=images[image],
            task=task.name,
            category=task.category,
            choices=task.choices,
        )

    def train() -> Iterator[Example]:
        rng = random.Random(f"{config.seed} train")
        for number in range(config.examples):
            task = _TRAINED[number % len(_TRAINED)]
            prompt = task.wordings.draw(rng, config.dominant_share)
            yield example(f"train:{number}", task, prompt, shown[rng.randrange(len(shown))])

    def tests(tasks: Sequence[_Task]) -> list[Example]:
        chosen = held_out[: config.test_items]
        return [example(f"digit:{at}", t, t.wordings.dominant, at) for t in tasks for at in chosen]

    rewordings = {task.name: task.wordings.held_back for task in _TRAINED}
    return Splits(train(), tests(_TRAINED), tests(_UNSEEN), rewordings)


def _digits(size: int) -> tuple[list[bytes], list[int]]:
    from PIL import Image
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = np.round(255 - digits.images * 255 / _DARKEST).astype(np.uint8)
    scaled = (Image.fromarray(one).resize((size, size), Image.Resampling.BICUBIC) for one in grey)
    return [image.convert("RGB").tobytes() for image in scaled], digits.target.tolist()
