"""Records from CSV and TSV. The `csv` module parses; this finds the table within the file."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from statistics import median_low

from shadows_core.errors import note
from shadows_core.locations import Location
from shadows_core.numbers import readings
from shadows_core.records.lines import LONGEST_RECORD, BadRow, Lines, Record
from shadows_core.records.totals import has_total_label, is_total

_DELIMITERS = ",;\t|"
# In a table of one column a comma is text, so its rows are split at what no text holds.
_NO_DELIMITER = "\udfff"
_LINES_SEARCHED, _QUOTED_ROWS_SEARCHED = 50, 1000
_NO_NAME = re.compile(r"^[\W\d]*$|[.!]$|.{65}")
_QUOTED_CELL = re.compile(r'(?<![^\t])"(?:[^"]++|"")*+"(?![^\t\n])')


@dataclass(frozen=True)
class _Line:
    """One of a file's first lines, read as a header."""

    number: int
    delimiter: str
    cells: list[str]
    #: Whether a space follows each delimiter, and so is no part of a cell.
    padded: bool
    #: How many of the expected names it has.
    expected: int

    @property
    def has_only_names(self) -> bool:
        names = _filled(self.cells)
        return len(set(names)) == len(names) > 1 and not any(map(_NO_NAME.search, names))


def delimited_records(
    path: Location, lines: Callable[[], Lines], expect: Sequence[str], usual: str
) -> Iterator[Record | BadRow]:
    """`lines` reads the file from its start."""
    csv.field_size_limit(LONGEST_RECORD)
    head = [line for _, line in islice(lines(), _LINES_SEARCHED)]
    texts = [
        s[: 2**16] if isinstance(s, str) and s.strip(f"{_DELIMITERS} \n") else "" for s in head
    ]
    header = _find_header(path, texts, expect, usual)
    yield from (s for s in head[: header.number if header else None] if isinstance(s, BadRow))
    if header is None:
        return
    if any(texts[: header.number - 1]):
        note(f"{path}: line {header.number} is the header, and the lines above it are not read.")
    names = _names(header.cells, expect)
    if twice := [name for name in expect if names.count(name) > 1]:
        cause = f'two columns are named "{twice[0]}"'
        raise BadRow(header.number, cause, "Rename or remove one.").error(path)
    is_quoted = header.delimiter != "\t" or _has_quoted_cells(path, lines(), header)

    def rows() -> Iterator[tuple[int, list[str] | BadRow]]:
        for number, cells in _rows(islice(lines(), header.number, None), header, is_quoted):
            if len(names) > 1 and cells == header.cells:
                note(f"{path} repeats its header further down. Those lines are not read.")
            elif isinstance(cells, BadRow) or any(map(str.strip, cells)):
                yield number, cells

    for (number, cells), (following, _) in pairwise(chain(rows(), [(0, list[str]())])):
        if isinstance(cells, BadRow):
            yield cells
            continue
        if not following and len(names) > 1 and has_total_label(cells):
            if is_total(cells, (r for n, r in rows() if n < number and isinstance(r, list))):
                note(f"{path} line {number} is a row of totals, and is not read.")
                return
            note(f"{path} line {number} is no sum or mean of the rows above, and is read.")
        yield _record(number, cells, names, expect, header.delimiter)


def _find_header(
    path: Location, texts: list[str], expect: Sequence[str], usual: str
) -> _Line | None:
    """The first line that is as wide as the table and has names, unless that may be a title."""
    wanted = {name.casefold() for name in expect}
    lines = [_split(number, text, usual, wanted) for number, text in enumerate(texts, 1) if text]
    named = [line for line in lines if line.expected]
    able = [line for line in lines if line.has_only_names or line in named[:1]]
    wide = [line for line in able if _spans_table(line, texts[line.number :])]
    first = next((line for line in wide if line.expected), None)
    if first is None:
        return next(iter(named or wide or lines), None)
    # A title can be as wide as the table, but a blank line parts the two.
    is_joined = all(texts[wide[0].number : first.number]) and wide[0].delimiter == first.delimiter
    top, lower = wide[0] if is_joined else first, max(wide, key=lambda line: line.expected)
    if lower is top:
        return top
    heads = _heads_a_column(lower, _cells(texts[lower.number :], lower.delimiter), wanted)
    if not heads and (top.expected or not lower.has_only_names):
        return top
    if heads and lower.has_only_names and not top.expected:
        return lower
    raise BadRow(
        top.number,
        f"either this line or line {lower.number} could be the header",
        f"If it is line {lower.number}, remove the lines above it. If it is line {top.number}, "
        "give its columns the usual names, or say which to read.",
    ).error(path)


