"""Tables for LaTeX. They need the packages booktabs and graphicx."""

from diagnostics.report.page import Table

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
        "λ": r"$\lambda$",
        "τ": r"$\tau$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
)
#: A column of words with a longer cell than this is wrapped.
_LONGEST_LINE = 45


def escape(text: str) -> str:
    return " ".join(text.split()).translate(_ESCAPES)


def latex_table(table: Table) -> str:
    columns = "".join(_column(table, index) for index in range(len(table.header)))
    header, *body = (
        " & ".join(escape(str(cell)) for cell in row) + r" \\"
        for row in (table.header, *table.rows)
    )
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{escape(table.title)}. {escape(table.caption)}}}",
        rf"\label{{tab:{table.name}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _column(table: Table, index: int) -> str:
    if index not in table.words:
        return "r"
    longest = max(len(str(row[index])) for row in table.rows)
    return "p{7cm}" if longest > _LONGEST_LINE else "l"
