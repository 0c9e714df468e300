"""Finding attribute files, and reading their rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from data_interventions.config import Source, override
from data_interventions.sources.corrections import remembered
from data_interventions.sources.documents import ID_FIELDS, TEXT_FIELDS, domain_name, record_id
from data_interventions.sources.files import Files
from data_interventions.sources.parts import content_fingerprint, source_files
from shadows_core.errors import InputError
from shadows_core.fingerprint import fingerprint
from shadows_core.locations import Location, contents, locate, matches
from shadows_core.records import (
    BadRow,
    Encoding,
    Record,
    field_value,
    file_kind,
    has_field,
    read_records,
)

#: A row's id, its `source` if it has one, and its attributes.
Row = tuple[str, str | None, dict[str, Any]]

#: Among a record's attributes, those of its folders. They give way to any other of their name.
FOLDERS = ""
#: A scored copy of a corpus has its text, and pandas writes its index.
_NO_ATTRIBUTES = ("text", "", "Unnamed: 0", "__index_level_0__")
_KEY_VALUE = re.compile(r"([A-Za-z_][\w.-]*)=(.*)")


@dataclass(frozen=True)
class AttributeFile:
    path: Location
    #: What stands before the name of each of its attributes.
    prefix: str = ""
    #: Of an array: the name of its attribute.
    name: str = ""
    #: The records' fields that look like ids, besides the one that is read as their id.
    other_ids: tuple[str, ...] = ()

    @property
    def is_array(self) -> bool:
        return self.path.suffix == ".npy"

    def rows(self, source: Source, key: str) -> Iterator[Row]:
        named = [source.id_field, source.id_field.rpartition(".")[2]] if source.id_field else []
        names, column = [*named, *ID_FIELDS], ""
        encoding = Encoding(source.encoding, override(key, "encoding"))
        for record in read_records(self.path, names, encoding=encoding):
            fields = record.fields
            if column not in fields or not column:
                column = next((name for name in names if record_id(fields, name)), "id")
                if column in self.other_ids:
                    raise InputError(
                        f'{self.path} names its records by "{column}", but their ids are read from '
                        f"another field. Set {override(key, 'id_field')}{column}."
                    )
            if (own := record_id(fields, column)) is None:
                cause = f"it has no id (found: {', '.join(list(fields)[:20])})"
                remedy = f"Give each row one, or name its field: {override(key, 'id_field')}FIELD."
                raise BadRow(record.line, cause, remedy).error(self.path)
            if isinstance(dolma := fields.get("attributes"), dict):
                values = {name: span_score(value) for name, value in dolma.items()}
            else:
                values = {n: v for n, v in fields.items() if n not in _NO_ATTRIBUTES}
                values.pop(column, None)
            if self.prefix:
                values = {self.prefix + name: value for name, value in values.items()}
            yield own, dolma_source(fields), values


def dolma_source(fields: Mapping[str, Any]) -> str | None:
    """Dolma's ids are unique only within a `source`."""
    return source if isinstance(source := fields.get("source"), str) and source else None


def span_score(value: Any) -> Any:
    """Of `[start, end, score]` spans, the mean score by their lengths. Other values stay."""
    if not isinstance(value, list) or not all(isinstance(s, list) and len(s) == 3 for s in value):
        return value
    spans = [span for span in value if span[2] is not None]
    if len(spans) < 2:
        return spans[0][2] if spans else None
    try:
        weights = [end - start for start, end, _ in spans]
        weights = weights if sum(weights) > 0 else [1] * len(spans)
        return sum(w * span[2] for w, span in zip(weights, spans, strict=True)) / sum(weights)
    except TypeError:
        return value


def folder_fields(path: Location, root: Path) -> dict[str, str]:
    """What folders such as `quality=high/` say of a file. Those above `root` say nothing."""
    if isinstance(path, Path) and path.absolute().is_relative_to(root.absolute()):
        path = path.absolute().relative_to(root.absolute())
    pairs = filter(None, map(_KEY_VALUE.fullmatch, path.parts[:-1]))
    return {p[1]: unquote(p[2]) for p in pairs if p[2] != "__HIVE_DEFAULT_PARTITION__"}


def with_attributes(
    fields: Mapping[str, Any], attributes: Mapping[str, Any], domain: str = ""
) -> dict[str, Any]:
    """A record's fields and its attributes. One name may not stand for two values."""
    merged = {**attributes.get(FOLDERS, {}), **fields}
    for name, value in attributes.items():
        if name == FOLDERS:
            continue
        own = field_value(fields, name)
        if own is None and (name.casefold() != "domain" or domain_name(value) == domain):
            merged[name] = value
        elif value is not None and not are_equal(own, value):
            other = "the pool's domain" if own is None else f"a record's own field ({own!r:.40})"
            raise InputError(
                f'The attribute "{name}" ({value!r:.40}) has the name of {other}. Rename it, or '
                "set source.prefix_attributes=true, which names each attribute after its entry of "
                f"source.attributes, as in scores.{name}."
                + f" To make it the domain, set source.domain_field={name}."
                * (own is None)
            )
    return merged


