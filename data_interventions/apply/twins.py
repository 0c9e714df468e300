"""Finding each record's twin, as its attributes are found."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from data_interventions.attributes.files import AttributeFile, Attributes, Row, dolma_source
from data_interventions.attributes.join import Index, Key
from data_interventions.config import Source
from data_interventions.sources.documents import DocumentReader, record_id
from data_interventions.sources.files import Files
from shadows_core.locations import Location


class _TwinFile(AttributeFile):
    def rows(self, source: Source, key: str) -> Iterator[Row]:
        """A twin may name another `source` than its record, which therefore only settles doubts."""
        for record, document in DocumentReader(source, key).read_file(self.path):
            if own := record_id(record.fields, source.id_field):
                yield own, None, {"text": document.text, "source": dolma_source(record.fields)}


def twin_files(source: Source, shards: Sequence[Location], files: Files, key: str) -> Attributes:
    found = Attributes.find(replace(source, attributes=source.paths), shards, files, key)
    own = {shard: [_TwinFile(one.path) for one in some] for shard, some in found.own.items()}
    # As in the study, a twin may lie in any file, such as one of texts that were written later.
    return replace(found, own=own, loose=[_TwinFile(f.path) for f in (*found.loose, *found.stray)])


class Twin(NamedTuple):
    text: str
    source: str | None
    #: Its row among the files that mirror no shard if it `is_loose`, or else among the shard's own.
    number: int
    is_loose: bool


class Twins:
    def __init__(self, files: Attributes, shard: Location | None, index: Path | None) -> None:
        """`index` is the folder that `write_index` filled, if there is one."""
        own = files.own.get(shard, ()) if shard else ()
        loose = Index.read(index) if index else Index.of(files.loose, files)
        self._own, self._loose = Index.of(own, files), loose
        self._taken: set[int] = set()

    def find(self, keys: Sequence[Key]) -> list[list[Twin]]:
        """Each record's twins, in the order of their files."""
        found = defaultdict(list)
        for index in (self._own, self._loose):
            for place, number, twin in index.find(keys):
                found[place].append(Twin(**twin, number=number, is_loose=index is self._loose))
        alike = ([t for t in found[n] if t.source == key.source] for n, key in enumerate(keys))
        return [some or found[n] for n, some in enumerate(alike)]

    def is_taken(self, twin: Twin) -> bool:
        """Whether it is one of the shard's own, and was asked about before."""
        if twin.is_loose or twin.number in self._taken:
            return not twin.is_loose
        self._taken.add(twin.number)
        return False
