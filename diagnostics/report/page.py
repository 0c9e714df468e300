"""The parts that a page is made of. All their text is plain text, escaped on the way out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from diagnostics.report.marks import Mark, joined, link

Tone = Literal["", "good", "fair", "bad", "neutral", "muted"]


@dataclass(frozen=True)
class Text:
    """A paragraph. With a tone it is a coloured box."""

    text: str
    tone: Tone = ""
    #: Bold words before it.
    lead: str = ""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Commands:
    """Lines for a shell."""

    items: Sequence[str]


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = ""
    #: Smaller words below the text, such as an interval.
    detail: str = ""
    #: The colour of a mark before the text, from `Colours.of`.
    swatch: str = ""
    #: A word in a coloured pill before the text. The tone then goes to it and not to the cell.
    badge: str = ""
    #: The row of a CSV table that the whole cell states.
    mark: Mark | None = None

    def __str__(self) -> str:
        """On one line, for a table that has no small print."""
        detail = self.detail.strip().replace("\n[", " [").replace("\n", "; ")
        if detail and (self.text or self.badge) and not detail.startswith("["):
            detail = f"({detail})"
        return " ".join(filter(None, [self.badge, self.text, detail]))


Row = Sequence[Cell | str]


@dataclass(frozen=True)
class Table:
    #: Names the element on the page, and the exported files.
    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Row]
    #: The columns that hold words, by position. The others hold numbers and are set right.
    words: Sequence[int] = (0,)
    #: Closed until the reader opens it.
    folded: bool = False
    #: Shares a line with its neighbour, where there is room.
    beside: bool = False


@dataclass(frozen=True)
class Entry:
    """What one condition is and did."""

    #: Its label, with what it is as the detail.
    name: Cell
    #: Its trends, which the forest plot shows and the entries' caption defines.
    verdicts: Sequence[Cell]
    lines: Sequence[Text]


@dataclass(frozen=True)
class Entries:
    #: Names the element on the page.
    name: str
    entries: Sequence[Entry]


@dataclass(frozen=True)
class Passage:
    """Text whose tokens are coloured."""

    title: str
    detail: str
    #: Each token's text, its change in bits, and its shade from −1 (blue) to 1 (red).
    pieces: Sequence[tuple[str, float, float]]


@dataclass(frozen=True)
class Selector:
    """A menu that keeps the rows with one value in a column.

    It offers the values that the menus before it leave, in the order of the rows.
    """

    column: str
    label: str
    #: If the rows have no such value, or this is None, the last value is taken.
    default: str | int | None = None


def chosen(column: str) -> str:
    """In an axis title, what a selector has chosen."""
    return f"{{chosen:{column}}}"


@dataclass(frozen=True, eq=False)
class Figure:
    #: Names the element on the page, and the exported files.
    name: str
    title: str
    #: How to read it.
    caption: str
    #: An Altair chart whose data is `charts.ROWS`.
    chart: Any
    #: Figures that are given the same object share one copy of it in the page.
    data: pd.DataFrame
    selectors: Sequence[Selector] = ()
    #: Only the rows with one of these values in each of these columns.
    where: Mapping[str, Sequence[str | int]] = field(default_factory=dict)

    def rows(self) -> pd.DataFrame:
        """The rows that the selectors choose among."""
        rows = self.data
        for column, values in self.where.items():
            rows = rows[rows[column].isin(values)]
        return rows


Block = Text | Bullets | Commands | Entries | Table | Figure | Passage


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    blocks: Sequence[Block]
    #: Closed until the reader opens it, with these words on what it holds.
    folded: str = ""

    def shown(self) -> list[Block]:
        """The blocks, without figures and tables that have no rows."""
        return [block for block in self.blocks if not _is_empty(block)]


def opening(
    answer: Sequence[Text],
    next_step: str,
    figure: Figure,
    warnings: Iterable[Text] = (),
    rest: Iterable[Block] = (),
) -> Section:
    """A page's first screen. Warnings follow the figure, as many would push it out of sight."""
    warnings = list(warnings)
    first = f"First read the warning{'s' * (len(warnings) > 1)} below." * bool(warnings)
    then = Text(joined([next_step, first], " "), lead="Next:")
    return Section("answer", "Findings", [*answer, then, figure, *warnings, *rest])


def warning(message: str) -> Text:
    return Text(message, "fair", "Warning:")


def more(tables: Iterable[str], folder: str = "", others: Iterable[str] = ()) -> Text:
    """Links to the CSV tables that have what a section leaves out, and further links."""
    links = [link(f"{name}.csv", f"{folder}{name}.csv") for name in tables]
    return Text(joined([*links, *others], " · "), lead="More:")


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]
    #: Figures and tables that are written as files, and are not on the page.
    appendix: Sequence[Block] = ()

    def blocks(self) -> Iterator[Block]:
        for section in self.sections:
            yield from section.shown()

    def exported(self) -> list[Block]:
        """Each figure and table once."""
        blocks = (*self.blocks(), *(block for block in self.appendix if not _is_empty(block)))
        return list(
            {(type(b), b.name): b for b in blocks if isinstance(b, Figure | Table)}.values()
        )


def _is_empty(block: Block) -> bool:
    if isinstance(block, Figure):
        return block.rows().empty
    if isinstance(block, Table):
        return not block.rows
    if isinstance(block, Passage):
        return not block.pieces
    if isinstance(block, Entries):
        return not block.entries
    return not (block.text if isinstance(block, Text) else block.items)