def joined_domain(fields: Mapping[str, Any], attributes: Mapping[str, Any], name: str) -> str:
    """By a record's own field, or else by its attribute, or else by its folder."""
    values = (field_value(one, name) for one in (fields, attributes, attributes.get(FOLDERS, {})))
    return next(filter(None, map(domain_name, values)), "")


def joins_domain(source: Source, files: Files, key: str) -> bool:
    """Whether its `domain_field` is no field of its first record, but may be joined to it."""
    name = source.domain_field
    if source.reader != "files" or name is None or name in ("_file", "_folder"):
        return False
    if not (
        source.attributes or any(has_field(f, name) for f in source_folders(source, files, key))
    ):
        return False

    def find() -> list[str]:
        with suppress(InputError):  # reading the source reports it
            for path in source_files(source, files, key):
                for record in records_of(path, source):
                    return [] if has_field(record.fields, name) else [name]
        return []

    content = content_fingerprint(source, files, key)
    return bool(remembered(fingerprint(["joins", source.text_only(), content]), files, find))


def records_of(path: Location, source: Source) -> Iterator[Record]:
    """Of one of a source's files, but for the broken ones."""
    expect = [source.text_field] if source.text_field else TEXT_FIELDS
    return read_records(path, expect, lambda _: None, Encoding(source.encoding))


def are_equal(one: Any, other: Any) -> bool:
    """CSV has only text."""
    try:
        return bool(one == other or str(one) == str(other) or float(one) == float(other))
    except (TypeError, ValueError, OverflowError):
        return False


def attribute_files(source: Source, files: Files, key: str) -> list[AttributeFile]:
    found: dict[Location, AttributeFile] = {}
    for pattern in source.attributes:
        inside = [p for m in matches(pattern, files.root) for p in _inside(m)]
        paths = [path for path in inside if path.suffix == ".npy"]
        if paths:  # a .json beside arrays describes them
            paths += [
                p for p in inside if file_kind(p) not in (None, "text") and p.suffix != ".json"
            ]
        else:
            paths = files.find([pattern], f"{key}.attributes")
        if wrong := [p for p in paths if p.suffix != ".npy" and file_kind(p) in (None, "text")]:
            raise InputError(
                f"{key}.attributes: {wrong[0]} is no table and no array. Give files that end in "
                ".jsonl, .json, .parquet, .arrow, .csv, .tsv or .npy."
            )
        literal = [p for p in locate(pattern, files.root).parts if not re.search(r"[*?[]", p)]
        prefix = f"{literal[-1].partition('.')[0]}." if source.prefix_attributes else ""
        for path in paths:
            found.setdefault(path.resolve(), AttributeFile(path, prefix))
    return list(found.values())


def attributes_fingerprint(sources: Mapping[str, Source], files: Files) -> str:
    """Changes with any attribute file, its place, or the text's files and folders."""
    parts: list[Any] = []
    for key, source in sources.items():
        found = attribute_files(source, files, key)
        paths = [file.path for file in found]
        common = _shared_depth(paths)
        parts += [[path.parts[common:] for path in paths], files.fingerprints(paths)]
        parts.append(source_folders(source, files, key))
        if paths:  # an empty record more leaves the pool as it was, and moves every later row
            shards = source_files(source, files, key)
            parts += [list(_places(shards)), content_fingerprint(source, files, key)]
            parts.append(sorted(array_names(found, shards)))
    return fingerprint(parts)


def has_attributes(source: Source, files: Files, key: str) -> bool:
    """From other files, or from its folders."""
    return bool(source.attributes) or any(source_folders(source, files, key))


def source_fingerprint(source: Source, files: Files, key: str) -> str:
    """Of an operation's source: its text, and any attributes."""
    content = content_fingerprint(source, files, key)
    if not has_attributes(source, files, key):
        return content
    return fingerprint([content, attributes_fingerprint({key: source}, files)])


def source_folders(source: Source, files: Files, key: str) -> list[dict[str, str]]:
    """The fields that each of a source's files has from its folders."""
    paths = source_files(source, files, key) if source.reader == "files" else ()
    return [folder_fields(path, files.root) for path in paths]


def _inside(match: Location) -> list[Location]:
    return contents(match) if match.is_dir() else [match]


