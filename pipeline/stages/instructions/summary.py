"""What the `instructions` stage tells later ones: its counts, and the benchmarks that it froze."""

from dataclasses import dataclass, field
from pathlib import Path

from shadows_core.formats import Format
from shadows_core.schema import parse, plain

_FORMAT = Format("benchmark-shadows-instructions", 1)
_FILE = "summary.json"


@dataclass(frozen=True)
class Count:
    split: str
    #: "kept", or why they were left out.
    reason: str
    examples: int


@dataclass(frozen=True)
class Summary:
    #: The category of each benchmark that only fine-tuning runs are scored on.
    categories: dict[str, str] = field(default_factory=dict)
    counts: tuple[Count, ...] = ()
    #: By benchmark whose overlap is kept, the examples that overlap it.
    overlapping: dict[str, list[int]] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        _FORMAT.write(folder / _FILE, plain(self))

    @classmethod
    def read(cls, folder: Path) -> "Summary":
        content = _FORMAT.read(folder / _FILE)
        del content["format"], content["version"]
        return parse(cls, content, str(folder / _FILE))


def benchmark_folder(instructions: Path, name: str) -> Path:
    return instructions / "tests" / name
