"""Finding each record's twin, as its attributes are found."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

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


class Twins:
    def __init__(self, files: Attributes, shard: Location | None, index: Path | None) -> None:
        """`index` is the folder that `write_index` filled, if there is one."""
        own = files.own.get(shard, ()) if shard else ()
        loose = Index.read(index) if index else Index.of(files.loose, files)
        self._indexes = (Index.of(own, files), loose)

    def texts(self, keys: Sequence[Key]) -> list[list[str]]:
        """Of each record's twins, in the order of their files."""
        found = defaultdict(list)
        for index in self._indexes:
            for place, _, twin in index.find(keys):
                found[place].append(twin)
        alike = ([t for t in found[n] if t["source"] == key.source] for n, key in enumerate(keys))
        return [[twin["text"] for twin in some or found[n]] for n, some in enumerate(alike)]
