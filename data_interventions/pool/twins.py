"""The records that a study holds out, and their twins in any source."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Ints, Mask
from data_interventions.attributes.files import with_attributes
from data_interventions.pool.intake import TextShard
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import (
    ORIGIN,
    attributes_in,
    read_columns,
    read_origins,
    read_units,
)
from data_interventions.sources.documents import NO_ID, Document, id_hash, record_id
from data_interventions.sources.twins import PAIRS, are_twins, is_number
from data_interventions.text.words import Hashes

Origins = NDArray[np.void]

#: What a pool's stored fields say of a document.
IDS = np.dtype([("id", "<u8"), ("is_number", "?"), ("source", "<u8")])


def stored_ids(pool: Pool, shard: int) -> NDArray[np.void]:
    source = pool.domains[pool.column("domains")[pool.shard_documents[shard]]][0]
    id_field = pool.manifest.get("sources", {}).get(source, {}).get("id_field")

    def described(text: str) -> tuple[int, bool, int]:
        fields = json.loads(text)
        own, source = record_id(fields, id_field), fields.get("source")
        return id_hash(own), is_number(own or ""), id_hash(None if source is None else str(source))

    texts = read_columns(pool.text_file(shard), "fields")["fields"].to_pylist()
    return np.fromiter(map(described, texts), IDS)


@dataclass(frozen=True)
class HeldOutRecords:
    """All that are held out, whether they are scored, validated on or only set aside."""

    #: The shards that may have some, and the hashes that they were held out by.
    shards: Sequence[TextShard] = ()
    units: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    #: By source, one `ORIGIN` for each id, ascending. A source that has no ids is left out.
    ids: Mapping[str, Origins] = field(default_factory=dict)
    #: The study's sources whose records are declared to have no twins.
    unrelated: Sequence[str] = ()

    @staticmethod
    def ids_of(shards: Sequence[TextShard], units: Hashes) -> Origins:
        parts = [_origins(s)[is_among(read_units(s.path)["unit"], units)] for s in shards]
        origins = np.concatenate([np.empty(0, ORIGIN), *parts])
        origins = origins[origins["id"] != NO_ID]
        return arrays.take(origins, np.unique(origins["id"], return_index=True)[1])

    def documents(self, attributes: Path | None = None) -> Iterator[tuple[str, Document]]:
        """Each with the name of its source. `attributes` is the folder of the pool's."""
        for shard in self.shards:
            if (rows := is_among(read_units(shard.path)["unit"], self.units)).any():
                table = read_columns(shard.path, "text", "domain", "fields").filter(rows)
                added = attributes_in(attributes, _origins(shard)["record"][rows])
                for text, domain, own, more in zip(*table.to_pydict().values(), added, strict=True):
                    fields = with_attributes(json.loads(own), more, domain)
                    yield shard.source, Document(text, domain, fields)

    def with_id(self, source: str, ids: Hashes) -> tuple[Mask, Origins]:
        """Marks the ids that a held-out record of that source has, and gives those records."""
        held = self.ids[source]
        nearest = held[np.minimum(held["id"].searchsorted(ids), len(held) - 1)]
        return nearest["id"] == ids, nearest

    def sources_with_twins(self, shards: Sequence[TextShard]) -> list[str]:
        """Of the study's sources, those whose held-out records have twins in these shards."""
        return [source for source in self.ids if self._has_twins(source, shards)]

    def twins(self, sources: Iterable[str], shard: TextShard) -> Mask:
        """Marks the documents of other records that have the id of a held-out one."""
        origins = _origins(shard)
        marks = np.zeros(len(origins), bool)
        for source in sources:
            is_shared, held = self.with_id(source, origins["id"])
            marks |= is_shared & ((source != shard.source) | (held["record"] != origins["record"]))
        return marks

    def _has_twins(self, source: str, shards: Sequence[TextShard]) -> bool:
        pairs: dict[int, int] = {}
        for shard in shards:
            origins = _origins(shard)
            is_shared, held = self.with_id(source, origins["id"])
            if source == shard.source:
                is_shared &= held["work"] != origins["work"]
            elif (is_shared & ~origins["is_number"]).any():
                return True
            if len(pairs) < PAIRS:
                own, theirs = (some["record"][is_shared].tolist() for some in (origins, held))
                pairs |= zip(own, theirs, strict=True)
        if not (pairs := dict(list(pairs.items())[:PAIRS])):
            return False
        beside = np.union1d(list(pairs.values()), self.ids[source]["record"][: PAIRS // 2])
        texts = _texts(shards, np.array(list(pairs)))
        originals = _texts([s for s in self.shards if s.source == source], beside)
        compared = [(texts[own], int(beside.searchsorted(held))) for own, held in pairs.items()]
        return are_twins(compared, [originals[record] for record in beside.tolist()])


def is_among(values: Hashes, ascending: Hashes) -> Mask:
    """Unlike `numpy.isin`, it does not sort all of a pool's hashes again for each shard."""
    return np.asarray(ascending.searchsorted(values, "right") > ascending.searchsorted(values))


def _origins(shard: TextShard) -> Origins:
    origins = read_origins(shard.path)
    origins["record"] += shard.first_record
    return origins


def count_marked(shards: Sequence[TextShard], marks: Callable[[TextShard], Mask]) -> int:
    """The records of the documents that `marks` finds in each shard."""
    return len({n for s in shards for n in _origins(s)["record"][marks(s)].tolist()})


def _texts(shards: Sequence[TextShard], records: Ints) -> dict[int, str]:
    pieces = defaultdict(list)
    for shard in shards:
        own = _origins(shard)["record"]
        if (rows := np.isin(own, records)).any():
            texts = read_columns(shard.path, "text")["text"].filter(rows).to_pylist()
            for record, text in zip(own[rows].tolist(), texts, strict=True):
                pieces[record].append(text)
    return {record: " ".join(texts) for record, texts in pieces.items()}
