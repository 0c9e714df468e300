"""A benchmark as its source gives it, before any template."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

#: What a model is asked to do: pick an option, write an answer, or predict plain text.
Style = Literal["choice", "generation", "text"]

#: GSM8K's mark between a worked answer and its result, which many sets have taken over.
FINAL_MARK = "####"
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")


@dataclass(frozen=True)
class Question:
    #: Leads back to the source: a line of a file, or a task and a position in it.
    id: str
    #: Empty for a minimal pair and for plain text.
    text: str
    #: The choices; or else the one reference answer, or the plain text.
    options: tuple[str, ...]
    label: int = 0
    #: The short answers that count as right in generated text.
    accepted: tuple[str, ...] = ()
    kind: str = ""
    #: What a template can name besides {question} and {choices}.
    columns: Mapping[str, str] = field(default_factory=dict)
    #: Wordings that come with the question, and take the place of templates.
    prompt: str | None = None
    reworded: tuple[str, ...] = ()
    #: A file in the benchmark's folder.
    image: str = ""
    #: `text` in other words.
    paraphrase: str = ""

    @property
    def content(self) -> str:
        """The question's own words with its answer, free of any template."""
        return f"{self.text} {self.options[self.label].strip()}".strip()

    @property
    def key(self) -> str:
        """The same for two copies of an item, however each is spaced or capitalised."""
        # A generated answer can be worded in many ways, so there the question alone is the item.
        return " ".join((self.text if self.accepted else self.content).casefold().split())


@dataclass(frozen=True)
class Splits:
    style: Style
    test: Sequence[Question]
    train: Sequence[Question] = ()
    #: Kinds that the source itself never puts in the training split.
    unseen: tuple[str, ...] = ()
    #: The test items to score, where the source and not `sample` applies the limit.
    scored: Sequence[Question] = ()
    #: Further items of the same kind, which are for neither training nor testing.
    validation: Sequence[Question] = ()


def boxed(text: str) -> str | None:
    """What stands in the last box of LaTeX, where MATH and chat models put a result."""
    start = max((box.end() for box in _BOX.finditer(text)), default=0)
    depth = 1
    for brace in re.compile(r"\\.|[{}]").finditer(text, start) if start else ():
        if not (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)):
            return text[start : brace.start()]
    return None


def sample(questions: Sequence[Question], limit: int | None, seed: int) -> list[Question]:
    """A seeded sample in the order given. Files are often sorted, so their start is no sample."""
    if limit is None or limit >= len(questions):
        return list(questions)
    return [questions[i] for i in sorted(random.Random(seed).sample(range(len(questions)), limit))]
