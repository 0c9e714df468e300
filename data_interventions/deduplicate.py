"""De-duplicating files, with no study."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from data_interventions import out_of_core as ooc
from data_interventions.config import Source
from data_interventions.operations.dedup import NO_VALUE, Dedup, repeats, value_hash
from data_interventions.operations.random_removal import choose
from data_interventions.pool.text_shards import dump_fields
from data_interventions.sources.documents import Document, DocumentReader
from data_interventions.sources.fields import field_value
from data_interventions.sources.json_lines import check_json_lines_name, write_json_lines
from data_interventions.text.minhash import SKETCH, near_duplicates, sketch
from data_interventions.workers import Executor, Processes
from shadows_core.errors import InputError, nearest
from shadows_core.progress import progress
from shadows_core.records import Record

_RECORDS_AT_ONCE = 2**16


def deduplicate(
    paths: Sequence[Path],
    out: Path,
    settings: Dedup,
    source: Source,
    seed: int = 0,
    executor: Executor | None = None,
) -> dict[str, int]:
    """Write the records that stay to `out`, whole and in order, and count what was dropped."""
    check_json_lines_name(out)
    if out.exists() and any(out.samefile(path) for path in paths):
        raise InputError(f"{out} is one of the files to read. Give another name to write to.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with ooc.scratch_in(out.parent), ooc.scratch_directory() as folder:
        values, dropped = _values(paths, settings, source, Path(folder), executor or Processes())
        removed = choose(
            _later(values, paths, settings, source), settings.fraction, np.random.default_rng(seed)
        )
        if settings.missing == "drop":
            removed = removed | (values == NO_VALUE)
        marks = (mark for (block,) in ooc.blocks(removed) for mark in block.tolist())
        pairs = zip(_records(paths, source), marks, strict=True)
        write_json_lines(out, (_line(record) for record, drop in pairs if not drop))
        count = int(removed.sum())
    return {
        "documents": len(values),
        "kept": len(values) - count,
        "removed": count,
        "empty": dropped["empty"],
        "bad_rows": dropped["bad_row"],
    }


def _later(
    values: NDArray[Any], paths: Sequence[Path], settings: Dedup, source: Source
) -> NDArray[np.bool_]:
    if settings.method == "near":
        return near_duplicates(values, settings.similarity)
    if settings.field and len(values) and (values == NO_VALUE).all():
        names = list(next(_records(paths, source)).fields)
        raise InputError(
            f'--field: no record has a value for "{settings.field}".'
            f"{nearest(settings.field, names)} The first one has {', '.join(names)}."
        )
    if settings.field and not settings.missing and (count := int((values == NO_VALUE).sum())):
        raise InputError(
            f"--field: {count:,} of the {len(values):,} records have no value for "
            f'"{settings.field}". Give them one, or add `--missing drop` to leave them out, or '
            "`--missing keep` to count each as unique."
        )
    return repeats(values, ooc.arange(len(values)))


def _line(record: Record) -> bytes:
    if record.raw:
        return record.raw.encode()
    # orjson reserves many times a text's size, and ends the process if it cannot have that.
    if any(isinstance(value, str) and len(value) > 2**24 for value in record.fields.values()):
        return json.dumps(record.fields, default=str, ensure_ascii=False).encode()
    return dump_fields(record.fields)


def _values(
    paths: Sequence[Path], settings: Dedup, source: Source, folder: Path, executor: Executor
) -> tuple[NDArray[Any], Counter[str]]:
    """What each record is compared by, and the counts of those that have no text."""
    dtype = SKETCH if settings.method == "near" else np.dtype(np.uint64)
    places, dropped = [folder / str(number) for number in range(len(paths))], Counter[str]()
    write = partial(_write_values, settings, source)
    with progress("Reading", len(paths)) as advance:
        for counts in executor.map(write, zip(paths, places, strict=True)):
            dropped += counts
            advance(1)
    stored = [ooc.open_raw(at, dtype, [at.stat().st_size // dtype.itemsize]) for at in places]
    return ooc.concatenate(stored), dropped


def _write_values(settings: Dedup, source: Source, files: tuple[Path, Path]) -> Counter[str]:
    reader = DocumentReader(source, key="")
    found = reader.read_file(files[0])
    while True:
        values = _of_records(islice(found, _RECORDS_AT_ONCE), settings)
        with ooc.writing_scratch(files[1].parent.parent), files[1].open("ab") as file:
            file.write(values.tobytes())
        if not len(values):
            return reader.dropped


def _of_records(found: Iterator[tuple[Record, Document]], settings: Dedup) -> NDArray[Any]:
    if settings.method == "near":
        return sketch((document.text for _, document in found), settings.words)
    if settings.field:
        hashes = (value_hash(field_value(record.fields, settings.field)) for record, _ in found)
    else:
        hashes = (xxh3_64_intdigest(document.text.encode()) for _, document in found)
    return np.fromiter(hashes, np.uint64)


def _records(paths: Sequence[Path], source: Source) -> Iterator[Record]:
    reader = DocumentReader(source, key="", warnings=0)  # the first pass gave them
    return (record for path in paths for record, _ in reader.read_file(path))
