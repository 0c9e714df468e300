"""What a study found when it first used an input that its settings do not fix.

That is the commit of a Hub name, the content of a file that a user's code opens by itself, and the
name of the study's own folder, which is part of a source file's fingerprint.

Pins are in no spec, so adding one outdates nothing. Each file of them is written once and never
changed, which needs no lock between nodes and merges in Git.
"""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from shadows_core.atomic import atomic_file
from shadows_core.fingerprint import fingerprint
from shadows_core.formats import Format

#: Names the study that this process and its workers work for.
STUDY_VARIABLE = "SHADOWS_STUDY"

_PINS = Format("benchmark-shadows-pins", 1)


@dataclass(frozen=True)
class Pins:
    #: The study's folder.
    root: Path

    @property
    def cache(self) -> Path:
        """What is cached holds only under the pins, so they have a copy here."""
        return self.root / "work" / "cache"

    def of(self, subject: str) -> dict[str, set[str]]:
        """By name, the value that was found; several, if two processes or clones disagreed."""
        own, found = self.root / "pins" / subject, defaultdict(set)
        for folder, other in ((own, self._copy(subject)), (self._copy(subject), own)):
            for path in folder.glob("[!.]*.json"):
                for name, value in _PINS.read(path)["pins"].items():
                    found[name].add(value)
                if not (other / path.name).exists():
                    # The study may be another user's.
                    with suppress(OSError), atomic_file(other / path.name) as scratch:
                        shutil.copyfile(path, scratch)
        return dict(found)

    def add(self, subject: str, values: Mapping[str, str]) -> None:
        if values:
            content = {"pins": dict(sorted(values.items()))}
            for folder in (self._copy(subject), self.root / "pins" / subject):
                _PINS.write(folder / f"{fingerprint(values)}.json", content)

    def _copy(self, subject: str) -> Path:
        return self.cache / "pins" / subject


def study_pins() -> Pins | None:
    """None outside a study, where a name means what it means today."""
    return Pins(Path(root)) if (root := os.environ.get(STUDY_VARIABLE)) else None


@contextmanager
def working_for(study: Path) -> Iterator[None]:
    before, os.environ[STUDY_VARIABLE] = os.environ.get(STUDY_VARIABLE, ""), str(study.absolute())
    try:
        yield
    finally:
        os.environ[STUDY_VARIABLE] = before
