"""What the `instructions` stage tells later ones: its counts, and the benchmarks that it froze."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import specs
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format
from shadows_core.schema import parse, plain

if TYPE_CHECKING:
    from pipeline.config.study import Study
    from pipeline.layout import Run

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
    #: The category of each benchmark that only follow-ups are scored on.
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


def instructions_fingerprint(study: "Study", run: "Run") -> str | None:
    """Stands for a follow-up's own benchmarks, which with the pool it determines. Else None."""
    is_follow_up = run.condition in study.follow_ups
    return fingerprint(specs.expected(study, "instructions")) if is_follow_up else None
