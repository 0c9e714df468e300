"""Records from Parquet."""

from collections.abc import Iterator
from pathlib import Path

from shadows_core.errors import InputError
from shadows_core.records.record import Record


def parquet_records(path: Path) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    row = 0
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(batch_size=256, use_threads=False):
                for fields in batch.to_pylist():
                    row += 1
                    yield Record(row, fields)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not Parquet, after row {row} ({error}). "
            "Copy or download it again."
        ) from None
