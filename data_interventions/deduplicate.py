"""De-duplicating files, with no study."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from data_interventions import arrays
from data_interventions.arrays import Mask
from data_interventions.config import Source
from data_interventions.operations.dedup import NO_VALUE, Dedup, repeats, value_hash
from data_interventions.operations.random_removal import choose
from data_interventions.pool.text_shards import dump_fields
from data_interventions.sources.documents import Document, DocumentReader
from data_interventions.tables import check_json_lines_name, write_json_lines
from data_interventions.text.minhash import SKETCH, near_duplicates, sketch
from data_interventions.workers import Executor, Processes
from shadows_core.atomic import SCRATCH_PREFIX
from shadows_core.errors import InputError, nearest
from shadows_core.locations import Location
from shadows_core.progress import progress
from shadows_core.records import Record, field_value

_RECORDS_AT_ONCE = 2**16


def deduplicate(
    paths: Sequence[Location],
    out: Path,
    settings: Dedup,
    source: Source,
    seed: int = 0,
    executor: Executor | None = None,
) -> dict[str, int]:
    """Write the records that stay to `out`, whole and in order, and count what was dropped."""
    check_json_lines_name(out)
    if out.exists() and any(isinstance(path, Path) and out.samefile(path) for path in paths):
        raise InputError(f"{out} is one of the files to read. Give another name to write to.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with arrays.scratch_in(out.parent), _scratch_folder() as folder:
        files = [Path(folder, str(number)) for number in range(len(paths))]
        dropped = _write_all(paths, files, settings, source, executor or Processes())
        later, lacks = _later(files, paths, settings, source)
        removed = choose(later, settings.fraction, np.random.default_rng(seed))
        removed |= lacks & (settings.missing == "drop")
        marks = (mark for (block,) in arrays.blocks(removed) for mark in block.tolist())
        pairs = zip(_records(paths, source), marks, strict=True)
        write_json_lines(out, (_line(record) for record, drop in pairs if not drop))
        count = int(removed.sum())
    return {
        "documents": len(removed),
        "kept": len(removed) - count,
        "removed": count,
        "empty": dropped["empty"],
        "bad_rows": dropped["bad_row"],
    }


def _scratch_folder() -> TemporaryDirectory[str]:
    """These files need names, since other processes write them."""
    with arrays.writing_scratch() as folder:
        return TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder)


def _later(
    files: Sequence[Path], paths: Sequence[Location], settings: Dedup, source: Source
) -> tuple[Mask, Mask]:
    """Marks the duplicates, and the records that lack the field."""
    dtype = SKETCH if settings.method == "near" else np.dtype(np.uint64)
    count = sum(file.stat().st_size for file in files) // dtype.itemsize
    records = arrays.collect(arrays.positions(0, count))
    if settings.method == "near":
        later = near_duplicates(partial(_read, files, dtype), records, settings.similarity)
        return later, np.zeros(count, bool)
    values = arrays.collect(_read(files, dtype))
    lacks = values == NO_VALUE
    if settings.field and count and lacks.all():
        names = list(next(_records(paths, source)).fields)
        raise InputError(
            f'--field: no record has a value for "{settings.field}".'
            f"{nearest(settings.field, names)} The first one has {', '.join(names)}."
        )
    if settings.field and not settings.missing and lacks.any():
        raise InputError(
            f"--field: {lacks.sum():,} of the {count:,} records have no value for "
            f'"{settings.field}". Give them one, or add `--missing drop` to leave them out, or '
            "`--missing keep` to count each as unique."
        )
    return repeats(values, records), lacks


def _read(files: Sequence[Path], dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    yield np.empty(0, dtype)
    for path in files:
        with path.open("rb") as file:
            while len(values := np.fromfile(file, dtype, _RECORDS_AT_ONCE)):
                yield values


def _line(record: Record) -> bytes:
    if record.raw:
        return record.raw.encode()
    # orjson reserves many times a text's size, and ends the process if it cannot have that.
    if any(isinstance(value, str) and len(value) > 2**24 for value in record.fields.values()):
        return json.dumps(record.fields, default=str, ensure_ascii=False).encode()
    return dump_fields(record.fields)


def _write_all(
    paths: Sequence[Location],
    files: Sequence[Path],
    settings: Dedup,
    source: Source,
    executor: Executor,
) -> Counter[str]:
    """Write what each record is compared by, and count those that have no text."""
    write, dropped = partial(_write_values, settings, source), Counter[str]()
    with progress("Reading", len(paths)) as advance:
        for counts in executor.map(write, zip(paths, files, strict=True)):
            dropped += counts
            advance(1)
    return dropped


def _write_values(settings: Dedup, source: Source, files: tuple[Location, Path]) -> Counter[str]:
    reader = DocumentReader(source, key="")
    found = reader.read_file(files[0])
    while True:
        values = _of_records(islice(found, _RECORDS_AT_ONCE), settings)
        with (
            arrays.scratch_in(files[1].parent.parent),
            arrays.writing_scratch(),
            files[1].open("ab") as file,
        ):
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


def _records(paths: Sequence[Location], source: Source) -> Iterator[Record]:
    reader = DocumentReader(source, key="", warnings=0)  # the first pass gave them
    return (record for path in paths for record, _ in reader.read_file(path))
