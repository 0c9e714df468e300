"""Records from CSV and TSV, as programs and spreadsheets write them."""

import csv
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from shadows_core.records.lines import LONGEST_RECORD, read_lines
from shadows_core.records.record import BadRow, Record

_Lines = Iterator[tuple[int, str | BadRow]]

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 50
# In a table of one column a comma is text, so its rows are split at what no text holds.
_NO_DELIMITER = "\udfff"


@dataclass(frozen=True)
class _Header:
    #: Its place among the file's lines.
    index: int
    delimiter: str
    cells: list[str]
    #: Whether a space follows each delimiter, and so is no part of a cell.
    padded: bool


def delimited_records(path: Path, expect: Sequence[str], usual: str) -> Iterator[Record | BadRow]:
    csv.field_size_limit(LONGEST_RECORD)
    lines = read_lines(path)
    head = list(islice(lines, _LINES_SEARCHED))
    header = _find_header(
        [text if isinstance(text, str) else "" for _, text in head], expect, usual
    )
    if header is None:
        yield from (line for _, line in head if isinstance(line, BadRow))
        return
    names = _names(header.cells, expect)
    if twice := [name for name in expect if names.count(name) > 1]:
        cause = f'two columns are named "{twice[0]}"'
        raise BadRow(header.index + 1, cause, "Rename or remove one.").error(path)
    for number, cells in _rows(chain(head[header.index + 1 :], lines), header):
        if isinstance(cells, BadRow):
            yield cells
        elif "".join(cells).strip() and not (len(cells) > 1 and cells == header.cells):
            yield _record(number, cells, names, expect, header.delimiter)


def _find_header(lines: list[str], expect: Sequence[str], usual: str) -> _Header | None:
    """The first line with the most expected names; without any, the first as wide as the next."""
    wanted = {name.casefold() for name in expect}
    best, best_score = None, (0, 0)
    delimiters = sorted(_DELIMITERS, key=lambda delimiter: delimiter != usual)
    filled = [index for index, line in enumerate(lines) if line.strip(f"{_DELIMITERS} \n")]
    for index in filled:
        for delimiter in delimiters:
            cells = _split(lines[index], delimiter)
            score = (len(wanted & {cell.strip().casefold() for cell in cells}), -index)
            if score > best_score:
                best, best_score = _header(lines, index, delimiter), score
    if best or not filled:
        return best
    for index, following in zip(filled, [*filled[1:], filled[-1]], strict=True):
        for delimiter in delimiters:
            cells = _split(lines[index], delimiter)
            is_table = len(cells) == len(_split(lines[following], delimiter))
            if is_table and sum(bool(cell.strip()) for cell in cells) > 1:
                return _header(lines, index, delimiter)
    return _header(lines, filled[0], usual)


def _header(lines: list[str], index: int, delimiter: str) -> _Header:
    line = lines[index]
    padded = line.count(delimiter) == line.count(f"{delimiter} ") > 0
    return _Header(index, delimiter, _split(line, delimiter), padded)


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])


def _names(cells: list[str], expect: Sequence[str]) -> list[str]:
    spelling = {name.casefold(): name for name in expect}
    names: list[str] = []
    for column, cell in enumerate(cells, start=1):
        name = spelling.get(cell.strip().casefold(), cell.strip())
        names.append(f"{name}_{column}" if name and name in names and name not in expect else name)
    return names


def _rows(lines: _Lines, header: _Header) -> Iterator[tuple[int, list[str] | BadRow]]:
    """Each row's first line and cells. After a broken row, reading resumes at its second line."""
    unread: deque[tuple[int, str | BadRow]] = deque()
    taken: list[tuple[int, str | BadRow]] = []

    def feed() -> Iterator[str]:
        while item := (unread.popleft() if unread else next(lines, None)):
            taken.append(item)
            if isinstance(item[1], BadRow):
                raise csv.Error(item[1].cause)
            yield item[1]

    delimiter = header.delimiter if len(header.cells) > 1 else _NO_DELIMITER
    padded = header.padded
    while True:
        try:
            reader = csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=padded)
            for cells in reader:
                yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error as error:
            number, line = taken[0]
            unread.extendleft(reversed(taken[1:]))
            taken.clear()
            if isinstance(line, BadRow):
                yield number, line
            elif delimiter == "\t" and line.count("\t") == len(header.cells) - 1:
                # Many programs write TSV with no quoting, so a cell may start with a quote.
                yield number, line.removesuffix("\n").split("\t")
            else:
                cause = f"a quoted cell does not end properly ({error})"
                yield number, BadRow(number, cause, 'Close the quote, and write " inside as "".')


def _record(
    number: int, cells: list[str], names: list[str], expect: Sequence[str], delimiter: str
) -> Record | BadRow:
    # Some programs leave out a row's empty last cells. A stray line has next to none.
    present = names[: len(cells)]
    is_stray = len(cells) < len(names) and (len(cells) < 2 or not set(present) & set(expect))
    if (is_stray and any(names[len(cells) :])) or "".join(cells[len(names) :]).strip():
        cause = f"it has {len(cells)} cells, and the header has {len(names)}"
        remedy = f"Put quotes around cells that hold {delimiter!r} or a line break."
        return BadRow(number, cause, remedy)
    cells = cells + [""] * (len(names) - len(cells))
    fields = {
        name or f"column_{column}": cell
        for column, (name, cell) in enumerate(zip(names, cells, strict=False), start=1)
        if name or cell
    }
    return Record(number, fields, delimiter)
