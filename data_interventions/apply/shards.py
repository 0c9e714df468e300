"""Reading a shard in batches, and writing some of its records again as they were."""

import codecs
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xopen import xopen

from data_interventions.arrays import Ints, Mask
from data_interventions.config import Source
from data_interventions.pool.text_shards import dump_fields
from data_interventions.sources.documents import TEXT_FIELDS
from shadows_core.errors import InputError
from shadows_core.locations import Location
from shadows_core.records import BadRow, Encoding, field_value, file_kind, read_records
from shadows_core.records.columnar import arrow_file
from shadows_core.records.json_values import line_record
from shadows_core.records.lines import unpacked

#: Lines are parsed while they are in the processor's cache. Columns become a row group.
_LINES_BYTES, _COLUMNS_BYTES = 2**20, 2**24
_MOST_ROWS = 2**16
#: ISA-L's own default. The others have those of their libraries.
_LEVELS = {"gz": 2}
_COMPRESSIONS = {".gz": "gz", ".zst": "zst", ".zstd": "zst", ".bz2": "bz2", ".xz": "xz"}


class Rows:
    """Records as dictionaries, with the bytes that each was read from."""

    def __init__(self, rows: list[Any], raw: Sequence[bytes] = (), lines: Sequence[int] = ()):
        #: A `BadRow` for a record that could not be read.
        self.broken = {n: row for n, row in enumerate(rows) if isinstance(row, BadRow)}
        self._rows = [{} if isinstance(r, BadRow) else r for r in rows] if self.broken else rows
        self.raw, self.lines = raw, lines or range(1, len(rows) + 1)

    def __len__(self) -> int:
        return len(self.lines)

    def fields(self, rows: Ints, names: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """With `names`, any field that is not needed to look those up may be left out."""
        return [self._rows[row] for row in rows.tolist()]

    def values(self, name: str, rows: Ints) -> list[Any]:
        """Where there is none, None or NaN."""
        records = self.fields(rows, [name])
        values = [fields.get(name) for fields in records]
        kinds = set(map(type, values))
        if kinds <= {int, float} or (kinds == {str} and all(map(str.lstrip, values))):  # type: ignore[arg-type]
            return values
        return [field_value(fields, name) for fields in records]

    def has_text(self, name: str) -> Mask:
        texts = (row.get(name) or field_value(row, name) for row in self._rows)
        return np.array([type(text) is str and not text.isspace() for text in texts], bool)


class Columns(Rows):
    """Records in an Arrow batch, of which only the columns asked for are converted."""

    def __init__(self, batch: Any, first: int) -> None:
        super().__init__([], lines=range(first, first + len(batch)))
        self.schema = batch.schema
        # Arrow cannot take rows from a column of views, which Polars writes.
        plain = pa.schema(map(_without_views, self.schema), self.schema.metadata)
        self.batch = batch if plain == self.schema else batch.cast(plain)

    def fields(self, rows: Ints, names: Sequence[str] | None = None) -> list[dict[str, Any]]:
        tops = {(name.casefold() + ".") for name in names or ()}
        wanted = [
            place
            for place, column in enumerate(self.batch.schema.names)
            if names is None or any(top.startswith(column.strip().casefold() + ".") for top in tops)
        ]
        if not wanted:
            return [{} for _ in rows]
        batch = self.batch.select(wanted)
        found: list[dict[str, Any]] = batch.take(rows).to_pylist()
        # The study saw dates and the like as its pool stores them.
        is_plain = all(map(_is_plain, batch.schema.types))
        return found if is_plain else json.loads(dump_fields(found))

    def values(self, name: str, rows: Ints) -> list[Any]:
        column = self._column(name)
        if column is None or not _is_plain(column.type):
            return super().values(name, rows)
        values = column.take(rows).to_pylist()
        return [v if v and v.strip() else None for v in values] if _is_text(column.type) else values

    def has_text(self, name: str) -> Mask:
        if (column := self._column(name)) is None or not _is_text(column.type):
            texts = self.values(name, np.arange(len(self)))
            return np.array([type(text) is str for text in texts], bool)
        has_text = pc.and_not(pc.greater(pc.binary_length(column), 0), pc.utf8_is_space(column))
        return np.asarray(has_text.fill_null(False))

    def _column(self, name: str) -> Any:
        place = self.batch.schema.get_field_index(name)
        return None if place < 0 else self.batch.column(place)


def _without_views(field: Any) -> Any:
    kind, types = field.type, pa.types
    if types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_views, kind)))
    if types.is_list(kind) or types.is_large_list(kind):
        of = pa.list_ if types.is_list(kind) else pa.large_list
        return field.with_type(of(_without_views(kind.value_field)))
    if types.is_string_view(kind):
        return field.with_type(pa.large_string())
    return field.with_type(pa.large_binary()) if types.is_binary_view(kind) else field


