"""A stored corpus as text, token ids or the ids of its documents, for other trainers."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from data_interventions.arrays import Ints
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.token_export import export_tokens
from data_interventions.corpus.view import Corpus
from data_interventions.pool.store import Pool, stored_attributes
from data_interventions.pool.text_shards import dump_fields, read_columns, read_documents
from data_interventions.pool.tokenizer import load_tokenizer
from data_interventions.tables import Row, check_json_lines_name, write_json_lines
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError, note
from shadows_core.progress import progress
from shadows_core.tables import write_csv

ExportFormat = Literal["jsonl", "parquet", "npy", "megatron", "olmo", "ids"]

_BLOCK_TOKENS = 2**20
#: The formats that each suffix may hold, the usual one first.
_SUFFIXES: dict[str, tuple[ExportFormat, ...]] = {
    ".parquet": ("parquet", "ids"),
    ".npy": ("npy", "olmo"),
    ".bin": ("megatron",),
    ".idx": ("megatron",),
    **dict.fromkeys((".jsonl", ".ndjson", ".json", ".gz"), ("jsonl", "ids")),
}
_TEXT = {"text": pa.string(), "domain": pa.string(), "step": pa.int64(), "tokens": pa.int64()}
_SEQUENCES = {"step": pa.int64(), "input_ids": pa.list_(pa.int64())}
_IDS = {
    **dict.fromkeys(("id", "source"), pa.string()),
    **dict.fromkeys(("record", "document", "step", "skip", "tokens"), pa.int64()),
}
_AT_ONCE = 2**22
_COLUMN_TYPES = {
    frozenset(): pa.string(),
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


class RecordFields:
    """The fields of a corpus's records, in any order, without holding them in memory.

    A pool keeps fields compressed by shard, and a corpus reads from all shards at once. So those
    that it needs are first copied to a scratch file, shard by shard.
    """

    def __init__(self, documents: int, scratch: IO[bytes], index: IO[bytes]) -> None:
        self._scratch, self._types = scratch, defaultdict[str, set[type]](set)
        #: Each document's first byte in the scratch file, and its size there.
        self._places = np.memmap(index, np.int64, "w+", shape=(documents, 2))

    def copy(self, pool: Pool, first: int, is_used: np.ndarray) -> None:
        """Take the fields of the documents marked. `first` numbers the pool's first."""
        for shard in pool.shards:
            low, high = first + pool.shard_documents[shard : shard + 2]
            if not len(rows := np.flatnonzero(is_used[low:high])):
                continue
            if pool.attributes:
                values = [dump_fields(d.fields) for d in read_documents(pool, rows + low - first)]
            else:
                column = read_columns(pool.text_file(shard), "fields")["fields"].take(rows)
                values = column.cast(pa.large_binary()).to_pylist()
            for value in dict.fromkeys(values):
                for name, item in json.loads(value).items():
                    is_huge = isinstance(item, int) and not -(2**63) <= item < 2**63
                    self._types[name].add(object if is_huge else type(item))
            sizes = np.array(list(map(len, values)))
            starts = self._scratch.tell() + np.cumsum(sizes) - sizes
            self._places[low + rows] = np.stack([starts, sizes], axis=1)
            self._scratch.writelines(values)
        self._scratch.flush()

    def columns(self) -> dict[str, Any]:
        """Each field's Arrow type, or None where its values have no one simple type."""
        return {
            name: _COLUMN_TYPES.get(frozenset(types - {type(None)}))
            for name, types in self._types.items()
        }

    def of(self, documents: Ints) -> Iterator[dict[str, Any]]:
        for start, size in self._places[documents].tolist():
            yield json.loads(os.pread(self._scratch.fileno(), size, start) or b"{}")


def step_texts(corpus: Corpus, step: int) -> list[str]:
    """Each sequence of a step's batch, with the separators between documents spelt out."""
    rows = corpus.batch(step)["input_ids"].tolist()
    tokenizer, _ = load_tokenizer(corpus.dataset.pools[0].folder / "tokenizer")
    return tokenizer.decode_batch(rows, skip_special_tokens=False)


