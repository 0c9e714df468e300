"""The lines of a file, which may be compressed, and what reading a row of them gives."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from shadows_core.errors import InputError
from shadows_core.locations import Location, Url

LONGEST_RECORD = 2**28  # characters
#: UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    codecs.BOM_UTF8: "utf-8",
}
_EXAMPLES = "cp1252 (Western Windows), cp1250 (Central European), mac_roman or utf-16-le"


@dataclass(frozen=True, slots=True)
class Record:
    #: Where it starts, from 1. In Parquet, the row.
    line: int
    fields: dict[str, Any]
    #: Set for CSV and TSV, whose values are all strings.
    delimiter: str | None = None
    #: The record as it was written, for JSON Lines.
    raw: str | None = None


@dataclass(frozen=True, slots=True)
class BadRow:
    line: int
    cause: str
    remedy: str = "Mend or remove that line."
    #: Whether the fault is likely to be the whole file's, so that skipping rows is no remedy.
    blames_file: bool = False

    def error(self, path: Location | str) -> InputError:
        return InputError(f"{path} line {self.line}: {self.cause}. {self.remedy}")


Lines = Iterator[tuple[int, str | BadRow]]


@dataclass(frozen=True)
class Encoding:
    """That of files with no byte-order mark."""

    #: None for UTF-8.
    name: str | None = None
    #: What the user types before a name, such as `source.encoding=`; empty if there is no setting.
    setting: str = ""

    @property
    def is_utf_8(self) -> bool:
        return codecs.lookup(self.name or "utf-8").name.startswith("utf-8")

    def undecodable(self, line: int, name: str) -> BadRow:
        remedy = "Save the file as UTF-8, or convert it with `iconv -f NAME -t utf-8`"
        if self.setting:
            remedy = f"Save the file as UTF-8, or give its encoding with {self.setting}NAME"
        cause = f"it is not valid {name.upper()}"
        return BadRow(line, cause, f"{remedy}. NAME may be {_EXAMPLES}.", blames_file=True)

    def contradicted(self, path: Location) -> InputError:
        return InputError(
            f"{path} is UTF-8, and not {self.name}. Remove {self.setting}{self.name}, and save "
            "any files that need it as UTF-8."
        )


UTF_8 = Encoding()


def check_encoding(name: str | None) -> None:
    try:
        "a".encode("utf-8" if name is None else name)
    except (LookupError, ValueError):
        raise InputError(f'encoding is "{name}", but should be one such as {_EXAMPLES}.') from None


def read_lines(path: Location, encoding: Encoding) -> Lines:
    """Each line with its number. Only CR, LF and CRLF end a line, and all become LF."""
    number, sound, damaged = 0, 0, list[BadRow]()
    try:
        name = _codec(path, encoding)
        with unpacked(path) as file, io.TextIOWrapper(file, name, "surrogateescape") as text:
            while line := text.readline(LONGEST_RECORD):
                number += 1
                if len(line) == LONGEST_RECORD:
                    cause = f"it has over {LONGEST_RECORD:,} characters"
                    raise BadRow(number, cause, "Write one record a line.").error(path)
                if line.isascii():
                    yield number, line
                elif _is_decoded(line):
                    sound += 1
                    yield number, line.removeprefix("\ufeff")  # `cat` leaves marks in the middle
                else:
                    damaged.append(encoding.undecodable(number, name))
                    # Skipping these would drop just the rows with accents from a whole file.
                    if len(damaged) > max(sound, number // 100, 2):
                        raise damaged[0].error(path)
                    yield number, damaged[-1]
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has errors of its own
        cause = f"the file is cut off or damaged after this line ({error})"
        raise BadRow(number, cause, "Copy or download it again.").error(path) from None


@contextmanager
def unpacked(path: Location) -> Iterator[Any]:
    """The file's bytes, unpacked."""
    from xopen import xopen

    # With no name, xopen goes by the content: browsers unpack a download and keep its ".gz".
    named = "zst" if path.suffix == ".zst" else None
    raw: Any = path.open() if isinstance(path, Url) else os.fdopen(os.open(path, os.O_RDONLY), "rb")
    with raw, xopen(raw, "rb", threads=0, format=named) as file:
        yield file


def _codec(path: Location, encoding: Encoding) -> str:
    """The mark's, or else the setting's. Two mistakes would decode with no error."""
    with unpacked(path) as file:
        start = file.read(2**16)
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    if encoding.is_utf_8 and start.count(0) > max(len(start) // 20, 1):  # as in UTF-16
        raise encoding.undecodable(1, "utf-8").error(path)
    with suppress(UnicodeDecodeError):
        if not (encoding.is_utf_8 or codecs.utf_8_decode(start)[0].isascii()):
            raise encoding.contradicted(path)
    return encoding.name or "utf-8"


def _is_decoded(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True
