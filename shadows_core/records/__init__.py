"""The one reader of users' files: JSON Lines, JSON, CSV, TSV, Parquet, Arrow and text."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from shadows_core.errors import InputError
from shadows_core.locations import Location, Url
from shadows_core.records.columnar import Groups, columnar_records, saved_dataset_files
from shadows_core.records.delimited import delimited_records
from shadows_core.records.fields import field_value, has_field, look_up, parse_cell
from shadows_core.records.json_values import json_records
from shadows_core.records.lines import (
    UTF_8,
    BadRow,
    Encoding,
    Lines,
    Record,
    check_encoding,
    read_lines,
)

__all__ = ["BadRow", "Encoding", "Record", "check_encoding", "field_value", "file_kind"]
__all__ += ["has_field", "look_up", "parse_cell", "read_records", "saved_dataset_files"]

_KINDS = {
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **{".json": "json", ".csv": "csv", ".tsv": "tsv", ".tab": "tsv"},
    **{".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow"},
    **dict.fromkeys((".txt", ".text", ".md", ".rst"), "text"),
}
_COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
#: A longer text file becomes several records, so that it need not fit in memory.
_TEXT_RECORD_CHARACTERS = 2**24


def file_kind(path: Location) -> str | None:
    """`jsonl`, `json`, `csv`, `tsv`, `parquet`, `arrow` or `text`, by the file's name."""
    suffixes = [suffix.lower() for suffix in path.suffixes if suffix.lower() not in _COMPRESSED]
    return _KINDS.get(suffixes[-1]) if suffixes else None


def read_records(
    path: Location,
    expect: Sequence[str] = (),
    skip: Callable[[BadRow], object] | None = None,
    encoding: Encoding = UTF_8,
    groups: Groups | None = None,
) -> Iterator[Record]:
    """The records of a file, which may be compressed.

    `expect` names columns of which a table's header holds some. They find the header below a
    title, and header cells that differ from them only in case get their spelling. A broken row
    raises `InputError`, unless there is a `skip` to hand it to.
    """
    path = path.seen() if isinstance(path, Url) else path
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}. Give the path of a file.")
    try:
        for item in _items(path, expect, encoding, groups):
            if isinstance(item, Record):
                yield item
            elif skip:
                skip(item)
            else:
                raise item.error(path)
    except PermissionError:
        raise InputError(f"{path} may not be read. Check its permissions.") from None
    except MemoryError:
        raise InputError(
            f"{path} has a record that does not fit in memory. Split it, or allow more memory."
        ) from None


def _items(
    path: Location, expect: Sequence[str], encoding: Encoding, groups: Groups | None
) -> Iterator[Record | BadRow]:
    with path.open("rb") as file:
        start = file.read(23)
    if start == b"version https://git-lfs":
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF")):
        raise InputError(f"{path} is an archive, workbook or PDF. Unpack it, or save it as CSV.")
    lines = partial(read_lines, path, encoding)
    match kind := file_kind(path):
        case "parquet" | "arrow":
            if not encoding.is_utf_8:
                raise encoding.contradicted(path)
            return columnar_records(path, kind, groups)
        case "json" | "jsonl":
            return json_records(path, lines(), expect, by_line=kind == "jsonl")
        case "csv" | "tsv":
            return delimited_records(path, lines, expect, usual="," if kind == "csv" else "\t")
        case "text":
            return _text_records(lines())
    raise InputError(
        f"{path}: its name does not tell its format. Save it as one of {', '.join(_KINDS)}; "
        f"all but Parquet and Arrow may also end in {', '.join(_COMPRESSED)}."
    )


def _text_records(numbered: Lines) -> Iterator[Record | BadRow]:
    first, lines, size = 1, list[str](), 0
    for number, line in numbered:
        if isinstance(line, BadRow):
            yield line
            continue
        if size >= _TEXT_RECORD_CHARACTERS:
            yield Record(first, {"text": "".join(lines).strip("\n")})
            first, lines, size = number, [], 0
        lines.append(line)
        size += len(line)
    yield Record(first, {"text": "".join(lines).strip("\n")})
