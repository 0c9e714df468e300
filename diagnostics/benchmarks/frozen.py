"""A prepared benchmark on disk: all that scoring needs, with no source file or network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.questions import Style
from shadows_core.formats import Format
from shadows_core.schema import added_later, parse, plain

_FORMAT = Format("benchmark-shadows-benchmark", 1)
_FILE = "benchmark.json"

#: An item in the benchmark's own wording, in another frame, with its question in other words, or
#: of a held-back kind.
Form = Literal["trained", "reworded", "paraphrased", "unseen"]
OTHER_WORDINGS: tuple[Form, ...] = ("reworded", "paraphrased")


@dataclass(frozen=True)
class Item:
    """A question as the model sees it."""

    id: str
    prompt: str
    options: tuple[str, ...]
    label: int = 0
    delimiter: str = ""
    accepted: tuple[str, ...] = ()
    kind: str = ""
    form: Form = "trained"
    #: Solved examples before the prompt, as (prompt, answer).
    shots: tuple[tuple[str, str], ...] = ()
    #: A file in the benchmark's folder, named after its content.
    image: str = ""

    @property
    def solved(self) -> str:
        """The item with its answer: the text that aligned training sees."""
        return self.prompt + self.delimiter + self.options[self.label]


@dataclass(frozen=True)
class Frozen:
    config: BenchmarkConfig
    style: Style
    items: tuple[Item, ...]
    #: Token ids; when given, only these are scored.
    only_tokens: tuple[int, ...] | None = None
    #: The fingerprint of what else determines the scores: a harness task's definition and data.
    outside: str = ""
    #: A harness task is scored on the documents of `items`, and not on its first ones.
    is_sample: bool = added_later(False)

    def write(self, folder: Path) -> None:
        unlabelled = replace(self, config=self.config.unlabelled)
        _FORMAT.write(folder / _FILE, {"benchmark": plain(unlabelled)})

    @classmethod
    def read(cls, folder: Path) -> "Frozen":
        return parse(cls, _FORMAT.read(folder / _FILE)["benchmark"], str(folder / _FILE))

    @staticmethod
    def file(folder: Path) -> Path:
        return folder / _FILE
