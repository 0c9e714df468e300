"""JSON files that say which format and version they are."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError
from shadows_core.schema import plain


class _NewerVersion(InputError):
    """A valid file that only a later release can read."""


@dataclass(frozen=True)
class Format:
    """A stored format, and the newest version of it that this release writes and reads."""

    name: str
    version: int
    #: What earlier releases called it.
    former_names: tuple[str, ...] = ()

    def text(self, content: Mapping[str, Any]) -> str:
        document = {"format": self.name, "version": self.version, **plain(content)}
        return json.dumps(document, indent=1) + "\n"

    def write(self, path: Path, content: Mapping[str, Any]) -> None:
        with atomic_file(path) as scratch:
            scratch.write_bytes(self.text(content).encode())

    def read(self, path: Path) -> dict[str, Any]:
        """The file's content, with its `format` and `version`."""
        try:
            return self.parse(path.read_bytes(), path)
        except FileNotFoundError:
            raise InputError(
                f"{path} is missing. Run `dvc repro` to make it, or `dvc pull` to fetch it."
            ) from None

    def parse(self, text: bytes, path: object) -> dict[str, Any]:
        """As `read`, for a file that was read in another way."""
        try:
            document = json.loads(text)
        except ValueError as error:
            raise InputError(f"{path} is damaged ({error}). Delete it and run again.") from None
        names = (self.name, *self.former_names)
        is_ours = isinstance(document, dict) and document.get("format") in names
        if not is_ours or not isinstance(document.get("version"), int):
            raise InputError(f'{path} is not in the format "{self.name}". Check the path.')
        if document["version"] > self.version:
            raise _NewerVersion(
                f'{path} has version {document["version"]} of the format "{self.name}", and this '
                f"release reads up to version {self.version}. Upgrade benchmark-shadows."
            )
        return dict(document)

    def read_if_valid(self, path: Path, *keys: str) -> dict[str, Any] | None:
        """For a file that can be done without: None if it is missing, damaged or lacks a key.

        A newer version is refused all the same: it is not damage, and must not be replaced.
        """
        try:
            content = self.read(path)
        except _NewerVersion:
            raise
        except (InputError, OSError):
            return None
        return content if content.keys() >= set(keys) else None


# Any other format is declared beside its writer. These two are read across packages.
RUN = Format("benchmark-shadows-run", 1)
PROOF = Format("benchmark-shadows-proof", 1)
