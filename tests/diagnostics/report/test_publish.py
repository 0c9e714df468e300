"""A page's files: whatever the names and numbers, and where the renderer cannot run."""

import os
import subprocess
import sys
from importlib.metadata import PackageNotFoundError
from xml.etree import ElementTree

import pandas as pd
import pytest

from diagnostics.report import charts
from diagnostics.report.charts import Axis, Colours, Panels
from diagnostics.report.page import Figure, Page, Section, Selector, chosen
from diagnostics.report.publish import publish

NAMES = [
    *("constructor", "__proto__", "toString", "if", "null", "a.b[0]", "datum.x", "1e3"),
    *('it\'s "quoted" \\', "\\u0001\\b", "</script>", "filtered ✅", "a\u2028b"),
]


def figure_of(name, index=0, scale=1):
    """The name is that of a condition, a panel, an axis, and a menu's choice that titles one."""
    names = [name, name, "other", "other"]
    rows = {"x": [scale, 2 * scale] * 2, "y": [1.0, 2, 3, 4], "c": names, "panel": names, "m": name}
    x, y = Axis("x", name, log=True), Axis("y", chosen("m"))
    chart = charts.lines(x, y, Colours.assign("c", names), panels=Panels("panel"))
    return Figure(f"f{index}", "F", "", chart, pd.DataFrame(rows), [Selector("m", "Metric")])


def page_of(*figures):
    return Page("", "", [Section("s", "S", figures)])


def texts(path):
    return list(ElementTree.parse(path).getroot().itertext())


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    figures = [figure_of(name, index) for index, name in enumerate([*NAMES, "bell\a"])]
    publish(page_of(*figures), folder, ["svg", "pdf"])
    return folder


def test_any_name_is_exported_as_it_is(named):
    for index, name in enumerate([*NAMES, "bell"]):
        assert texts(named / "figures" / f"f{index}.svg").count(name) >= 4
        assert (named / "figures" / f"f{index}.pdf").read_bytes().startswith(b"%PDF")


def test_any_name_is_drawn_in_a_browser(named, open_page):
    page = open_page(named / "report.html").page
    for index, name in enumerate(NAMES):
        assert page.locator(f"#figure-f{index} text").all_text_contents().count(name) >= 4
    marks = page.locator("figure").evaluate_all(
        "all => all.map(one => one.querySelectorAll('path').length)"
    )
    assert len(set(marks)) == 1


def test_numbers_past_64_bits_are_drawn(tmp_path):
    publish(page_of(figure_of("a", 0, 1e25), figure_of("a", 1, 10**25)), tmp_path, ["svg"])
    assert all("2e+25" in texts(tmp_path / "figures" / f"f{index}.svg") for index in (0, 1))


def test_a_figure_that_fails_costs_only_its_own_file(tmp_path, capsys):
    broken = figure_of("a")
    broken.chart.transform[0] = {"filter": "no_such_function()"}
    (stale := tmp_path / "figures" / "f0.svg").parent.mkdir()
    stale.write_text("of an earlier page")
    publish(page_of(broken, figure_of("a", 1)), tmp_path, ["svg"])
    assert sorted(path.name for path in stale.parent.iterdir()) == ["captions.md", "f1.svg"]
    assert "f0.svg could not be exported" in capsys.readouterr().err


def test_without_the_renderer_the_page_has_its_text_and_the_remedy(tmp_path, monkeypatch):
    def missing(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("diagnostics.report.publish.version", missing)
    publish(page_of(figure_of("a")), tmp_path, None)
    assert "pip install vl-convert-python" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("has_library", [False, True])
def test_under_a_limit_of_address_space_the_page_and_the_summary_stay(tmp_path, has_library):
    rows = "a,0,1,loss,3.1\na,1,1,loss,3.2\nb,0,1,loss,3.0\nb,1,1,loss,3.05\n"
    (tmp_path / "t.csv").write_text(f"condition,seed,step,metric,value\n{rows}")
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    if has_library:  # the remedy that the message names
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", env["XDG_CACHE_HOME"])
            publish(page_of(), tmp_path, None)
    line = 'ulimit -v 16000000; "$0" -c "from pipeline.cli import main; main()" "$@"'
    command = ["bash", "-c", line, sys.executable, "compare", "t.csv", "--control=a", "--out=out"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "could not be exported" in done.stderr and "`ulimit -v` allows 15 GB" in done.stderr
    assert "report.html" in done.stdout and (tmp_path / "out" / "verdicts.csv").exists()
    html = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert ("but no figures" in html, len(html) > 500_000) == (not has_library, has_library)
