"""Text that knows which rows of the CSV tables it states, or which file it links to.

It is a `str`, so a terminal, Markdown and LaTeX take it as it is. Formatting it into another
string loses the marks: use `joined`.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

#: The name of a CSV table, and the values that pick one of its rows.
Key = tuple[str, Mapping[str, object]]
_MOST_IN_A_TITLE = 8


@dataclass(frozen=True)
class Mark:
    rows: Sequence[Key] = ()
    link: str = ""
    #: The exact name of a condition or a metric that the text has in words.
    name: str = ""
    #: The text is something to type, between backticks.
    is_code: bool = False

    @property
    def data(self) -> str:
        return json.dumps(self.rows, ensure_ascii=False, default=int)

    @property
    def title(self) -> str:
        """The exact names, for a reader who hovers."""
        rows = self.rows[:_MOST_IN_A_TITLE]
        return self.name or "\n".join(
            f"{table}.csv: {', '.join(map(str, key.values()))}" for table, key in rows
        )


class Marked(str):
    pieces: Sequence[tuple[str, Mark | None]]


def row_of(table: str, **key: object) -> Key:
    return table, key


def stating(text: str, *rows: Key) -> str:
    return _of([(text, Mark(rows))])


def naming(text: str, name: str) -> str:
    return text if text == name else _of([(text, Mark(name=name))])


def link(text: str, target: str) -> str:
    return _of([(text, Mark(link=target))])


def code(text: str) -> str:
    """A command, a flag or an exact name. A page sets it in another font."""
    return _of([(f"`{text}`", Mark(is_code=True))])


def joined(parts: Iterable[str], separator: str = "") -> str:
    """As `str.join`, without the empty parts and with the marks of the others."""
    each = [piece for part in parts if part for piece in [(separator, None), *pieces_of(part)]]
    return _of(each[1:])


def pieces_of(text: str) -> Sequence[tuple[str, Mark | None]]:
    return text.pieces if isinstance(text, Marked) else [(text, None)]


def _of(pieces: Sequence[tuple[str, Mark | None]]) -> str:
    marked = Marked("".join(text for text, _ in pieces))
    marked.pieces = pieces
    return marked