def export_corpus(
    corpus: Corpus,
    path: str | Path,
    token_ids: bool = False,
    format: ExportFormat | None = None,
    cache: Path | None = None,
    proof: Path | None = None,
    joined: Callable[[Pool], Pool] | None = None,
) -> list[Path]:
    """Write a corpus in training order, by default in the format that `path` ends in.

    JSON Lines and Parquet have a row for each document or, with `token_ids`, for each sequence.
    `cache` is the study's, which has the fields of text that operations mixed in. The corpus's
    `proof` goes with an export of tokens. `joined` gives the main pool its attributes.
    """
    path = Path(path)
    kind = _format_of(path, format)
    if token_ids and kind == "ids":
        raise InputError("The format ids lists documents, and holds no tokens. Remove --token-ids.")
    if kind == "megatron":
        prefix = path.with_suffix("") if path.suffix.lower() in (".bin", ".idx") else path
        return export_tokens(corpus, Path(f"{prefix}.bin"), kind, proof)
    if kind == "npy" or kind == "olmo":
        return export_tokens(corpus, path if path.suffix else path.with_suffix(".npy"), kind, proof)

    write = _writer(path, kind)
    if token_ids:
        write(_sequences(corpus), _SEQUENCES, path)
        return [path]
    pools = list(corpus.dataset.pools)
    if joined and kind != "ids":
        pools[0] = joined(pools[0])
    with _record_fields(corpus, pools, cache, path.parent, are_needed=kind == "ids") as fields:
        if kind == "ids":
            write(_ids(corpus, fields), _IDS, path)
        else:
            own = {_column(name): t for name, t in fields.columns().items() if name != "domain"}
            write(_documents(corpus, fields), _TEXT | own, path)
    return [path]


def _format_of(path: Path, given: ExportFormat | None) -> ExportFormat:
    suffix = path.suffix.lower()
    if path.is_dir() and given != "megatron":
        raise InputError(f"{path} is a folder. Name a file.")
    if given is None:
        return _SUFFIXES.get(suffix, ("jsonl",))[0]
    takes_any_name = given in ("megatron", "ids", "jsonl") or not suffix
    if given not in _SUFFIXES.get(suffix, (given,) * takes_any_name):
        ending = next(suffix for suffix, kinds in _SUFFIXES.items() if given in kinds)
        raise InputError(f"{path} is no name for the format {given}. End it in {ending}.")
    return given


def _writer(
    path: Path, kind: ExportFormat
) -> Callable[[Iterable[list[Row]], dict[str, Any], Path], None]:
    if kind == "parquet" or path.suffix.lower() == ".parquet":
        return _write_parquet
    if kind == "ids" and path.suffix.lower() in (".csv", ".txt", ".ids"):
        return _write_csv if path.suffix.lower() == ".csv" else _write_list
    others = ".parquet, .csv or .txt" if kind == "ids" else ".parquet, .npy or .bin"
    check_json_lines_name(path, also=f", or for another format in {others}")
    return _write_lines


