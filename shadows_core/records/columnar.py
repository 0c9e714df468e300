"""Records from Parquet and Arrow."""

import json
from collections.abc import Iterator
from typing import Any

from shadows_core.errors import InputError
from shadows_core.locations import Location, Url
from shadows_core.records.lines import Record

_BATCH_ROWS, _BATCH_BYTES = 256, 2**25


def saved_dataset_files(folder: Location) -> list[Location]:
    """The rows that `save_to_disk` of `datasets` wrote there, without its caches; else none."""
    try:
        state = json.loads((folder / "state.json").read_bytes())
        return [folder / entry["filename"] for entry in state["_data_files"]]
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError):
        return []


def columnar_records(path: Location, kind: str) -> Iterator[Record]:
    import pyarrow

    row = 0
    try:
        for batch in _parquet_batches(path) if kind == "parquet" else _arrow_batches(path):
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


def _parquet_batches(path: Location) -> Iterator[Any]:
    from pyarrow import parquet

    with (
        arrow_file(path) as raw,
        parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False) as file,
    ):
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        fitting = (_BATCH_BYTES * g.num_rows // g.total_byte_size for g in groups if g.num_rows)
        rows = max(1, min([_BATCH_ROWS, *fitting]))
        yield from file.iter_batches(batch_size=rows, use_threads=False)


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
