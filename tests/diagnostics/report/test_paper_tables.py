import re

from markdown_it import MarkdownIt

from diagnostics.report.page import Cell, Table
from diagnostics.report.paper_tables import escape, latex_table, markdown_table

LABEL = r"[=a_b] & 5% <i>{x}|$#^~\input *α* − τ"

TABLE = Table("t", LABEL, LABEL, [LABEL, "b"], [[LABEL, Cell("1", detail="[0, 2]")]] * 2)


def test_latex_gets_no_command_from_a_label():
    assert escape(r"a_b & 5% <\x>") == r"a\_b \& 5\% \textless{}\textbackslash{}x\textgreater{}"
    assert latex_table(TABLE).isascii()


def test_a_label_compiles(pdflatex):
    pdflatex(latex_table(TABLE))


def test_a_long_table_is_continued_under_one_number_and_loses_no_row(pdflatex):
    rows = [[f"key{n}" + ".part" * (n % 15), "a long value " * (n % 12)] for n in range(150)]
    source = latex_table(Table("t", "Settings", "All of them.", ["Key", "Value"], rows, (0, 1)))
    assert re.findall(r"key\d+", source) == [f"key{n}" for n in range(150)]
    log = pdflatex(source + r"\typeout{tables: \thetable.}")
    assert "too large" not in log
    assert "Overfull" not in log
    assert "tables: 1." in log


def test_markdown_shows_a_label_as_it_is():
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown_table(TABLE))
    texts = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert texts[1:5] == [[("text", text)] for text in (LABEL, "b", LABEL, "1 [0, 2]")]
