"""Records on their way through a recipe, seen as the study's pool saw them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from data_interventions.apply.shards import Rows
from data_interventions.apply.twins import Twins
from data_interventions.arrays import Ints, Mask
from data_interventions.attributes.files import joined_domain, with_attributes
from data_interventions.attributes.join import Join, Key
from data_interventions.config import Source
from data_interventions.pool.intake import SECTION_BYTES, cut
from data_interventions.sources.documents import (
    DOMAIN_FIELDS,
    ID_FIELDS,
    TEXT_FIELDS,
    Document,
    DocumentReader,
    domain_name,
    first_of,
    record_id,
)
from data_interventions.text.words import normalised
from shadows_core.locations import Location
from shadows_core.records import Record, field_value, has_field

#: In counts, beside the keys of the steps that dropped records.
READ, NO_TEXT, KEPT, WRITTEN = "read", "no text", "kept", "written"
#: The share of a record's text that must pass, where the sample does not tell.
HALF = 0.5
#: A row of the files that mirror no shard, and an odd hash of the text that was joined to it.
CLAIM = np.dtype([("row", "<i8"), ("text", "<u4")])


def piece_key(text: str, own_id: str | None) -> int:
    """What a document of the sample is known by."""
    return xxh3_64_intdigest(text.encode(), xxh3_64_intdigest(own_id.encode()) if own_id else 0)


@dataclass(frozen=True)
class Origin:
    """A shard, and how the study would read it."""

    path: Location
    source: Source
    document_bytes: int
    #: What `domain_field: _file` gives.
    file_name: str = ""
    twins: Twins | None = None
    #: Whether an attribute or a folder may give the `domain_field`.
    joins_domain: bool = False


@dataclass
class Batch:
    records: Rows
    origin: Origin
    #: The place of its first record in the shard.
    first: int = 0
    join: Join | None = None

    def __post_init__(self) -> None:
        #: The new text of each record that was rewritten.
        self.rewritten: dict[int, str] = {}
        #: Of the records that a step has judged piece by piece. None stands for one that failed.
        self._pieces: dict[int, list[str | None]] = {}
        self._originals: dict[int, list[str]] = {}
        self._attributes: list[dict[str, Any]] = []
        self._counted: list[tuple[str, Ints]] = []
        #: By the kind of file, what `claim` was given.
        self._claims: dict[str, list[tuple[int, int]]] = {}
        has_text = self.records.has_text(self.text_field)
        #: How often each record is to be written.
        self.copies = has_text.astype(np.int64)
        self._check(has_text)
        if self.join:
            self._attributes = self.join.values(self.keys(np.arange(len(self.records))))
            if not self.origin.source.doubled_ids:
                self.claim("attributes", [p for p in self.join.loose_pairs if has_text[p[0]]])
        self.count(NO_TEXT, np.flatnonzero(~has_text))
        self.count(READ, np.arange(len(self.records)))

    @property
    def rows(self) -> Ints:
        """Those that are still to be written."""
        return np.flatnonzero(self.copies)

    @cached_property
    def text_field(self) -> str:
        return self.origin.source.text_field or self.detected_text_field or "text"

    @cached_property
    def detected_text_field(self) -> str | None:
        rows = (self.records.fields(np.array([row]))[0] for row in range(len(self.records)))
        return next(filter(None, (first_of(TEXT_FIELDS, fields) for fields in rows)), None)

    @property
    def _joins_domain(self) -> bool:
        return self.origin.joins_domain and self.join is not None

    def _check(self, has_text: Mask) -> None:
        """The pool's reader says what is wrong with the first record, or with one without text."""
        source, path, records = self.origin.source, self.origin.path, self.records
        if source.skip_bad_rows:
            rows = np.flatnonzero(has_text)[:1]
        else:
            rows = np.union1d(np.flatnonzero(has_text)[:1], np.flatnonzero(~has_text))
        reader = DocumentReader(Source(text_field=self.text_field), key=None)
        for row, fields in zip(rows.tolist(), records.fields(rows), strict=True):
            if row in records.broken:
                raise records.broken[row].error(path)
            record = Record(records.lines[row], fields)
            is_own = source.domain_field not in _NO_FIELD and not self._joins_domain
            if list(reader.read([record], path)) and is_own:
                reader.value(record, path, "domain_field", str(source.domain_field))

    def keys(self, rows: Ints) -> list[Key]:
        name = self.origin.source.id_field
        fields = self.records.fields(rows, [*([name] if name else ID_FIELDS), "source"])
        places = (rows + self.first).tolist()
        return [Key.of(place, own, name) for place, own in zip(places, fields, strict=True)]

    def ids(self, rows: Ints) -> list[str | None]:
        name = self.origin.source.id_field
        return [
            record_id(f, name) for f in self.records.fields(rows, [name] if name else ID_FIELDS)
        ]

    @cached_property
    def domains(self) -> tuple[list[str], Ints]:
        """The names, and each record's place among them."""
        origin, rows = self.origin, np.arange(len(self.records))
        if (name := origin.source.domain_field) in ("_file", "_folder"):
            return [origin.file_name if name == "_file" else origin.path.parent.name], rows * 0
        if name and self._joins_domain:
            pairs = zip(self.records.fields(rows, [name]), self._attributes, strict=True)
            values = [joined_domain(*pair, name) for pair in pairs]
        else:
            values = self.records.values(name, rows) if name else self._detected_domains(rows)
        places: dict[str, int] = {}
        numbers = [places.setdefault(label, len(places)) for label in map(domain_name, values)]
        return list(places), np.array(numbers, np.int64)

    def _detected_domains(self, rows: Ints) -> list[Any]:
        """As in the pool, the first record with certain fields tells which is their domain."""
        records = self.records.fields(rows, DOMAIN_FIELDS)
        shapes = list(map(tuple, records))
        firsts = dict(zip(shapes[::-1], records[::-1], strict=True))
        names = {shape: first_of(DOMAIN_FIELDS, fields) for shape, fields in firsts.items()}
        if len(found := set(names.values())) == 1 and (name := found.pop()):
            return self.records.values(name, rows)
        pairs = zip(map(names.get, shapes), records, strict=True)
        return [name and field_value(fields, name) for name, fields in pairs]

    def claim(self, kind: str, pairs: list[tuple[int, int]]) -> None:
        """Note pairs of a record and a row that it was joined to, which any shard may reach."""
        self._claims[kind] = pairs

    def claims(self) -> Iterator[tuple[str, bytes]]:
        """By the kind of file, `CLAIM`s."""
        for kind, pairs in self._claims.items():
            rows, numbers = np.array(pairs, np.int64).reshape(-1, 2).T
            claims = np.empty(len(rows), CLAIM)
            texts = self.texts(rows, as_read=True)
            claims["row"], claims["text"] = (
                numbers,
                [xxh32_intdigest(t.encode()) | 1 for t in texts],
            )
            yield kind, claims.tobytes()

    def count(self, what: str, rows: Ints) -> None:
        self._counted.append((what, rows))

    @property
    def counts(self) -> Counter[tuple[str, str]]:
        """By what happened to them and by domain, the records."""
        counts, (names, places) = Counter[tuple[str, str]](), self.domains
        for what, rows in self._counted:
            for name, count in zip(names, np.bincount(places[rows]).tolist(), strict=False):
                counts[what, name] += count
        return counts

    def drop(self, rows: Ints, key: str) -> None:
        self.copies[rows] = 0
        self.count(key, rows)

    def order(self) -> Ints:
        """The rows to write. Further copies come in further passes, and so lie apart."""
        order = np.concatenate([np.flatnonzero(self.copies > n) for n in range(self._passes)])
        self.count(KEPT, self.rows)
        self.count(WRITTEN, order)
        return order

    @property
    def _passes(self) -> int:
        return int(self.copies.max(initial=1))

    def fields(self, rows: Ints, names: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """With their attributes. With `names`, others than those may be left out."""
        own = self.records.fields(rows, names)
        if not self._attributes:
            return own
        pairs, (labels, places) = zip(own, rows, strict=True), self.domains
        return [with_attributes(f, self._attributes[r], labels[places[r]]) for f, r in pairs]

    def values(self, name: str, rows: Ints) -> list[Any]:
        """Of a field that all pieces of a record share."""
        if name.casefold() == "domain":
            names, places = self.domains
            return [names[place] or None for place in places[rows].tolist()]
        if self._attributes:
            return [field_value(fields, name) for fields in self.fields(rows, [name])]
        return self.records.values(name, rows)

    def has(self, name: str) -> bool:
        return any(has_field(fields, name) for fields in self.fields(self.rows[:1], [name]))

    def texts(self, rows: Ints, as_read: bool = False) -> list[str]:
        texts = self.records.values(self.text_field, rows)
        if as_read or not self.rewritten:
            return texts
        return [self.rewritten.get(r, text) for r, text in zip(rows.tolist(), texts, strict=True)]

    def originals(self, rows: Ints) -> list[list[str]]:
        """The documents that the pool would cut each record into."""
        new = np.array([row for row in rows.tolist() if row not in self._originals], np.int64)
        for row, text in zip(new.tolist(), self.texts(new, as_read=True), strict=True):
            self._originals[row] = self.cut(text)
        return [self._originals[row] for row in rows.tolist()]

    def cut(self, text: str) -> list[str]:
        size = self.origin.document_bytes
        sections = cut(text.encode(), max(SECTION_BYTES, size))
        return [piece.decode() for section in sections for piece in cut(section, size)]

    def pieces(self, rows: Ints) -> list[list[str | None]]:
        """Those documents as the steps so far have left them. Steps change these lists."""
        pairs = zip(rows.tolist(), self.originals(rows), strict=True)
        return [self._pieces.setdefault(row, [*originals]) for row, originals in pairs]

    def left(self, rows: Ints) -> tuple[Ints, list[str]]:
        """For each piece that has not failed, its record's row and its text as it was read."""
        triples = zip(rows.tolist(), self.originals(rows), self.pieces(rows), strict=True)
        found = [(row, a) for row, *both in triples for a, b in zip(*both, strict=True) if b]
        return np.array([row for row, _ in found], np.int64), [text for _, text in found]

    def drop_failed(self, rows: Ints, passes: Mask, least: Mapping[str, float], key: str) -> None:
        """`passes` marks the pieces that are `left`. A record stays whole if enough pass."""
        marks, shares, (names, places) = iter(passes.tolist()), [], self.domains
        for some in self.pieces(rows):
            before = sum(map(len, filter(None, some)))
            some[:] = [piece if piece and next(marks) else None for piece in some]
            shares.append(sum(map(len, filter(None, some))) / before)
        needed = np.array([least.get(normalised(name), HALF) for name in names])
        self.drop(rows[np.array(shares) < needed[places[rows]]], key)

    def documents(self, rows: Ints, texts: Sequence[Sequence[str | None]]) -> Iterator[Document]:
        """A document for each of a record's texts but None."""
        names, places, own = *self.domains, self.text_field.casefold()
        for row, fields, some in zip(rows, self.fields(rows), texts, strict=True):
            others = {name: value for name, value in fields.items() if name.casefold() != own}
            yield from (Document(t, names[places[row]], others) for t in some if t is not None)

    def are_listed(self, rows: Ints, texts: Sequence[Sequence[str]], *lists: Any) -> list[Mask]:
        """For each ascending array of `piece_key`s, marks the rows that have a text in it."""
        keys, owners = list[int](), list[int]()
        for place, (pieces, own) in enumerate(zip(texts, self.ids(rows), strict=True)):
            # A reader may have made the id up.
            keys += [piece_key(piece, one) for piece in pieces for one in {own, None}]
            owners += [place] * (len(keys) - len(owners))
        found = (find(listed, np.array(keys, np.uint64)) >= 0 for listed in lists)
        return [np.bincount(np.array(owners, int), one, len(rows)) > 0 for one in found]


_NO_FIELD = (None, "_file", "_folder")


def find(ascending: Any, keys: Any) -> Ints:
    """The place of each key, or -1."""
    if not len(ascending):
        return np.full(len(keys), -1)
    places = ascending.searchsorted(keys)
    return np.where(ascending.take(places, mode="clip") == keys, places, -1)
