"""Records from Parquet and Arrow."""

import json
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from shadows_core.errors import InputError
from shadows_core.locations import Location, Url
from shadows_core.records.lines import Record

_BATCH_ROWS, _BATCH_BYTES = 256, 2**25
#: Is given the rows of each of a Parquet file's row groups, and tells which to read.
Groups = Callable[[list[int]], list[int]]


def saved_dataset_files(folder: Location) -> list[Location]:
    """The rows that `save_to_disk` of `datasets` wrote there, without its caches; else none."""
    try:
        state = json.loads((folder / "state.json").read_bytes())
        return [folder / entry["filename"] for entry in state["_data_files"]]
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError):
        return []


def columnar_records(path: Location, kind: str, groups: Groups | None = None) -> Iterator[Record]:
    import pyarrow

    row = 0
    try:
        batches = _parquet_batches(path, groups) if kind == "parquet" else _arrow_batches(path)
        for batch in batches:
            if isinstance(batch, int):
                row = batch
                continue
            for fields in batch.to_pylist():
                row += 1
                yield Record(row, fields)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not {kind.title()}, after row {row} ({error}). "
            "Copy or download it again."
        ) from None


def arrow_file(path: Location) -> Any:
    """A file for Arrow's readers, to be used in a `with`."""
    from pyarrow import OSFile

    return path.open() if isinstance(path, Url) else OSFile(str(path))


def parquet_rows(path: Location) -> int:
    from pyarrow import parquet

    with arrow_file(path) as raw:
        return int(parquet.read_metadata(raw).num_rows)


def _parquet_batches(path: Location, choose: Groups | None) -> Iterator[Any]:
    """Before the batches of a chosen row group comes the number of rows that precede it."""
    from pyarrow import parquet

    with (
        arrow_file(path) as raw,
        parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False) as file,
    ):
        groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        fitting = (_BATCH_BYTES * g.num_rows // g.total_byte_size for g in groups if g.num_rows)
        rows = max(1, min([_BATCH_ROWS, *fitting]))
        if choose is None:
            yield from file.iter_batches(batch_size=rows, use_threads=False)
            return
        sizes = [group.num_rows for group in groups]
        starts = [0, *accumulate(sizes)]
        for number in choose(sizes):
            yield starts[number]
            yield from file.iter_batches(rows, row_groups=[number], use_threads=False)


def _arrow_batches(path: Location) -> Iterator[Any]:
    from pyarrow import ipc

    with arrow_file(path) as file:
        is_feather = file.read(6) == b"ARROW1"  # `datasets` writes a stream
        file.seek(0)
        if is_feather:
            reader = ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = ipc.open_stream(file)
        for batch in batches:
            yield from (batch.slice(at, _BATCH_ROWS) for at in range(0, len(batch), _BATCH_ROWS))
