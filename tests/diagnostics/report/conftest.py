import os
import runpy
import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest


class OpenPage:
    """A page in Chromium, with everything that it complained of or asked the network for."""

    def __init__(self, browser, path, link="", timers=True, **device):
        device = {"viewport": {"width": 1200, "height": 800}} | device
        self.page, self.problems = browser.new_page(**device), []
        self.page.set_default_timeout(180_000)
        self.page.on("console", lambda message: self.problems.append(message.text))
        self.page.on("pageerror", lambda error: self.problems.append(str(error)))
        self.page.route(lambda url: not url.startswith((path.as_uri(), "blob:")), self._refuse)
        if not timers:  # the page stays as it is at once after loading, with no figure drawn
            self.page.add_init_script("window.setTimeout = () => 0")
        self.page.goto(path.as_uri() + link)
        if timers:
            self.settle()

    def _refuse(self, route):
        self.problems.append(f"requested {route.request.url}")
        route.abort()

    def settle(self):
        """Wait until every figure is drawn, and require marks from data in each."""
        waiting = self.page.locator("figure:not([data-drawn=true])")
        for _ in range(3600):
            if self.problems or not waiting.count():
                break
            self.page.wait_for_timeout(50)
        assert not self.problems
        assert not waiting.count()
        marks = ".role-mark:is(.mark-symbol, .mark-rect, .mark-line) path"
        assert not self.page.locator(f"figure:not(:has({marks}))").count()

    def unfolded(self):
        self.page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
        return self

    def choose(self, figure, column, option):
        self.page.locator(f"#figure-{figure} select[name={column}]").select_option(label=option)
        self.settle()


@pytest.fixture(scope="module")
def open_page():
    """Opens a page, and fails on a console message, a request or a figure that is not drawn."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("SHADOWS_REQUIRE_BROWSER") else pytest.skip
        give_up("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield partial(OpenPage, browser)
        browser.close()


@pytest.fixture(scope="session")
def reader():
    """reader.py, which checks what a page says against its tables."""
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("reader.py"))))


@pytest.fixture
def pdflatex(tmp_path):
    """Compiles the body of an article with the packages that the manual names; gives the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")

    def compile_body(body):
        start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        (tmp_path / "t.tex").write_text(start + body + r"\end{document}", encoding="utf-8")
        command = ["pdflatex", "-halt-on-error", "-draftmode", "t.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        return done.stdout

    return compile_body
