"""One example of instruction data, whatever form it came in."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from data_interventions.instructions.config import PROMPT
from data_interventions.text.words import normalised

#: Where LLaVA's records, and the models that we build, put an image.
IMAGE_MARK = "<image>"


@dataclass(frozen=True, slots=True)
class Example:
    #: Leads back to the record, as in `train:12` for line 12 of train.jsonl.
    id: str
    #: The part that can repeat: the first request, without its input and its image.
    prompt: str
    response: str
    input: str = ""
    system: str = ""
    #: Further requests and responses of the same conversation.
    later: tuple[tuple[str, str], ...] = ()
    #: RGB bytes, at the size that the model sees.
    image: bytes | None = None
    task: str = ""
    category: str = ""
    #: Where the answers are few, all of them.
    choices: tuple[str, ...] = ()

    def turns(self, template: str) -> list[tuple[str, str]]:
        """Each request as the model reads it, with its response."""
        first = "\n".join(filter(None, [self.prompt, self.input]))
        requests = [(first, self.response), *self.later]
        turns = [(template.replace(PROMPT, text).rstrip(), answer) for text, answer in requests]
        if self.system:
            turns[0] = (f"{self.system}\n{turns[0][0]}", self.response)
        return turns

    @property
    def text(self) -> str:
        """All its words."""
        later = (text for turn in self.later for text in turn)
        return "\n".join([self.prompt, self.input, self.response, *later])

    @property
    def question(self) -> bytes:
        """Equal for examples that ask the same of the same input and image."""
        return digest(normalised(f"{self.prompt} {self.input}").encode() + (self.image or b""))


@dataclass(frozen=True)
class Splits:
    #: Read once.
    train: Iterable[Example]
    #: In the trained wordings. With None, they are held out of `train`.
    test: Sequence[Example] | None
    #: Of tasks that `train` lacks.
    unseen: Sequence[Example]
    #: By task, wordings that `train` lacks.
    rewordings: dict[str, tuple[str, ...]]


def digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=12).digest()
