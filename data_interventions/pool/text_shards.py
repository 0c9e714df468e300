"""A pool's text and fields, in Parquet shards beside its tokens."""

import json
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from data_interventions.arrays import Ints
from data_interventions.attributes.files import with_attributes
from data_interventions.pool.store import Pool, shard_name
from data_interventions.sources.documents import NO_ID, Document

_SCHEMA = pa.schema(
    {
        "text": pa.large_string(),
        "hash": pa.uint64(),
        "domain": pa.string(),
        "fields": pa.large_string(),
        # The record that the document was cut from or, in rewritten text, its original.
        "record": pa.int64(),
    }
)
_SHARDS_SAMPLED = 64
#: The first token of a document in a token file, and how many it has.
Span = tuple[int, int]
#: Of a document: the hash of the record, section or group that it is held out with, and its own.
UNIT = np.dtype([("unit", "<u8"), ("hash", "<u8"), ("bytes", "<i4")])
#: Of a document: the hash of its record's id, whether that is a bare number, and that record.
#: Adjacent records with one id are the parts of one `work`.
ORIGIN = np.dtype([("id", "<u8"), ("is_number", "?"), ("work", "<u8"), ("record", "<i8")])
Origin = tuple[int, bool, int]
UNKNOWN: Origin = (NO_ID, False, 0)


def dump_fields(fields: Any) -> bytes:
    """Fields as JSON. What JSON has no type for becomes text."""
    try:
        return orjson.dumps(fields, default=str)
    except TypeError:  # an integer of over 64 bits, or deep nesting
        return json.dumps(fields, default=str).encode()


class TextWriter:
    """Writes documents to `folder`, starting a new shard every `shard_bytes` of text."""

    def __init__(self, folder: Path, shard_bytes: float) -> None:
        self._folder, self._shard_bytes = folder, shard_bytes
        self._rows: list[tuple[bytes, int, str, bytes, int]] = []
        self._units: list[tuple[int, int, int]] = []
        self._origins: list[tuple[int, bool, int, int]] = []
        self._spans: list[Span] = []
        self._size = 0
        #: The bytes of text in each shard written.
        self.sizes: list[int] = []

    def add(
        self,
        text: bytes,
        domain: str,
        fields: bytes,
        record: int,
        unit: int = 0,
        span: Span | None = None,
        origin: Origin = UNKNOWN,
    ) -> None:
        digest = xxh3_64_intdigest(text)
        self._rows.append((text, digest, domain, fields, record))
        self._units.append((unit, digest, len(text)))
        self._origins.append((*origin, record))
        self._spans += [span] if span else []
        self._size += len(text)
        if self._size >= self._shard_bytes:
            self.flush()

    def flush(self) -> None:
        if not self._rows:
            return
        table = pa.table(list(zip(*self._rows, strict=True)), schema=_SCHEMA)
        for name, column in zip(("start", "length"), zip(*self._spans, strict=True), strict=False):
            table = table.append_column(name, pa.array(column, pa.int64()))
        path = self._folder / f"{shard_name(len(self.sizes))}.parquet"
        _write(table, path)
        np.save(path.with_suffix(".npy"), np.array(self._units, UNIT))
        np.save(path.with_suffix(".origins.npy"), np.array(self._origins, ORIGIN))
        self.sizes.append(self._size)
        self._rows, self._units, self._origins, self._spans, self._size = [], [], [], [], 0


def _write(table: Any, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    pq.write_table(
        table, path, compression="zstd", use_dictionary=["domain"], write_statistics=False
    )


def copy_rows(path: Path, rows: Ints, target: Path, domains: Sequence[str] = ()) -> None:
    """With `domains`, if given, in place of their own."""
    with pq.ParquetFile(path) as file:
        table = file.read(use_threads=False).take(rows)
    if domains:
        table = table.set_column(_SCHEMA.get_field_index("domain"), "domain", pa.array(domains))
    _write(table, target)
    np.save(target.with_suffix(".npy"), read_units(path)[rows])
    np.save(target.with_suffix(".origins.npy"), read_origins(path)[rows])


def read_units(path: Path) -> NDArray[np.void]:
    """The `UNIT` of each document of a shard that `TextWriter` wrote."""
    return np.asarray(np.load(path.with_suffix(".npy")))


def read_origins(path: Path) -> NDArray[np.void]:
    return np.asarray(np.load(path.with_suffix(".origins.npy")))


def read_columns(path: Path, *columns: str) -> Any:
    with pq.ParquetFile(path) as file:
        return file.read(list(columns), use_threads=False)


def read_documents(pool: Pool, documents: Ints) -> Iterator[Document]:
    """The documents with these ascending numbers."""
    bounds = np.searchsorted(documents, pool.shard_documents)
    for shard in np.flatnonzero(np.diff(bounds)).tolist():
        rows = documents[bounds[shard] : bounds[shard + 1]] - pool.shard_documents[shard]
        table = read_columns(pool.text_file(shard), "text", "domain", "fields").take(rows)
        records = pool.column("records")[rows + pool.shard_documents[shard]]
        added = attributes_in(pool.attributes, records)
        for text, domain, stored, own in zip(*table.to_pydict().values(), added, strict=True):
            fields = json.loads(stored)
            yield Document(text, domain, with_attributes(fields, own, domain) if own else fields)


def attributes_in(folder: Path | None, records: Ints) -> Iterator[dict[str, Any]]:
    if folder is None:
        yield from repeat({}, len(records))
        return
    offsets = np.load(folder / "offsets.npy", mmap_mode="r")
    with (folder / "values.json").open("rb") as file:
        for start, end in zip(
            offsets[records].tolist(), offsets[records + 1].tolist(), strict=True
        ):
            file.seek(start)
            yield json.loads(file.read(end - start) or b"{}")


def sample_texts(shards: Sequence[tuple[Path, int]], size: float) -> Iterator[str]:
    """About `size` bytes of different texts, chosen by hash from shards and their sizes."""
    count = min(len(shards), max(_SHARDS_SAMPLED, int(size // max(s for _, s in shards)) + 1))
    chosen = [shards[index * len(shards) // count] for index in range(count)]
    share = size / sum(shard_size for _, shard_size in chosen)
    seen = set()
    for path, _ in chosen:
        table = read_columns(path, "text", "hash")
        # The high bits of a short record's hash decided whether it was held out.
        table = table.filter(table["hash"].to_numpy() % 2**32 < share * 2**32)
        for text, digest in zip(*table.to_pydict().values(), strict=True):
            if digest not in seen:
                seen.add(digest)
                yield text
