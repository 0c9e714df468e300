"""Writing the tables of a proof, and JSON Lines."""

import gzip
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shadows_core.atomic import atomic_file
from shadows_core.errors import InputError
from shadows_core.tables import write_csv

Row = dict[str, Any]


def write_table(path: Path, leading: Mapping[str, Any], rows: Sequence[Row]) -> None:
    """`leading` has the columns that name the run, which come first in every row."""
    cells = ([*leading.values(), *(row.get(name) for name in rows[0])] for row in rows)
    write_csv(path, [*leading, *rows[0]], cells)


def check_json_lines_name(path: Path, also: str = "") -> None:
    """Refuse a name that promises, or might promise, another format."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir() or suffix not in (".jsonl", ".ndjson", ".json", ""):
        raise InputError(f"{path} is no name for JSON Lines. End it in .jsonl or .jsonl.gz{also}.")


def write_json_lines(path: Path, lines: Iterable[bytes]) -> None:
    with atomic_file(path) as scratch, scratch.open("wb") as file:
        ended = (part for line in lines for part in (line, b"\n"))  # with no copy of a long line
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed:
                compressed.writelines(ended)
        else:
            file.writelines(ended)
