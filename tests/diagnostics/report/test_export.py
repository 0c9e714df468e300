import shutil
import subprocess

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from diagnostics.report import charts
from diagnostics.report.colours import Colours
from diagnostics.report.export import export_figures, markdown_table
from diagnostics.report.histogram import alpha_bins
from diagnostics.report.latex import escape, latex_table
from diagnostics.report.numbers import estimate, number
from diagnostics.report.page import Cell, Figure, Page, Section, Table

LABEL = r"[=a_b] & 5% <i>{x}|$#^~\input *α* − τ"
TABLE = Table("t", LABEL, LABEL, [LABEL, "b"], [[LABEL, Cell("1", detail="[0, 2]")]] * 2)


def test_latex_gets_no_command_from_a_label():
    assert escape(r"a_b & 5% <\x>") == r"a\_b \& 5\% \textless{}\textbackslash{}x\textgreater{}"
    assert latex_table(TABLE).isascii()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(start + latex_table(TABLE) + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True)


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


def test_a_histogram_holds_every_fitted_matrix():
    spectra = pd.DataFrame({"model": "m", "alpha": [1.9, 2, 2.1, 55, None]})
    bins = alpha_bins(spectra, ["model"])
    assert bins[["alpha", "percent"]].to_numpy().tolist() == [[1.75, 25], [2, 50], [10, 25]]
    assert set(bins["note"]) == {"50.0%"}


def test_no_two_conditions_look_alike():
    colours = Colours.assign("c", map(str, range(80)))
    assert len(set(colours.colours[:12])) == 12
    assert len(set(zip(colours.colours, colours.shapes, strict=True))) == 80


def read(text):
    return float(text.replace("−", "-").replace(",", ""))


@given(st.floats(-1e9, 1e9).filter(lambda value: value == 0 or abs(value) > 1e-30))
def test_a_number_keeps_three_digits(value):
    assert read(number(value)) == pytest.approx(value, rel=5e-3, abs=0)


@given(st.floats(-1e3, 1e3), st.floats(1e-9, 1e3))
def test_rounding_an_estimate_costs_little_against_its_interval(difference, half):
    text, _ = estimate(difference, difference - half, difference + half)
    assert abs(read(text) - difference) <= 0.051 * max(half, abs(difference))
