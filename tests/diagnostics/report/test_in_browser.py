"""The report as a reader meets it: on a desk, on a phone and by keyboard."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from diagnostics.runs.audit import Audit, CheckResult, withdraw_report

pytestmark = pytest.mark.xdist_group("in_browser")

PHONE = {"width": 390, "height": 800}
TRENDS = ("Gap", "Stuck", "Recover", "Stable", "Inconclusive")
BLUE = "#0072B2"  # repetition


@pytest.fixture(scope="module")
def results(synthetic, tmp_path_factory):
    design = [*synthetic.design(5), *synthetic.FINE_TUNING[:2]]
    study = synthetic.SyntheticStudy(tmp_path_factory.mktemp("s"), design)
    (study.layout.conf).mkdir()
    (study.layout.conf / "overrides.yaml").write_text("version: 1\noverrides: ['a=[1, $(b)]']")
    study.descriptions["repetition"] = "the same text 10 times, in the first half"
    study.compare()
    study.report(formats=())
    return study.layout.results


@pytest.fixture(scope="module")
def closed(results, open_page):
    """As it opens. No test changes it."""
    return open_page(results / "report.html").page


@pytest.fixture(scope="module")
def report(results, open_page):
    return open_page(results / "report.html").unfolded()


def entry(page, name):
    return page.locator("article", has=page.get_by_role("heading", name=name, exact=True))


def test_the_first_screen_has_the_forest_plot_and_every_condition(closed):
    plot = closed.locator("#figure-effects svg")
    assert plot.bounding_box()["y"] < 200
    assert plot.locator(".role-mark.mark-symbol path").count() == 4 * 2
    assert plot.locator(".role-mark.mark-rect path").count() == 4 * 2  # the tolerance
    last = closed.locator("#entries-findings article").last.bounding_box()
    assert last["y"] + last["height"] < 800
    words = entry(closed, "repetition").inner_text()
    assert "the same text 10 times, in the first half" in words
    assert "It was tried in one setting and at one size." in words
    assert closed.inner_text("#answer").count("Next:") == 1


def test_the_detail_is_folded_until_a_link_or_a_key_opens_it(results, open_page):
    page = open_page((results / "report.html"), "#scores").page
    assert page.locator("#table-power").is_visible()
    assert not page.locator("#figure-alpha_by_layer").is_visible()
    page.get_by_role("link", name="Claims and spectra").click()
    assert page.locator("#figure-alpha_by_layer").is_visible()
    page.locator("#data summary").first.focus()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('figure').id") == "figure-conditions"


def test_a_difference_inside_the_window_is_a_finding(closed):
    words = entry(closed, "repetition").inner_text()
    assert re.search(r"At step \d+, the loss on held-out text was 0\.0(79|80|81)\d* bits", words)


def test_every_verdict_is_defined_in_each_section_that_shows_it(report):
    blocks = report.page.locator("section:has(.badge)").all()
    shown = [(word, one.inner_text()) for one in blocks for word in TRENDS if has(one, word)]
    assert {word for word, _ in shown} == set(TRENDS)
    assert all(f"{word}: " in text for word, text in shown)
    assert "Recover: it was worse" in report.page.inner_text("#entries-findings")


def has(block, word):
    return word in block.locator(".badge").all_text_contents()


def test_the_subtitle_covers_every_run_and_the_commands_are_quoted(report):
    assert "72 to 144 steps" in report.page.inner_text(".subtitle")
    assert "shadows configure --reset 'a=[1, $(b)]'" in report.page.inner_text("#audit pre")


def test_the_two_numbers_of_seeds_stand_side_by_side_and_are_explained(report):
    words = report.page.inner_text("#table-power")
    assert "Seeds needed\tSeeds to settle" in words
    assert "Seeds to settle is the total that would" in words


def test_a_pick_outlasts_a_menu_and_takes_the_pointer(report):
    figure = report.page.locator("#figure-any_by_layer")
    figure.get_by_role("button", name="repetition").click()
    report.choose("any_by_layer", "metric", "Hill α")
    strong = figure.locator(".mark-line path:not([style*=opacity])")
    assert strong.evaluate_all("all => all.map(one => one.getAttribute('stroke'))") == [BLUE]
    # These points lie under those of the conditions that are drawn later.
    figure.locator(f".role-mark.mark-symbol path[fill='{BLUE}']").first.hover()
    names = report.page.locator("#vg-tooltip-element.visible .key").all_text_contents()
    assert names == ["Condition", "Layer", "Hill α", "Lower end", "Upper end"]
    assert "repetition" in report.page.inner_text("#vg-tooltip-element")


def test_every_legend_picks_by_keyboard(report):
    figures = report.page.locator("figure:has(.role-legend)").all()
    several = [one for one in figures if one.locator(".role-legend-label text").count() > 1]
    assert len(several) > 4
    for figure in several:
        button = figure.locator(".role-legend-label text[aria-pressed=false]").first
        label = figure.locator(".role-legend-label text").get_by_text(button.text_content()).first
        label.focus()
        report.page.keyboard.press("Enter")
        assert figure.locator(".role-mark > [style*=opacity]").count(), figure.get_attribute("id")
        report.page.keyboard.press("Enter")


def test_a_saved_figure_says_what_it_shows(report):
    for column, option in (("metric", "Hill α"), ("role", "down_proj"), ("step", "20")):
        report.choose("any_by_layer", column, option)
    saved = {}
    for kind in ("SVG", "PNG"):
        with report.page.expect_download() as download:
            report.page.locator("#figure-any_by_layer").get_by_text(f"Save {kind}").click()
        saved[download.value.suggested_filename] = download.value.path().read_bytes()
    drawing = ElementTree.fromstring(saved["any_by_layer-Hill_α-down_proj-20.svg"])
    words = " ".join(drawing.itertext())
    assert all(text in words for text in ("Hill α", "Role: down_proj", "Checkpoint: 20"))
    assert saved["any_by_layer-Hill_α-down_proj-20.png"].startswith(b"\x89PNG")


def test_on_a_phone_it_is_short_and_every_column_can_be_reached(results, open_page):
    opened = open_page(results / "report.html", viewport=PHONE)
    page = opened.page
    assert page.evaluate("document.documentElement.scrollHeight") < 4000
    assert page.locator("#figure-effects svg").bounding_box()["width"] <= 390
    assert entry(page, "frequency").locator("div").last.bounding_box()["width"] > 350
    opened.unfolded()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    hidden = page.evaluate(
        """[...document.querySelectorAll('tbody tr:first-child td')].filter(cell => {
            cell.scrollIntoView({block: 'center', inline: 'center'});
            const box = cell.getBoundingClientRect();
            const found = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
            return found?.closest('td') !== cell;
        }).map(cell => cell.closest('.table').id)"""
    )
    assert not hidden
    assert page.locator("nav").bounding_box()["y"] == 0


def test_the_failed_audit_can_be_read_on_a_phone(results, tmp_path, open_page):
    breach = CheckResult("batches", "", "failed", "<b>step 3</b> differs.", "a" * 80, 0)
    withdraw_report(replace(Audit.read(results / "audit.json"), results=(breach,)), tmp_path)
    page = open_page(tmp_path / "report.html", viewport=PHONE, is_mobile=True).page
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert "<b>step 3</b> differs." in page.inner_text("main")
