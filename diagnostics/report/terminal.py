"""Tables and text in a terminal."""

import sys
from collections.abc import Sequence
from io import TextIOWrapper
from pathlib import Path

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table as Grid
from rich.text import Text as Styled

from diagnostics.report.marks import pieces_of
from diagnostics.report.page import Block, Bullets, Cell, Entries, Entry, Section, Table, Text

_STYLES = {"good": "green", "fair": "yellow", "bad": "red", "muted": "dim"}
_WIDTH_OF_A_LOG = 130
#: Names up to this length are not broken, so that they can be copied.
_LONGEST_NAME = 32


def show(*blocks: Block) -> None:
    """Print blocks. Users' text is never read as markup, and figures are left out."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has α
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_LOG
    for block in blocks:
        if isinstance(block, Table) and block.rows:
            console.print(Styled(f"\n{block.title}", "bold"), _grid(block))
        elif isinstance(block, Text) and block.text:
            console.print(_paragraph(block), soft_wrap=True)
        elif isinstance(block, Entries):
            for entry in block.entries:
                console.print(_entry(entry), soft_wrap=True)
        elif isinstance(block, Bullets):
            console.print("\n".join(f"  - {item}" for item in block.items), soft_wrap=True)


def show_sections(sections: Sequence[Section], out: Path | None) -> None:
    """Print sections of the page in `out`, without its lines of links."""
    blocks = [one for section in sections for one in section.blocks if not _has_links(one)]
    show(*blocks, *([Text(str(out / "report.html"), lead="Report:")] if out else []))


def _has_links(block: Block) -> bool:
    return isinstance(block, Text) and any(mark and mark.link for _, mark in pieces_of(block.text))


def _paragraph(text: Text) -> Styled:
    return Styled(" ".join(filter(None, [text.lead, text.text])), _STYLES.get(text.tone, ""))


def _entry(entry: Entry) -> Styled:
    what = f": {entry.name.detail}" * bool(entry.name.detail)
    lines = Styled("\n  ").join(map(_paragraph, entry.lines))
    return Styled.assemble("\n", (entry.name.text, "bold"), f"{what}. ", lines)


def _grid(table: Table) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    names = [word for row in table.rows for word in _styled(row[0]).plain.split()]
    for index, heading in enumerate(table.header):
        side: JustifyMethod = "left" if index in table.words else "right"
        least = None if index else min(max(map(len, names), default=0), _LONGEST_NAME)
        grid.add_column(Styled(heading), justify=side, overflow="fold", min_width=least)
    for row in table.rows:
        grid.add_row(*map(_styled, row))
    return grid


def _styled(cell: Cell | str) -> Styled:
    if isinstance(cell, str):
        cell = Cell(cell)
    first = (" ".join(filter(None, [cell.badge, cell.text])), _STYLES.get(cell.tone, ""))
    # A terminal has no pointer to show a condition's exact name.
    names = [mark.name for _, mark in pieces_of(cell.text) if mark and cell.swatch]
    below = "".join(f"\n{line}" for line in (*names, cell.detail) if line)
    styled = Styled.assemble(first, (below, "dim"))
    styled.plain = styled.plain.replace("−", "-")  # a sign must survive any encoding
    return styled
