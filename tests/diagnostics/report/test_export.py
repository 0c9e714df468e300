import pandas as pd
from markdown_it import MarkdownIt

from diagnostics.report import charts
from diagnostics.report.colours import Colours
from diagnostics.report.export import export_figures, markdown_table
from diagnostics.report.page import Cell, Figure, Page, Section, Table

LABEL = r"[=a_b] & 5% <i>{x}|$#^~\input *α* − τ"
TABLE = Table("t", LABEL, LABEL, [LABEL, "b"], [[LABEL, Cell("1", detail="[0, 2]")]] * 2)


def test_markdown_shows_a_label_as_it_is():
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown_table(TABLE))
    texts = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert texts[1:5] == [[("text", text)] for text in (LABEL, "b", LABEL, "1 [0, 2]")]


def test_a_figure_goes_out_as_svg_and_pdf(tmp_path):
    chart = charts.lines(charts.Axis("x", "X"), charts.Axis("y", "Y"), Colours.assign("c", "a"))
    figure = Figure("f", "F", "", chart, pd.DataFrame({"x": [1, 2], "y": [3.5, None], "c": "a"}))
    export_figures(Page("", "", [Section("s", "S", [figure])]), tmp_path, ["svg", "pdf"])
    assert (tmp_path / "f.svg").read_bytes().startswith(b"<svg")
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
