"""A stored corpus as text, token ids or the ids of its documents, for other trainers."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from data_interventions.corpus.record_fields import RecordFields, record_fields
from data_interventions.corpus.stream import Stream
from data_interventions.corpus.token_export import export_tokens
from data_interventions.corpus.view import Corpus
from data_interventions.pool.text_shards import dump_fields
from data_interventions.pool.tokenizer import load_tokenizer
from data_interventions.sources.json_lines import check_json_lines_name, write_json_lines
from data_interventions.tables import Row
from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError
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
) -> list[Path]:
    """Write a corpus in training order, by default in the format that `path` ends in.

    JSON Lines and Parquet have a row for each document or, with `token_ids`, for each sequence.
    `cache` is the study's, which has the fields of text that operations mixed in. The corpus's
    `proof` goes with an export of tokens.
    """
    path = Path(path)
    kind = _format_of(path, format)
    if kind == "megatron":
        prefix = path.with_suffix("") if path.suffix.lower() in (".bin", ".idx") else path
        return export_tokens(corpus, Path(f"{prefix}.bin"), kind, proof)
    if kind == "npy" or kind == "olmo":
        return export_tokens(corpus, path if path.suffix else path.with_suffix(".npy"), kind, proof)

    write = _writer(path, kind)
    if token_ids and kind != "ids":
        write(_sequences(corpus), _SEQUENCES, path)
        return [path]
    with record_fields(corpus, cache, path.parent) as fields:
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
