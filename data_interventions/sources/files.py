"""From paths, URLs, folders and globs to files, and from files to fingerprints."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from data_interventions.sources.folders import data_files
from shadows_core.errors import InputError
from shadows_core.fingerprint import file_fingerprint, fingerprint
from shadows_core.formats import Format
from shadows_core.hub import MODEL_FILES
from shadows_core.inputs import note_inputs
from shadows_core.locations import Location, Url, locate, matches, no_match
from shadows_core.pins import Pins

_DIGESTS = Format("benchmark-shadows-file-digests", 1)
# A file written just now could change again within one tick of the file system's clock.
SETTLED_SECONDS = 2


def file_state(path: Path) -> list[int]:
    """Differs after any edit, and tells so without reading the file."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


@dataclass(frozen=True)
class Files:
    """Finds the files of a study. Relative paths start at `root`."""

    root: Path
    #: Where fingerprints are remembered, so that an unchanged file is read only once.
    cache: Path | None = None

    def find(self, patterns: Iterable[str], key: str) -> list[Location]:
        """The files in the order of the patterns, each pattern's sorted, and none twice."""
        found: dict[Location, Location] = {}
        for pattern in patterns:
            for path in self._matches(pattern, key):
                found.setdefault(path.resolve(), path)
        return list(found.values())

    def _matches(self, pattern: str, key: str) -> list[Location]:
        literal, paths = locate(pattern, self.root), matches(pattern, self.root)
        if paths == [literal] and paths[0].is_file():
            return paths
        if files := data_files(paths, f"{key}: {pattern}"):
            return files
        if paths:
            raise InputError(
                f"{key}: {pattern} holds no JSON Lines, JSON, Parquet, Arrow, CSV, TSV or text "
                "file. Check the path."
            )
        raise no_match(pattern, self.root, key)

    def first_seen(self, key: str, value: str) -> str:
        """The value that was first given for `key`, which the study pins."""
        pins = Pins(self.root)
        seen = pins.of("sources")
        if self.cache and key not in seen:
            with suppress(OSError):  # a study that is only read needs no memory
                pins.add("sources", {key: value})
        return min(seen.get(key, {value}))

    def folder_name(self, path: Location) -> str:
        """Of the folder that holds a file. The study's own keeps its first name when renamed."""
        name = path.parent.name
        return self.first_seen("folder", name) if name and path.parent == self.root else name

    def model(self, name: str) -> str:
        """The path of the folder of this name, or else the name, which is one on the Hub."""
        folder = self.root / Path(name).expanduser()
        return str(folder) if folder.is_dir() else name

    def model_fingerprint(self, name: str | None, patterns: Sequence[str] = MODEL_FILES) -> str:
        """Of a model's files, if it is a folder here."""
        folder = Path(self.model(name)) if name else None
        if folder is None or not folder.is_dir():
            return ""
        return fingerprint(self.fingerprints(sorted(p for g in patterns for p in folder.glob(g))))

    def fingerprints(self, paths: Sequence[Location]) -> list[str]:
        note_inputs([path for path in paths if isinstance(path, Path)])
        memory = self.cache / "digests.json" if self.cache else None
        stored = _DIGESTS.read_if_valid(memory, "files") if memory else None
        known = stored["files"] if stored else {}
        digests, learnt = [], {}
        for path in paths:
            if isinstance(path, Url):
                digests.append(file_fingerprint(path))
                continue
            try:
                state = file_state(path)
                *old_state, digest = known.get(str(path), [""])
                if old_state != state:
                    digest = file_fingerprint(path)
                    if time.time() - path.stat().st_ctime > SETTLED_SECONDS:
                        learnt[str(path)] = [*state, digest]
            except OSError as error:
                raise InputError(f"{path} cannot be read ({error.strerror}). Check it.") from None
            digests.append(digest)
        if memory and learnt:
            with suppress(OSError):  # it only saves time, and the disk may be full
                _DIGESTS.write(memory, {"files": known | learnt})
        return digests
