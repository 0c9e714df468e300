"""Records streamed through the `datasets` library."""

import json
import pickle
import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from data_interventions.config import Source
from data_interventions.sources.files import Files
from data_interventions.workers import cached
from shadows_core.errors import InputError, note
from shadows_core.fingerprint import fingerprint
from shadows_core.hub import dataset_revision
from shadows_core.records import Record, saved_dataset_files

#: Names that stand for a file format, and read `paths`.
LOADERS = ("json", "parquet", "csv", "text", "arrow", "xml", "webdataset")
_MOVING_REVISIONS = (None, "main", "master")
#: The Hub counts requests over five minutes, so these pauses outlast a few such windows.
_PAUSES = (2, 10, 30, 60, *[120] * 5, *[300] * 4)
_TRY_AGAIN = (429, 500, 502, 503, 504)


def local_files(source: Source, files: Files, key: str) -> list[Path]:
    """The files on this machine that the data set reads; none for one on the Hub."""
    if not source.name:
        raise InputError(
            f"{key}.name is not set. Give a data set's name, or for files the kind files."
        )
    if source.name in LOADERS:
        _check_unset(source, key, "subset", "revision")
        if not source.paths:
            raise InputError(f'{key}.paths is empty. Give the files for "{source.name}" to read.')
        found = files.find(source.paths, f"{key}.paths")
        if len(local := [path for path in found if isinstance(path, Path)]) < len(found):
            raise InputError(f'{key}: "{source.name}" reads no URLs here. Use the kind files.')
        return local
    if (folder := files.root / source.name).is_dir():
        _check_unset(source, key, "revision")
        if saved_dataset_files(folder):
            _check_unset(source, key, "subset", "paths", "split")
        elif saved_dataset_files(folder / source.split):
            _check_unset(source, key, "subset", "paths")
        visible = (p for p in folder.rglob("*") if "/." not in f"/{p.relative_to(folder)}")
        return sorted(path for path in visible if path.is_file())
    if source.revision in _MOVING_REVISIONS:
        raise InputError(
            f'{key}.revision must pin "{source.name}", so that every run reads the same text. '
            f"Set it to a commit or tag from https://huggingface.co/datasets/{source.name}."
        )
    return []


def _check_unset(source: Source, key: str, *settings: str) -> None:
    if idle := [setting for setting in source.changed_keys() if setting in settings]:
        raise InputError(f'{key}.{idle[0]} does nothing for "{source.name}". Remove it.')


class Stream:
    """A data set whose files are listed once, when they are first needed.

    It pickles with that list, so that workers do not each ask the Hub, which limits requests.
    """

    def __init__(self, source: Source, files: Files, key: str) -> None:
        self.source, self.files, self.key = source, files, key
        self._opened: Any = None
        self._pickled: bytes | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._pickled = self._pickled or pickle.dumps(self._open())
        return vars(self) | {"_opened": None}

    def count_shards(self, content: str) -> int:
        """The count is remembered under `content`, so that text once read needs no network."""
        if self.files.cache is None:
            return int(self._open().num_shards)

        def save(folder: Path) -> None:
            (folder / "shards").write_text(str(self._open().num_shards))

        return int((cached(self.files.cache / "hub" / content, save) / "shards").read_text())

    def records(self, shard: int | None) -> Iterator[Record]:
        """The rows of one of the data set's shards, or of all."""
        stream, done, pauses = self._open(), 0, iter(_PAUSES)
        while True:
            try:
                rows = stream if shard is None else stream.shard(stream.num_shards, shard)
                for row in islice(rows, done, None):
                    yield Record(done := done + 1, row)
                return
            except Exception as error:
                self._pause_or_raise(error, pauses, f" at row {done + 1}")

    def _open(self) -> Any:
        if self._opened is None and self._pickled:
            return _unpickled(self._pickled)
        pauses = iter(_PAUSES)
        while self._opened is None:
            try:
                self._opened = _stream(self.source, self.files, self.key)
            except Exception as error:
                self._pause_or_raise(error, pauses)
        return self._opened

    def _pause_or_raise(self, error: Exception, pauses: Iterator[int], place: str = "") -> None:
        """`datasets` passes on whatever its many readers raise, and repeats only some requests."""
        if isinstance(error, InputError):
            raise error
        status = next((s for s in _statuses(error) if s in _TRY_AGAIN), None)
        if status and (pause := next(pauses, None)) is not None:
            note(f'{self.key}: the Hub answers {status} for "{self.source.name}". Waiting for it.')
            time.sleep(pause)
            return
        remedy = (
            "Run this again later; finished shards are kept. `hf auth login` raises the limit."
            if status
            else "Check name, subset, split and revision, and the network. Files on this machine "
            "are read more tolerantly when they are given as files."
        )
        raise InputError(
            f'{self.key}: `datasets` could not read "{self.source.name}"{place} '
            f"({_cause(error)}). {remedy}"
        ) from error


def file_sizes(source: Source, files: Files, key: str) -> dict[str, int]:
    """The bytes of each file of a data set on the Hub; if it does not tell, just a note."""

    def look_up() -> dict[str, int]:
        from datasets import load_dataset_builder
        from fsspec.core import url_to_fs

        paths = list(source.paths) or None
        builder = load_dataset_builder(
            source.name, source.subset, data_files=paths, revision=source.revision
        )
        urls = builder.config.data_files[source.split]
        return {url: system.size(path) for url in urls for system, path in [url_to_fs(url)]}

    def save(folder: Path) -> None:
        (folder / "sizes.json").write_text(json.dumps(look_up()))

    try:
        if files.cache is None:
            return look_up()
        which = [source.name, source.subset, source.split, source.paths, source.revision]
        folder = cached(files.cache / "hub" / f"sizes-v1-{fingerprint(which)}", save)
        return dict(json.loads((folder / "sizes.json").read_bytes()))
    except Exception as error:  # a size can be done without, and reading will say more
        note(f'{key}: the size of "{source.name}" could not be looked up ({_cause(error)}).')
        return {}


@lru_cache(1)
def _unpickled(stream: bytes) -> Any:
    """Only for what `Stream` pickled in the process that started this work."""
    return pickle.loads(stream)


def _stream(source: Source, files: Files, key: str) -> Any:
    from datasets import load_dataset

    name, data_files, revision = str(source.name), list(source.paths) or None, source.revision
    if name in LOADERS:
        data_files = [str(path) for path in local_files(source, files, key)]
    elif (files.root / name).is_dir():
        name = str(folder := files.root / name)
        if saved := saved_dataset_files(folder) or saved_dataset_files(folder / source.split):
            return load_dataset("arrow", data_files=list(map(str, saved)), streaming=True)["train"]
    else:
        revision = dataset_revision(name, revision)
    return load_dataset(
        name,
        source.subset,
        data_files=data_files,
        split=source.split,
        revision=revision,
        streaming=True,
    )


def _statuses(error: BaseException | None) -> Iterator[int | None]:
    """Of the HTTP responses that led to an error."""
    while error is not None:
        yield getattr(getattr(error, "response", None), "status_code", None)
        error = error.__cause__ or error.__context__


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
