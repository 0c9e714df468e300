"""A source as parts that can be read independently."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from data_interventions.config import Source, override
from data_interventions.sources import builtin, hub
from data_interventions.sources.documents import Document, DocumentReader
from data_interventions.sources.files import Files
from data_interventions.sources.folders import file_names
from data_interventions.sources.sample import Sample, Thinning, draw_sample
from shadows_core.errors import InputError, note
from shadows_core.fingerprint import fingerprint
from shadows_core.locations import Location
from shadows_core.records import Record, file_kind

_PIECE_CHARACTERS, _MANY_PIECES, _MOST_FIELD_CHARACTERS = 2048, 16, 2**29


@dataclass(frozen=True)
class Part:
    source: Source
    #: The source's key in the configuration.
    key: str
    files: Files
    paths: tuple[Location, ...]
    #: Of the part's content, and of the settings for reading it.
    fingerprint: str
    #: Which of a `datasets` stream's shards; None for all.
    shard: int | None = None
    #: The domain of each file whose name is more than its part before the first dot.
    names: Mapping[Location, str] = dataclasses.field(default_factory=dict)
    #: Shared by the parts of a `datasets` source.
    stream: hub.Stream | None = dataclasses.field(default=None, compare=False)
    #: For a sample: which records of each file are kept.
    thinning: Mapping[Location, Thinning] = dataclasses.field(default_factory=dict)

    def read(self, reader: DocumentReader) -> Iterator[tuple[Document, str | None]]:
        """Each document, with the value of its `group_field` if it has one."""
        name = self.source.grouped_by
        for path, record, document in islice(self._read(reader), self.source.max_records):
            group = reader.value(record, path, "group_field", name) if name else None
            yield _fitting(document, record, path), None if group is None else str(group)

    def _read(self, reader: DocumentReader) -> Iterator[tuple[Location, Record, Document]]:
        if self.source.reader == "files":
            for path in self.paths:
                name, folder = self.names.get(path, ""), self.files.folder_name(path)
                documents = reader.read_file(path, name, folder, self.thinning.get(path))
                yield from ((path, *found) for found in documents)
            return
        if self.source.reader == "sotu":
            records = builtin.sotu_records(builtin.sotu_files())
        else:
            stream = self.stream or hub.Stream(self.source, self.files, self.key)
            records = stream.records(self.shard)
        name = self.source.name or "sotu"
        path = Path(name if self.shard is None else f"{name} (shard {self.shard})")
        yield from ((path, *found) for found in reader.read(records, path))


def _fitting(document: Document, record: Record, path: Location) -> Document:
    """Each piece of a long text is stored with all its fields, so long ones would multiply."""
    pieces = len(document.text) // _PIECE_CHARACTERS
    if pieces < _MANY_PIECES:
        return document
    sizes = {name: len(str(value)) for name, value in document.fields.items()}
    long = [name for name, size in sizes.items() if size * pieces > _MOST_FIELD_CHARACTERS]
    if not long:
        return document
    note(f'{path} line {record.line}: "{long[0]}" is too long to keep with each piece of its text.')
    fields = {name: value for name, value in document.fields.items() if name not in long}
    return dataclasses.replace(document, fields=fields)


def source_files(source: Source, files: Files, key: str) -> Sequence[Location]:
    """All the files of a source, of which a sample reads some."""
    if source.reader == "hub":
        return hub.local_files(source, files, key)
    if source.reader == "tokens":
        from data_interventions.sources import token_files  # which imports NumPy

        return token_files.with_indexes(token_files.token_paths(source, files, key))
    if source.reader == "sotu":
        return builtin.sotu_files()
    if not source.paths:
        setting = override(key, "paths")
        raise InputError(f"{key}.paths is empty. Give your files: '{setting}[data/*.jsonl]'.")
    paths = files.find(source.paths, f"{key}.paths")
    if unknown := [path for path in paths if not file_kind(path)]:
        raise InputError(
            f"{key}.paths: the name of {unknown[0]} does not tell its format. Rename it to end in "
            ".jsonl, .json, .parquet, .arrow, .csv, .tsv or .txt, or leave it out."
        )
    return paths


def sample_of(source: Source, files: Files, key: str) -> Sample | None:
    if source.sample is None:
        return None
    if source.reader != "tokens":
        return draw_sample(source, source_files(source, files, key), files, key)
    from data_interventions.sources.token_files import token_paths

    return draw_sample(source, token_paths(source, files, key), files, key)


def content_fingerprint(source: Source, files: Files, key: str) -> str:
    """Changes when one of the source's files is edited, added, removed or renamed."""
    if sample := sample_of(source, files, key):  # the files that it leaves out count by size
        read = list(sample.files)
        if source.reader == "tokens":
            from data_interventions.sources.token_files import with_indexes

            read = with_indexes(read)
        content = _content(read, files.fingerprints(read), files)
        return fingerprint([content, sample.share, *sample.files.values()])
    paths = source_files(source, files, key)
    if source.reader == "tokens":
        return _token_content(paths, files)
    return _content(paths, files.fingerprints(paths), files)


def list_parts(source: Source, files: Files, key: str, part_bytes: float) -> list[Part]:
    paths = source_files(source, files, key)
    names = file_names(paths) if source.domain_field == "_file" else {}
    sample = draw_sample(source, paths, files, key).files if source.sample else {}
    paths = list(sample or paths)
    digests = dict(zip(paths, files.fingerprints(paths), strict=True))
    settings = dataclasses.replace(source, weight=1.0, paths=() if paths else source.paths)

    def part(members: Sequence[Location], shard: int | None = None) -> Part:
        content = _content(members, [digests[path] for path in members], files)
        own = {p: names[p] for p in members if "." in names.get(p, "")}
        thinning = {path: sample[path] for path in members if sample}
        digest = fingerprint([settings, content, shard, *own.values(), *thinning.values()])
        return Part(source, key, files, tuple(members), digest, shard, own, thinning=thinning)

    # A limit on records counts from the source's start, so one reader takes it all.
    if source.reader == "sotu" or source.max_records:
        return [part(paths)]
    if source.reader == "hub":
        stream = hub.Stream(source, files, key)
        shards = range(stream.count_shards(part(paths).fingerprint))
        return [dataclasses.replace(part(paths, shard), stream=stream) for shard in shards]
    groups: list[list[Location]] = []
    size = part_bytes
    for path in paths:
        if size >= part_bytes:
            groups.append([])
            size = 0
        groups[-1].append(path)
        size += path.stat().st_size
    return [part(group) for group in groups]


def _content(paths: Sequence[Location], digests: list[str], files: Files) -> str:
    # A file's name gives its format, and its own or its folder's may give its domain.
    folders = {path.parent: path for path in paths}
    names = {folder: files.folder_name(path) for folder, path in folders.items()}
    places = [(names[p.parent], p.name) if names[p.parent] else p.parts[-2:] for p in paths]
    return fingerprint([places, digests])


def _token_content(paths: Sequence[Location], files: Files) -> str:
    """Stored specs do not cover OLMo's `.csv.gz`, so those count from their first change on."""
    ids = [path for path in paths if path.suffix != ".gz"]
    content = _content(ids, files.fingerprints(ids), files)
    if not any(path.suffix == ".npy" for path in ids):
        return content
    bounds = fingerprint(files.fingerprints([path for path in paths if path.suffix == ".gz"]))
    is_as_first = files.first_seen(f"bounds of {content}", bounds) == bounds
    return content if is_as_first else fingerprint([content, bounds])
