"""The lines of a file, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shadows_core.errors import InputError
from shadows_core.records.record import BadRow

LONGEST_RECORD = 2**28  # characters
_HEAD_BYTES = 4096
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Bytes that are not UTF-8 are read as these code points. Western text has few in a row.
_RUN_OF_STRAY_BYTES = re.compile("[\udc80-\udcff]{4}")
_REAL_NON_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


def read_lines(path: Path) -> Iterator[tuple[int, str | BadRow]]:
    """Each line with its number. Only CR, LF and CRLF end a line, and all become LF."""
    number, is_utf8 = 0, False
    try:
        with _open(path) as file:
            encoding = _encoding(path, file.read(_HEAD_BYTES))
        errors = "surrogateescape" if encoding == "utf-8" else "strict"
        with io.TextIOWrapper(_open(path), encoding, errors) as text:
            while line := text.readline(LONGEST_RECORD):
                number += 1
                if len(line) == LONGEST_RECORD:
                    cause = f"it has over {LONGEST_RECORD:,} characters"
                    raise BadRow(number, cause, "Write one record a line.").error(path)
                if line.isascii():
                    yield number, line
                elif _is_valid(line):
                    is_utf8 = True
                    # Files joined by `cat` have a mark in the middle too.
                    yield number, line.removeprefix("\ufeff")
                else:
                    yield number, _as_western(number, line, is_utf8)
    except PermissionError:
        raise InputError(f"{path} may not be read. Check its permissions.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError) as error:
        cause = f"the file is cut off or damaged after this line ({error})"
        raise BadRow(number, cause, "Copy or download it again.").error(path) from None


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        magic = file.read(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if magic.startswith(b"BZh") and magic.endswith(b"1AY&SY"):
        return bz2.open(path)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.open(path)
    if magic.startswith(b"\x28\xb5\x2f\xfd") or magic[1:4] == b"\x2a\x4d\x18":
        import pyarrow

        # Arrow's reader reports a frame that is cut off; the zstandard package just stops.
        return pyarrow.input_stream(str(path), compression="zstd")
    return path.open("rb")


def _encoding(path: Path, head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"%PDF")):
        raise InputError(
            f"{path} is an archive, workbook or other binary file, whatever its name says. "
            "Unpack it, or save it as CSV or JSON Lines."
        )
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 20 and max(even, odd) > 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    if even + odd > len(head) / 20:
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return "utf-8"


def _is_valid(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def _as_western(number: int, line: str, is_utf8: bool) -> str | BadRow:
    """The line in Windows-1252, as spreadsheets save it, if nothing speaks against that."""
    if not (is_utf8 or _REAL_NON_ASCII.search(line) or _RUN_OF_STRAY_BYTES.search(line)):
        try:
            return line.encode(errors="surrogateescape").decode("cp1252")
        except UnicodeDecodeError:
            pass
    return BadRow(number, "it is not valid UTF-8", "Save the file as UTF-8.")