def _is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_plain(kind: Any) -> bool:
    checks = (_is_text, pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(check(kind) for check in checks)


#: Writes these rows of a batch, in this order. Some have a new text for the field that is named.
Write = Callable[[Any, Ints, str, Mapping[int, str]], None]


class LineShard:
    """JSON Lines, CSV, TSV or text. A record is the lines from its start to that of the next."""

    def __init__(self, path: Location, source: Source) -> None:
        self.path, self._source = path, source
        self._is_json = file_kind(path) in ("json", "jsonl")
        #: What comes before the first record.
        self._header = b""

    def batches(self) -> Iterator[Rows]:
        with _reading(self.path), unpacked(self.path) as file:
            lines = io.BufferedReader(file, 2**18)
            if b"\0" in (start := lines.peek(4)[:4]) or start[:2] in (b"\xff\xfe", b"\xfe\xff"):
                raise InputError(f"{self.path} is UTF-16 or UTF-32. Save it as UTF-8.")
            is_quick = self._is_json and Encoding(self._source.encoding).is_utf_8
            yield from self._json_lines(lines) if is_quick else self._spans(lines)

    def _json_lines(self, file: io.BufferedReader) -> Iterator[Rows]:
        first = 1
        while lines := file.readlines(_LINES_BYTES):
            try:
                rows = list(map(orjson.loads, lines))
            except orjson.JSONDecodeError:
                rows, lines = [None], b"".join(lines).splitlines(keepends=True)  # also at a bare CR
            numbers: Sequence[int] = range(first, first := first + len(lines))
            if set(map(type, rows)) != {dict}:
                lines = [line.removeprefix(codecs.BOM_UTF8) for line in lines]
                numbers = [n for n, line in zip(numbers, lines, strict=True) if line.strip()]
                lines = [line for line in lines if line.strip()]
                rows = list(map(self._parsed, numbers, lines))
            yield Rows(rows, lines, numbers)

    def _parsed(self, number: int, line: bytes) -> dict[str, Any] | BadRow:
        if number == 1 and (line.strip() == b"{" or line.lstrip().startswith(b"[")):
            raise InputError(f"{self.path} is one JSON value. Write one record a line.")
        try:
            record = line_record(number, line.decode())
        except UnicodeDecodeError:
            return Encoding().undecodable(number, "utf-8")
        return record if isinstance(record, BadRow) else record.fields

    def _spans(self, file: io.BufferedReader) -> Iterator[Rows]:
        lines = chain.from_iterable(line.splitlines(keepends=True) for line in file)
        rows, raw, starts, size, at = list[Any](), list[bytes](), list[int](), 0, 1
        for start, row in chain(self._starts(), [(None, None)]):
            before = b"".join(islice(lines, start and start - at))
            if starts:
                raw.append(before)
                size += len(before)
            else:
                self._header = before
            if starts and (start is None or size >= _LINES_BYTES):
                yield Rows(rows, raw, starts)
                rows, raw, starts, size = [], [], [], 0
            if start:
                rows.append(row)
                starts.append(at := start)

    def _starts(self) -> Iterator[tuple[int, dict[str, Any] | BadRow]]:
        source, broken = self._source, list[BadRow]()
        expect = (source.text_field,) if source.text_field else TEXT_FIELDS
        for record in read_records(self.path, expect, broken.append, Encoding(source.encoding)):
            yield from ((row.line, row) for row in broken)
            broken.clear()
            yield record.line, record.fields
        yield from ((row.line, row) for row in broken)

    @contextmanager
    def writer(self, target: Path) -> Iterator[Write]:
        kind: Any = _COMPRESSIONS.get(self.path.suffix.lower())

        def write(batch: Rows, rows: Ints, name: str, texts: Mapping[int, str]) -> None:
            raw = list(batch.raw)
            if raw[-1][-1:] not in b"\r\n" and file_kind(self.path) != "text":
                raw[-1] += b"\n"
            for row, text in texts.items():
                raw[row] = self._rewritten(raw[row], name, text)
            file.write(b"".join([self._header, *(raw[row] for row in rows.tolist())]))
            self._header = b""

        with (
            target.open("wb") as plain,
            xopen(plain, "wb", _LEVELS.get(kind), 0, format=kind) if kind else plain as file,
        ):
            yield write

    def _rewritten(self, line: bytes, name: str, text: str) -> bytes:
        is_utf_8 = Encoding(self._source.encoding).is_utf_8
        encoding = "utf-8" if is_utf_8 else str(self._source.encoding)
        fields = json.loads(line.decode(encoding), strict=False) if self._is_json else {}
        fields[_column_of_text(self.path, name, list(fields))] = text
        return (
            json.dumps(fields, ensure_ascii=not is_utf_8).encode(errors="backslashreplace") + b"\n"
        )


class ColumnShard:
    """Parquet or Arrow."""

    def __init__(self, path: Location) -> None:
        self.path, self._is_parquet = path, file_kind(path) == "parquet"

    def batches(self) -> Iterator[Rows]:
        first = 1
        with _reading(self.path), arrow_file(self.path) as raw:
            for batch in self._parquet(raw) if self._is_parquet else self._arrow(raw):
                if len(batch):
                    yield Columns(batch, first)
                first += len(batch)

    def _parquet(self, raw: Any) -> Iterator[Any]:
        file = pq.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
        groups = [g for g in map(file.metadata.row_group, range(file.num_row_groups)) if g.num_rows]
        if not groups:
            return
        columns = [groups[0].column(place) for place in range(groups[0].num_columns)]
        largest = max(columns, key=lambda column: column.total_uncompressed_size)
        # A dictionary and the extremes of long texts take time, and serve no reader.
        short = [c.path_in_schema for c in columns if c.total_uncompressed_size < 64 * c.num_values]
        self._writer = lambda target: pq.ParquetWriter(
            target,
            file.schema_arrow,
            compression=largest.compression.replace("UNCOMPRESSED", "NONE"),
            use_dictionary=short,
            write_statistics=short,
        )
        rows = min(_MOST_ROWS, *(_COLUMNS_BYTES * g.num_rows // g.total_byte_size for g in groups))
        yield from file.iter_batches(max(rows, 1), use_threads=False)

    def _arrow(self, raw: Any) -> Iterator[Any]:
        is_feather = raw.read(6) == b"ARROW1"  # `datasets` writes a stream
        raw.seek(0)
        reader = pa.ipc.open_file(raw) if is_feather else pa.ipc.open_stream(raw)
        new = pa.ipc.new_file if is_feather else pa.ipc.new_stream
        self._writer = lambda target: new(target, reader.schema)
        yield from map(reader.get_batch, range(reader.num_record_batches)) if is_feather else reader

    @contextmanager
    def writer(self, target: Path) -> Iterator[Write]:
        """Once a batch has been read, which gives the schema."""

        def write(columns: Columns, rows: Ints, name: str, texts: Mapping[int, str]) -> None:
            batch = columns.batch.take(rows)
            if texts:
                field = batch.schema.field(_column_of_text(self.path, name, batch.schema.names))
                old = zip(rows.tolist(), batch[field.name].to_pylist(), strict=True)
                new = pa.array([texts.get(row, text) for row, text in old], field.type)
                batch = batch.set_column(batch.schema.get_field_index(field.name), field, new)
            file.write_batch(
                batch if batch.schema == columns.schema else batch.cast(columns.schema)
            )

        with self._writer(str(target)) as file:
            yield write


def open_shard(path: Location, source: Source) -> LineShard | ColumnShard:
    return ColumnShard(path) if file_kind(path) in ("parquet", "arrow") else LineShard(path, source)


def _column_of_text(path: Location, name: str, columns: Sequence[str]) -> str:
    for column in sorted(columns, key=name.__ne__):
        if column.strip().casefold() == name.casefold():
            return column
    raise InputError(
        f'{path}: text is rewritten only in JSON Lines, Parquet and Arrow, where "{name}" is a '
        "field at the top of each record. Convert the corpus to one of those."
    )


@contextmanager
def _reading(path: Location) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(
            f"{path} is cut off or damaged ({error}). Copy or download it again."
        ) from None