def _spans(corpus: Corpus) -> Iterator[tuple[Stream, list[int]]]:
    """The stream in blocks of whole spans, with the step in which each starts."""
    stream, start = corpus.stream, 0
    with progress("Exporting", stream.tokens) as advance:
        while start < stream.tokens:
            last = min(
                int(np.searchsorted(stream.ends, start + _BLOCK_TOKENS)), len(stream.ends) - 1
            )
            spans = stream.between(start, int(stream.ends[last]))
            yield spans, ((start + spans.ends - spans.lengths) // corpus.shape.step_tokens).tolist()
            start += spans.tokens
            advance(spans.tokens)


def _labels(corpus: Corpus, spans: Stream) -> list[tuple[str, str, int]]:
    """Each span's source, its domain, and the number of its record in that source."""
    labels = np.empty((len(spans.ends), 3), object)
    for pool, places, documents in corpus.dataset.split(spans.documents):
        # Rewritten text has no sources. Its record is the document that it was written from.
        counts = {name: n["records"] for name, n in pool.manifest.get("sources", {}).items()}
        firsts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
        first = np.array([firsts.get(source, 0) for source, _ in pool.domains])
        domains = pool.column("domains")[documents]
        labels[places, :2] = np.array(pool.domains, object)[domains]
        labels[places, 2] = pool.column("records")[documents] - first[domains]
    return list(map(tuple, labels.tolist()))


def _column(field: str) -> str:
    """A record's own `step` or `tokens` must not be taken for ours."""
    return f"record_{field}" if field in ("step", "tokens", "text") else field


def _documents(corpus: Corpus, fields: RecordFields) -> Iterator[list[Row]]:
    for spans, steps in _spans(corpus):
        texts, domains = (
            corpus.dataset.texts(spans),
            (d for _, d, _ in _labels(corpus, spans)),
        )
        ours = zip(texts, domains, steps, spans.lengths.tolist(), strict=True)
        yield [
            dict(zip(_TEXT, row, strict=True))
            | {_column(name): value for name, value in own.items() if name != "domain"}
            for row, own in zip(ours, fields.of(spans.documents), strict=True)
        ]


def _ids(corpus: Corpus, fields: RecordFields) -> Iterator[list[Row]]:
    for spans, steps in _spans(corpus):
        numbers = (spans.documents.tolist(), steps, spans.skips.tolist(), spans.lengths.tolist())
        rows = zip(fields.of(spans.documents), _labels(corpus, spans), *numbers, strict=True)
        yield [
            dict(zip(_IDS, (_id(own, source, record), source, record, *rest), strict=True))
            for own, (source, _, record), *rest in rows
        ]


def _id(fields: Row, source: str, record: int) -> str:
    return f"{source}:{record}" if fields.get("id") is None else str(fields["id"])


def _sequences(corpus: Corpus) -> Iterator[list[Row]]:
    steps, at_once = range(corpus.shape.steps), math.ceil(_BLOCK_TOKENS / corpus.shape.step_tokens)
    with progress("Exporting", len(steps)) as advance:
        for block in (steps[first : first + at_once] for first in steps[::at_once]):
            batches = ((step, corpus.batch(step)["input_ids"].tolist()) for step in block)
            yield [{"step": step, "input_ids": ids} for step, batch in batches for ids in batch]
            advance(len(block))


def _write_lines(blocks: Iterable[list[Row]], _: dict[str, Any], path: Path) -> None:
    write_json_lines(path, (dump_fields(row) for rows in blocks for row in rows))


def _write_csv(blocks: Iterable[list[Row]], columns: dict[str, Any], path: Path) -> None:
    write_csv(path, columns, (row.values() for rows in blocks for row in rows))


def _write_list(blocks: Iterable[list[Row]], _: dict[str, Any], path: Path) -> None:
    """An id a line. One with a line break in it is escaped, as in JSON."""
    write_json_lines(path, (orjson.dumps(row["id"])[1:-1] for rows in blocks for row in rows))


def _write_parquet(blocks: Iterable[list[Row]], columns: dict[str, Any], path: Path) -> None:
    """A column with no one type holds each value as JSON."""
    as_json = [name for name, kind in columns.items() if kind is None]
    schema = pa.schema({name: pa.string() if name in as_json else t for name, t in columns.items()})
    with (
        atomic_file(path) as scratch,
        pq.ParquetWriter(scratch, schema, compression="zstd") as writer,
    ):
        for rows in blocks:
            for row in rows:
                row |= {n: dump_fields(row[n]).decode() for n in as_json if row.get(n) is not None}
            writer.write_table(pa.Table.from_pylist(rows, schema))


@contextmanager
def _record_fields(
    corpus: Corpus, pools: list[Pool], cache: Path | None, folder: Path, are_needed: bool
) -> Iterator[RecordFields]:
    """The scratch files go in `folder`, which has room for the export."""
    dataset, documents = corpus.dataset, corpus.stream.documents
    is_used = np.zeros(dataset.firsts[-1] + dataset.pools[-1].documents, bool)
    for start in range(0, len(documents), _AT_ONCE):
        is_used[documents[start : start + _AT_ONCE]] = True
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=folder) as scratch, TemporaryFile(dir=folder) as index:
        fields = RecordFields(len(is_used), scratch, index)
        for pool, first in zip(pools, dataset.firsts, strict=True):
            if whole := _with_text(pool, cache):
                fields.copy(whole, first, is_used)
            else:
                names = ", ".join(dict.fromkeys(source for source, _ in pool.domains))
                message = f"The fields of the {names} text are no longer in work/cache/data"
                remedy = "`dvc repro --force --single-item corpus@CONDITION-SEED` restores them."
                if are_needed:
                    raise InputError(f"{message}, so its ids are not known. {remedy}")
                note(f"{message}, and are left out. {remedy}")
        yield fields


def _with_text(pool: Pool, cache: Path | None) -> Pool | None:
    """A view keeps only the tokens of the pools that operations added. The cache has the rest."""
    if pool.text_file(0).exists():
        return pool
    if cache is None:
        return None
    attributes = stored_attributes(pool.manifest, cache)
    if attributes and not attributes.exists():
        return None
    others = (Pool(p.parent, attributes=attributes) for p in cache.glob("pools/[!.]*/pool.json"))
    wanted = (pool.content, pool.manifest.get("attributes"))
    return next((o for o in others if (o.content, o.manifest.get("attributes")) == wanted), None)