def _split(number: int, text: str, usual: str, wanted: set[str]) -> _Line:
    def at(delimiter: str) -> _Line:
        (cells,) = _cells([text], delimiter)
        padded = text.count(delimiter) == text.count(f"{delimiter} ") > 0
        expected = len(wanted & {cell.casefold() for cell in _filled(cells)})
        return _Line(number, delimiter, cells, padded, expected)

    return max(map(at, usual + _DELIMITERS), key=lambda line: (line.expected > 0, len(line.cells)))


def _spans_table(line: _Line, below: list[str]) -> bool:
    if len(line.cells) == 1:  # a comma and a space are prose
        below = [re.sub("[,;] ", " ", text) for text in below]
    tables = (_cells(below, d) for d in (line.delimiter if len(line.cells) > 1 else _DELIMITERS))
    width = max(median_low([len(_filled(row)) for row in table[:20]] or [1]) for table in tables)
    return len(line.cells) >= width and len(_filled(line.cells)) >= width - 1


def _heads_a_column(line: _Line, below: list[list[str]], wanted: set[str]) -> bool:
    """Whether it has a name above numbers, or an expected name above texts of several words."""
    for column, name in enumerate(line.cells):
        cells = _filled([row[column] for row in below if column < len(row)])
        is_expected = name.strip().casefold() in wanted
        unlike = sum(bool(readings(cell)) or (is_expected and " " in cell) for cell in cells)
        if name.strip() and 2 * unlike > len(cells):
            return True
    return False


def _cells(texts: list[str], delimiter: str) -> list[list[str]]:
    return list(filter(None, csv.reader(texts, delimiter=delimiter, skipinitialspace=True)))


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _names(cells: list[str], expect: Sequence[str]) -> list[str]:
    spelling = {name.casefold(): name for name in expect}
    names: list[str] = []
    for column, cell in enumerate(cells, start=1):
        name = spelling.get(cell.strip().casefold(), cell.strip())
        names.append(f"{name}_{column}" if name and name in names and name not in expect else name)
    return names


def _has_quoted_cells(path: Location, lines: Lines, header: _Line) -> bool:
    """Whether the quotes of a TSV file enclose cells, as in CSV, or are part of its text."""
    if stated := {".quoted", ".unquoted"} & set(path.suffixes):
        return ".quoted" in stated
    taken: list[tuple[int, str]] = []

    def with_quotes() -> Iterator[str]:
        for number, line in islice(lines, header.number - 1, None):
            if isinstance(line, str) and (taken or '"' in line):
                taken.append((number, line.replace("\t ", "\t") if header.padded else line))
                yield taken[-1][1]

    bare = enclosing = doubtful = 0  # the first line that shows each
    for _ in islice(csv.reader(with_quotes(), delimiter="\t"), _QUOTED_ROWS_SEARCHED):
        number, row = taken[0][0], "".join(line for _, line in taken)
        is_ragged = any(line.count("\t") != len(header.cells) - 1 for _, line in taken)
        if '"' in _QUOTED_CELL.sub("", row):  # no writer of quotes leaves one bare
            bare = bare or number
        elif '""' in row or number == header.number or is_ragged:
            enclosing = enclosing or number
        elif len(taken) > 1:  # one row, or as many as it has lines
            doubtful = doubtful or number
        taken.clear()
    if (bare and enclosing) or (doubtful and not (bare or enclosing)):
        cause = "its quotes may enclose cells, as in CSV, or be part of the text"
        remedy = "End the file's name in .quoted.tsv for the first, or else in .unquoted.tsv."
        raise BadRow(bare or doubtful, cause, remedy).error(path)
    return not bare


def _rows(lines: Lines, header: _Line, is_quoted: bool) -> Iterator[tuple[int, list[str] | BadRow]]:
    """Each row's first line and cells. After a broken row, reading resumes at its second line."""
    unread: deque[tuple[int, str | BadRow]] = deque()
    taken: list[tuple[int, str | BadRow]] = []

    def feed() -> Iterator[str]:
        while item := (unread.popleft() if unread else next(lines, None)):
            taken.append(item)
            if isinstance(item[1], BadRow):
                raise csv.Error(item[1].cause)
            yield item[1]

    while True:
        try:
            for cells in csv.reader(
                feed(),
                delimiter=header.delimiter if len(header.cells) > 1 else _NO_DELIMITER,
                quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
                skipinitialspace=header.padded,
                strict=True,
            ):
                yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error as error:
            number, last = taken[0][0], taken[-1][1]
            unread.extendleft(reversed(taken[1:]))
            taken.clear()
            cause = f"a quoted cell does not end properly ({error})"
            unclosed = BadRow(number, cause, 'Close the quote, and write " inside as "".')
            yield number, last if isinstance(last, BadRow) else unclosed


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
