"""Whether a study's records have the fields that its conditions name, from the first of them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from data_interventions.attributes.files import (
    AttributeFile,
    array_names,
    attribute_files,
    folder_fields,
    records_of,
)
from data_interventions.config import Source, SourceConfig
from data_interventions.sources.files import Files
from data_interventions.sources.parts import source_files
from shadows_core.locations import Location
from shadows_core.records import file_kind

#: What every document has.
_ALWAYS = ("text", "domain", "_bytes", "_words")
_FIRST_FILES, _FIRST_RECORDS = 8, 200
#: To be sure that a field is absent, no more than this is read. A table's first row shows all.
_MOST_FILES, _MOST_BYTES = 256, 2**25
_TABLES = ("csv", "tsv", "parquet", "arrow")

Reader = Callable[[], Iterator[Mapping[str, Any]]]


@dataclass
class Names:
    wanted: Collection[str]
    #: Each name that was seen, with `a.b` for what lies in an object.
    seen: set[str] = field(default_factory=lambda: set(_ALWAYS))
    #: Those under which any name may lie: arrays, and objects that were null.
    open: set[str] = field(default_factory=set)
    #: Whether no record can have another.
    is_sure: bool = False

    @property
    def absent(self) -> list[str]:
        seen = {name.strip().casefold() for name in self.seen}
        heads = tuple(f"{name.casefold()}." for name in self.open)
        return [
            n
            for n in self.wanted
            if n.casefold() not in seen and not n.casefold().startswith(heads)
        ]

    def read(self, records: Iterator[Mapping[str, Any]]) -> None:
        while self.absent and (some := list(islice(records, _FIRST_RECORDS))):
            for fields in some:
                self._add(fields)

    def _add(self, fields: Mapping[str, Any], prefix: str = "") -> None:
        for name, value in fields.items():
            self.seen.add(prefix + name)
            if value is None:
                self.open.add(prefix + name)
            elif isinstance(value, dict) and prefix.count(".") < 8:
                self._add(value, f"{prefix}{name}.")


def look_for(wanted: Collection[str], config: SourceConfig, files: Files) -> Names | None:
    """It stops once all are found. None if a source is not of files, or none is wanted."""
    names, sources = Names(wanted), config.sources()
    if not names.absent or any(source.reader != "files" for source in sources.values()):
        return None
    groups: list[dict[Location, Reader]] = []
    for key, source in sources.items():
        shards, found = source_files(source, files, key), attribute_files(source, files, key)
        names.seen.update(name for shard in shards for name in folder_fields(shard, files.root))
        names.open.update(arrays := array_names(found, shards))
        names.seen.update(arrays)
        groups.append({shard: partial(_records, shard, source) for shard in shards})
        groups.append({f.path: partial(_rows, f, source, key) for f in found if not f.is_array})
    for readers in groups[::-1]:
        for read in list(readers.values())[:: len(readers) // _FIRST_FILES + 1]:
            names.read(islice(read(), _FIRST_RECORDS))
    every = [pair for readers in groups for pair in readers.items()]
    if names.absent and len(every) <= _MOST_FILES:
        others = (path for path, _ in every if file_kind(path) not in _TABLES)
        names.is_sure = sum(path.stat().st_size for path in others) <= _MOST_BYTES
        for path, read in every:
            is_whole = names.is_sure and file_kind(path) not in _TABLES
            names.read(islice(read(), None if is_whole else 1))
    return names


def _records(path: Location, source: Source) -> Iterator[Mapping[str, Any]]:
    return (record.fields for record in records_of(path, source))


def _rows(file: AttributeFile, source: Source, key: str) -> Iterator[Mapping[str, Any]]:
    return (values for _, _, values in file.rows(source, key))
