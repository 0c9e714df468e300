"""The records that a study holds out, and their twins in any source."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions import arrays
from data_interventions.arrays import Ints, Mask
from data_interventions.attributes.files import with_attributes
from data_interventions.config import UNGROUPED, Source, override
from data_interventions.pool.intake import TextShard
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import (
    ORIGIN,
    attributes_in,
    read_columns,
    read_origins,
    read_units,
)
from data_interventions.sources.documents import (
    ID_FIELDS,
    NO_ID,
    Document,
    first_of,
    id_hash,
    record_id,
)
from data_interventions.sources.twins import PAIRS, are_twins, is_number
from data_interventions.text.words import Hashes
from shadows_core.errors import InputError

Origins = NDArray[np.void]

#: What a pool's stored fields say of a document.
IDS = np.dtype([("id", "<u8"), ("is_number", "?"), ("source", "<u8")])

#: Of a source's documents, the most that are left out for ids that may be equal by chance.
MOST_LEFT_OUT = 1 / 3
#: In which a rewrite that has an id of its own may name its original.
_ORIGINAL_IDS = (*ID_FIELDS, "original_id", "orig_id", "source_id", "parent_id")
_SHARDS_TRIED = 8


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
    #: The study's, by their names.
    sources: Mapping[str, Source] = field(default_factory=dict)
    #: `pool.twins_by_id`.
    by_id: bool = False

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
        sharing = [s for s in self.ids if any(self.twins([s], shard).any() for shard in shards)]
        if self.by_id and sharing:
            marks = (self.twins(sharing, shard) for shard in shards)
            marked, documents = np.sum([(own.sum(), len(own)) for own in marks], axis=0)
            if marked <= MOST_LEFT_OUT * documents:
                return sharing
        return [source for source in sharing if self._has_twins(source, shards)]

    def check_id_fields(self, source: Source, key: str, shards: Sequence[TextShard]) -> None:
        """Refuse a source that is paired with the study's text by a field not read as the id."""
        for name in () if source.id_field else sorted(self.ids.keys() - {shards[0].source}):
            names = [self.sources[name].id_field, *_ORIGINAL_IDS]
            if found := self._naming(shards, names, partial(self._ids_in, name)):
                raise _paired_otherwise(key, key, *found)
            own_field = first_of(ID_FIELDS, _first_fields(shards[0]))
            ids = cache(lambda: arrays.unique(arrays.collect(_origins(s)["id"] for s in shards)))
            theirs = [shard for shard in self.shards if shard.source == name][:_SHARDS_TRIED]
            if found := self._naming(theirs, [own_field], ids):
                its_key = name if name == "source" else f"source.mix.{name}"
                raise _paired_otherwise(key, its_key, *found)

    def _ids_in(self, source: str) -> Hashes:
        return self.ids[source]["id"]

    def _naming(
        self, shards: Sequence[TextShard], names: Sequence[str | None], ids: Callable[[], Hashes]
    ) -> tuple[str, str] | None:
        """A field of these names, other than its record's id, that holds one of `ids`; and that."""
        for shard in shards:
            first, own = _first_fields(shard), _origins(shard)["id"]
            for name in (n for n in names if n and id_hash(record_id(first, n)) not in (0, own[0])):
                texts = read_columns(shard.path, "fields")["fields"].to_pylist()
                values = [record_id(json.loads(text), name) for text in texts]
                hashes = np.fromiter(map(id_hash, values), np.uint64)
                for row in np.flatnonzero(is_among(hashes, ids()) & (hashes != own)):
                    if (value := values[row]) and (self.by_id or not is_number(value)):
                        return name, value
        return None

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


def have_ids(shards: Sequence[TextShard], id_fields: Sequence[str]) -> bool:
    """Of their own, or in a field that may name an original."""
    return any(_origins(shard)["id"].any() for shard in shards) or any(
        map(partial(record_id, _first_fields(shards[0])), (*id_fields, *_ORIGINAL_IDS))
    )


def _first_fields(shard: TextShard) -> dict[str, Any]:
    return dict(json.loads(read_columns(shard.path, "fields")["fields"][0].as_py()))


def _paired_otherwise(key: str, holder: str, name: str, value: str) -> InputError:
    return InputError(
        f'{key} may hold twins of the study\'s records: "{value[:60]}" is an id on one side, and '
        f'the "{name}" of a record of {holder}. Name the field that pairs them, as in '
        f"{override(holder, 'id_field')}{name}. If they are unrelated, set "
        f"{override(key, 'group_field')}{UNGROUPED}."
    )


def is_among(values: Hashes, ascending: Hashes) -> Mask:
    """Unlike `numpy.isin`, it does not sort all of a pool's hashes again for each shard."""
    return np.asarray(ascending.searchsorted(values, "right") > ascending.searchsorted(values))


def _origins(shard: TextShard) -> Origins:
    origins = read_origins(shard.path)
    origins["record"] += shard.first_record
    return origins


def count_marked(shards: Sequence[TextShard], marks: Callable[[TextShard], Mask]) -> int:
    """The records of the documents that `marks` finds in each shard."""
    records = arrays.collect(_origins(shard)["record"][marks(shard)] for shard in shards)
    return int(arrays.is_new(records).sum())


def _texts(shards: Sequence[TextShard], records: Ints) -> dict[int, str]:
    pieces = defaultdict(list)
    for shard in shards:
        own = _origins(shard)["record"]
        if (rows := np.isin(own, records)).any():
            texts = read_columns(shard.path, "text")["text"].filter(rows).to_pylist()
            for record, text in zip(own[rows].tolist(), texts, strict=True):
                pieces[record].append(text)
    return {record: " ".join(texts) for record, texts in pieces.items()}