@dataclass(frozen=True)
class Attributes:
    """A source's attribute files, sorted by whether one shard needs them or any may."""

    source: Source
    #: The source's key in the configuration.
    key: str
    root: Path
    #: By shard, the files that mirror its relative path.
    own: Mapping[Location, Sequence[AttributeFile]]
    loose: Sequence[AttributeFile] = ()
    #: Those that mirror a shard which the source does not have.
    stray: Sequence[AttributeFile] = ()

    @classmethod
    def find(
        cls, source: Source, shards: Sequence[Location], files: Files, key: str
    ) -> "Attributes":
        """`shards` are all of the source's files. Three are read, if others mirror them."""
        found, places = attribute_files(source, files, key), _places(shards)
        if found and source.reader == "files" and not source.id_field:
            other_ids = _other_ids(shards, source)
            found = [replace(file, other_ids=other_ids) for file in found]
        own: dict[Location, list[AttributeFile]] = defaultdict(list)
        sets: dict[tuple[str, ...], dict[Location, AttributeFile]] = defaultdict(dict)
        for file in found:
            if file.is_array:
                shard, name = _shard_of_array(file.path, places)
                own[shard] += [replace(file, name=name)]
            elif len(shards) > 1 and (match := _mirrored(_place(file.path), places)):
                sets[match[1]].setdefault(match[0], file)
        loose, stray = dict.fromkeys(file for file in found if not file.is_array), []
        for top, members in sorted(sets.items(), reverse=True):
            taken = set(members.values())
            others = [f for f in loose if f.path.parts[: len(top)] == top and f not in taken]
            tops = [other for other in sets if len(other) > len(top)]
            others = [f for f in others if not any(f.path.parts[: len(t)] == t for t in tops)]
            # Beside a whole set, files of the same kind are for other shards.
            is_whole = len(members) == len(shards)
            if (is_whole or not others) and _hold_their_ids(members, source, key):
                for shard, file in members.items():
                    own[shard] += [file]
                    del loose[file]
                names = {*next(next(iter(taken)).rows(source, key), ("", "", {}))[2]}
                for file in others[:1]:
                    if {*next(file.rows(source, key), ("", "", {}))[2]} == names:
                        stray += others
        loose = dict.fromkeys(loose.keys() - set(stray))
        return cls(source, key, files.root, dict(own), [f for f in found if f in loose], stray)

    def unmirrored(self) -> "Attributes":
        """With every table searched for every id, wherever it lies."""
        tables = [file for own in self.own.values() for file in own if not file.is_array]
        arrays = {shard: [f for f in own if f.is_array] for shard, own in self.own.items()}
        return replace(self, own=arrays, loose=[*tables, *self.loose, *self.stray], stray=())


def _other_ids(shards: Sequence[Location], source: Source) -> tuple[str, ...]:
    for fields in (record.fields for shard in shards for record in records_of(shard, source)):
        return tuple(n for n in ID_FIELDS if record_id(fields, n) not in (None, record_id(fields)))
    return ()


def array_names(found: Sequence[AttributeFile], shards: Sequence[Location]) -> set[str]:
    places = _places(shards)
    return {file.prefix + _shard_of_array(file.path, places)[1] for file in found if file.is_array}


def _place(path: Location) -> tuple[str, ...]:
    """A path's parts, less the suffixes that tell its format."""
    name = Path(path.name)
    while name.suffix == ".npy" or file_kind(name):
        name = Path(name.stem)
    return (*path.parts[:-1], name.name)


def _shared_depth(paths: Sequence[Location]) -> int:
    levels = zip(*(path.parts[:-1] for path in paths), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _places(shards: Sequence[Location]) -> dict[tuple[str, ...], Location]:
    """Each shard by its place below the folder that holds them all."""
    common = _shared_depth(shards)
    return {_place(shard)[common:]: shard for shard in shards}


def _mirrored(
    place: tuple[str, ...], shards: Mapping[tuple[str, ...], Location]
) -> tuple[Location, tuple[str, ...]] | None:
    """The shard in whose place this one ends, and the folder that stands for the corpus's."""
    for start in range(len(place)):
        if shard := shards.get(place[start:]):
            return shard, place[:start]
    return None


def _shard_of_array(
    path: Location, shards: Mapping[tuple[str, ...], Location]
) -> tuple[Location, str]:
    """With the attribute's name: `edu/a.npy` and `a.edu.npy` give `edu`, `t/a__x.npy` `t__x`."""
    *folders, stem = _place(path)
    cuts = [len(stem), *(m.start() for m in reversed(list(re.finditer(r"__|[._-]", stem))))]
    for cut in cuts:
        rest = stem[cut:]
        if (match := _mirrored((*folders, stem[:cut]), shards)) and not rest[1:].isdigit():
            shard, top = match[0], list(match[1])
            above = list(shard.parts[: len(shard.parts) - len(folders) - 1 + len(top)])
            while len(top) > 1 and above[-1:] == top[-1:] and above != top:
                top, above = top[:-1], above[:-1]
            return shard, rest[1:] if rest and not rest.startswith("__") else top[-1] + rest
    if len(shards) == 1:
        return next(iter(shards.values())), stem
    raise InputError(
        f"{path} is joined by row, but no file of the source has its name. Name each array after "
        "its shard, as in scores/part-0.npy for part-0.jsonl, or leave it out."
    )


def _hold_their_ids(members: Mapping[Location, AttributeFile], source: Source, key: str) -> bool:
    """Files may have the names of the shards, such as part-0, and be split in another way."""
    import numpy as np

    shards = list(members)
    for shard in {shards[0], shards[len(shards) // 2], shards[-1]}:
        records = records_of(shard, source)
        ids = np.fromiter((hash(record_id(r.fields, source.id_field)) for r in records), np.int64)
        theirs = np.fromiter((hash(row[0]) for row in members[shard].rows(source, key)), np.int64)
        if np.count_nonzero(~np.isin(theirs, ids)) > len(theirs) // 100:
            return False
    return True
