"""A page's tables as Markdown, and as LaTeX, which needs the packages booktabs and graphicx."""

import re
import textwrap

from diagnostics.report.page import Row, Table
from diagnostics.report.wording import definitions

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row these would be read as arguments of the line break before them.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        # pdfLaTeX does not know these characters.
        "−": "$-$",
        "α": r"$\alpha$",
        "Δ": r"$\Delta$",
        "λ": r"$\lambda$",
        "τ": r"$\tau$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
)
#: A column of words with a longer cell than this is wrapped.
_LONGEST_LINE = 45
#: A float cannot break across pages, so a table with more lines than this is continued in another.
_MOST_LINES = 28


def markdown_table(table: Table) -> str:
    rules = [":--" if index in table.words else "--:" for index in range(len(table.header))]
    header, *body = (
        [markdown_text(str(cell)) for cell in row] for row in (table.header, *table.rows)
    )
    lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rules, *body))
    return f"**{markdown_text(table.title)}**\n\n{lines}\n\n{markdown_text(_caption(table))}\n"


def _caption(table: Table) -> str:
    return f"{table.caption} {definitions(table)}"


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def escape(text: str) -> str:
    return " ".join(text.split()).translate(_ESCAPES)


def latex_table(table: Table) -> str:
    title = escape(table.title)
    first, *others = _parts(table)
    caption = rf"\caption{{{title}. {escape(_caption(table))}}}\label{{tab:{table.name}}}"
    continued = rf"\addtocounter{{table}}{{-1}}\caption{{{title} (continued).}}"
    return _float(table, first, caption) + "".join(_float(table, own, continued) for own in others)


def _float(table: Table, rows: list[Row], caption: str) -> str:
    columns = "".join(_column(table, index) for index in range(len(table.header)))
    header, *body = (
        " & ".join(escape(str(cell)) for cell in row) + r" \\" for row in (table.header, *rows)
    )
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        caption,
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _parts(table: Table) -> list[list[Row]]:
    """The rows, in parts that each fit on a page."""
    parts: list[list[Row]] = [[]]
    used = 0
    for row in table.rows:
        wrapped = (textwrap.wrap(str(row[index]), _LONGEST_LINE) for index in table.words)
        lines = max([1, *map(len, wrapped)])
        if parts[-1] and used + lines > _MOST_LINES:
            parts.append([])
            used = 0
        parts[-1].append(row)
        used += lines
    return parts


def _column(table: Table, index: int) -> str:
    if index not in table.words:
        return "r"
    texts = (str(row[index]) for row in table.rows)
    # A long name, such as a dotted key, has nowhere to break.
    return "p{7cm}" if any(len(text) > _LONGEST_LINE and " " in text for text in texts) else "l"
