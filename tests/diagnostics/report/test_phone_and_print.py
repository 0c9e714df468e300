"""Every kind of page in Chromium: at 390 px under a finger, and printed at once after loading."""

import io
import math
from collections import Counter
from functools import cache
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader
from safetensors.numpy import save_file

import benchmark_shadows as shadows
from diagnostics.benchmarks.frozen import Item
from diagnostics.detect.parts import Part
from diagnostics.explain.attribution import Losses, attribute
from diagnostics.explain.result import Effect, Explanation
from diagnostics.explain.text import Text as HeldOut
from diagnostics.report import charts
from diagnostics.report.charts import Axis, Colours, Panels
from diagnostics.report.detect_page import detect_page
from diagnostics.report.explain_page import explain_page
from diagnostics.report.forecast_page import forecast_page
from diagnostics.report.inspect.page import inspect_page
from diagnostics.report.mixture_page import mixture_page
from diagnostics.report.page import Cell, Figure, Page, Section, Table, Text
from diagnostics.report.publish import write_page
from diagnostics.weights import inspect_models

pytestmark = pytest.mark.xdist_group("phone_and_print")

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
LONG = "Repetition (C) (optimizer muon, learning rate 0.012), in the first half"
UNBROKEN = "0123456789abcdef" * 5
TIP = "#vg-tooltip-element.visible"


def forecast(folder):
    rows = [
        (name, 0, n, 20 * n, "loss", floor + 2 * (n / 1e7) ** -0.3)
        for name, floor in ((LONG, 1.8), ("raw", 2), ("mixed", 2.001))
        for n in (1e7, 2e7, 4e7, 8e7)
    ]
    runs = pd.DataFrame(rows, columns=["condition", "seed", "params", "tokens", "metric", "value"])
    return forecast_page(shadows.forecast(runs, "1B", "20B"))


def mixture(folder):
    rng = np.random.default_rng(0)
    runs = pd.DataFrame(rng.dirichlet([3, 3, 3], 14), columns=["w_web", "w_code", "w_books"])
    scores = {f"loss_{at}": runs @ rng.uniform(2, 4, 3) for at in range(9)}
    with pytest.warns(UserWarning, match="outside the sampled region"):
        result = shadows.mixture(runs.assign(**scores), "w_*", "loss_0", scores="loss_*")
    return mixture_page(result, ["loss_0"], False)


def inspect(folder):
    rng, models = np.random.default_rng(0), {"base": folder / "a", LONG: folder / "b"}
    base = {f"layers.{at}.self_attn.v_proj.weight": rng.standard_t(4, (32, 32)) for at in (0, 1)}
    for size, path in enumerate(models.values()):
        path.mkdir()
        weights = {name: w + 0.1 * size * rng.normal(size=w.shape) for name, w in base.items()}
        save_file(weights, path / "model.safetensors")
    return inspect_page(inspect_models(models, against="base"))


def explain(folder):
    rng, tokens, ones = np.random.default_rng(0), np.arange(200) % 4, np.ones(200, int)
    text = HeldOut([Item("1", "", ("abcd" * 50,))], tokens, ones, 0 * ones, np.arange(200))
    labels = {"token": np.array([*"abcd"])[tokens], "domain": ["news"] * 200}
    labels["document"] = [UNBROKEN] * 200
    kinds = {kind: np.array(own, object) for kind, own in labels.items()}
    losses = Losses(*(rng.normal(5, 0.1, (3, 200)) + more * (tokens == 0) for more in (1, 0)), ones)
    read = dict.fromkeys(["count", "exposures", "control_count", "control_exposures"], 9.0)
    slices = attribute(losses, kinds, "fixed").assign(**read)
    items = pd.DataFrame(columns=["benchmark", "stands_out"])
    lead = {"kind": "token", "slice": "a", "id": UNBROKEN, "domain": "news", "text": LONG}
    leads = pd.DataFrame([lead | read | {"hash": "h", "rewritten": False, "suspected": True}])
    effect = Effect("respelt", "coverage", 100, 3, 0.25, 0.2, 0.3, 0.001)
    changes = losses.changes.mean(0)
    return explain_page(Explanation(effect, slices, slices, items, leads, text, changes, kinds))


def detect(folder):
    names = ("gain", "leak", "wording", "breadth")
    parts = [Part("quiz", name, 0.2, 0.1, 0.3, True, "found") for name in names]
    form = {"benchmark": "quiz", "part": ["gain", "breadth"], "form": "bits_per_byte", "items": 99}
    form |= {"base": 1.2, "model": 1.0, "difference": -0.2, "low": -0.3, "high": -0.1}
    items = {"benchmark": "quiz", "group": ["test", "reference"], "item": "1"}
    tables = {"shadow": parts, "forms": form, "items": items | {"base": [1, 2], "gain": [0.3, 0]}}
    frames = {name: pd.DataFrame(own) for name, own in (tables | {"paraphrases": []}).items()}
    return detect_page("Qwen3-4B-Instruct-2507", "Qwen3-4B-Base", frames, [], [], None)


def extremes(folder):
    names = [LONG, UNBROKEN, *(f"recipe {at}" for at in range(33))]
    points = pd.DataFrame({"c": names, "x": range(35), "y": 100.5 + np.arange(35) ** 2})
    y = Axis("y", f"{LONG} (bits per byte)")
    chart = charts.scatter(Axis("x", "Step"), y, Colours.assign("c", names))
    rows = [
        [LONG, part, *(Cell(f"{part}{at}.5", detail="[−0.0012, +0.0034]") for at in range(24))]
        for part in ("decoder", "vision")
    ]
    wide = Table("wide", "Wide", "", ["Model", "Part", UNBROKEN, *names[2:25]], rows, (0, 1))
    inner = Table("inner", "Inner", UNBROKEN, ["Name", "Hash"], [["a", UNBROKEN]], (0, 1), True)
    sections = [
        Section("first", "First", [Figure("points", "Points", "", chart, points), wide]),
        Section("scores", "Scores", [Text("Folded away."), inner], folded="detail"),
        Section("last", "Last", [Text(LONG)] * 40, folded="detail"),
    ]
    return Page(UNBROKEN, "", sections)


OPENING = {build.__name__: build for build in (forecast, mixture, inspect, explain, detect)}
KINDS = [*OPENING, "study", "extremes"]


@pytest.fixture(scope="module")
def path_of(synthetic, tmp_path_factory):
    @cache
    def built(kind):
        folder = tmp_path_factory.mktemp(kind)
        if kind != "study":
            write_page(OPENING.get(kind, extremes)(folder), folder / "report.html")
            return folder / "report.html"
        study = synthetic.SyntheticStudy(folder, synthetic.design(3))
        study.labels["repetition"] = LONG
        study.compare()
        study.report(formats=())
        return study.layout.results / "report.html"

    return built


@pytest.fixture(scope="module")
def phone(path_of, open_page):
    return cache(lambda kind: open_page(path_of(kind), **PHONE).unfolded().page)


def next_frames(page):
    page.evaluate("async () => { for (const _ of 'abc') await new Promise(requestAnimationFrame) }")


def cut_texts(page):
    """Those that end in Vega's ellipsis, or reach outside their figure."""
    return page.locator("figure svg text").evaluate_all(
        """all => all.filter(text => {
            const [own, svg] = [text, text.closest('svg')].map(one => one.getBoundingClientRect());
            const isOutside = own.width && (own.left < svg.left - 3 || own.right > svg.right + 3);
            return isOutside || /^…|…$/.test(text.textContent);
        }).map(text => text.textContent)"""
    )


@pytest.mark.parametrize("kind", OPENING)
def test_a_phone_opens_on_a_sentence_a_next_step_and_a_figure(kind, phone):
    page = phone(kind)
    page.evaluate("scrollTo(0, 0)")
    first = page.locator("section").first
    assert "box" in first.locator("> *").first.get_attribute("class")
    step, figure = first.locator("p", has_text="Next:"), first.locator("figure svg")
    assert step.bounding_box()["y"] < figure.bounding_box()["y"] < 750


@pytest.mark.parametrize("kind", KINDS)
def test_on_a_phone_nothing_is_cut_and_a_wide_table_says_so_and_keeps_its_names(kind, phone):
    page = phone(kind)
    next_frames(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert cut_texts(page) == []
    tables = page.locator(".scroll:has(table)").evaluate_all(
        """all => all.map(box => {
            box.scrollLeft = 1e5;
            const name = box.querySelector('td').getBoundingClientRect();
            const left = name.left - box.getBoundingClientRect().left;
            return {id: box.parentElement.id, wide: box.scrollLeft > 1, left,
                    width: name.width, says: box.previousElementSibling.checkVisibility()};
        })"""
    )
    assert any(table["wide"] for table in tables)
    for table in tables:
        assert table["says"] == table["wide"], table
        assert not table["wide"] or (abs(table["left"]) < 1.5 and table["width"] < 170), table


@pytest.mark.parametrize("kind", KINDS)
def test_a_tap_on_a_mark_shows_a_value(kind, phone):
    page = phone(kind)
    marks = page.locator("figure").first.locator(".role-mark:is(.mark-symbol, .mark-rect) path")
    marks.last.evaluate("mark => mark.scrollIntoView({block: 'center'})")
    marks.last.tap(force=True)
    box = page.locator(TIP).bounding_box()
    assert any(letter.isdigit() for letter in page.inner_text(TIP))
    assert 0 <= box["x"] < box["x"] + box["width"] <= 390


def test_no_band_of_the_forest_plot_covers_a_rows_name(phone):
    def spans(selector):
        boxes = (one.bounding_box() for one in phone("study").locator(selector).all())
        return [(box["y"], box["y"] + box["height"]) for box in boxes]

    names = spans("#figure-effects .role-axis-label text:has-text('lr_control')")
    bands = spans("#figure-effects .role-mark.mark-rect path")
    assert names and bands
    assert all(min(a[1], b[1]) - max(a[0], b[0]) < 1 for a in names for b in bands)


def test_a_tap_beside_a_point_shows_that_point_and_one_elsewhere_hides_it(phone):
    page = phone("extremes")
    point = page.locator("figure .role-mark path").last
    point.evaluate("mark => mark.scrollIntoView({block: 'center'})")
    box = point.bounding_box()
    page.touchscreen.tap(box["x"] - 12, box["y"] - 8)
    values = page.locator(f"{TIP} td:not(.key)").all_text_contents()
    assert values == ["recipe 32", "34", "1256.5"]
    page.locator("h1").tap()
    assert not page.locator(TIP).count()


def test_a_tap_on_a_token_shows_its_bits(phone):
    phone("explain").locator(".passage span").nth(4).tap()
    assert phone("explain").inner_text(TIP).strip().endswith(" bits")


def test_a_scrolled_row_keeps_every_name_that_tells_it_from_the_others(phone):
    page = phone("extremes")
    page.locator("#table-wide .scroll").evaluate("box => box.scrollLeft = 600")
    next_frames(page)
    added = page.locator("#table-wide td:first-child").evaluate_all(
        "all => all.map(one => getComputedStyle(one, '::after')).map(s => s.content + s.visibility)"
    )
    assert added == ['"decoder"visible', '"vision"visible']


@pytest.mark.parametrize("width", [390, 800, 1200])
def test_a_legend_has_every_name_whole_at_any_width(width, path_of, open_page):
    page = open_page(path_of("extremes"), viewport={"width": width, "height": 800}).page
    labels = page.locator(".role-legend-label text").all_text_contents()
    assert len(labels) == 35 and list(map(letters, labels[:2])) == [letters(LONG), UNBROKEN]
    assert cut_texts(page) == []
    assert page.locator("figure .scroll").evaluate("box => box.scrollWidth == box.clientWidth")


def test_panels_that_share_row_names_stay_level_whatever_their_titles(open_page, tmp_path):
    rows = pd.DataFrame({"panel": ["a", "b", LONG, "d"], "c": "row", "x": 1, "low": 0, "high": 2})
    panels = Panels("panel", shared_scale=False)
    chart = charts.intervals(
        Axis("x", ""), Colours.assign("c", ["row"]), rows=("c", 1), panels=panels
    )
    page = Page("", "", [Section("s", "", [Figure("f", "", "", chart, rows)])])
    write_page(page, tmp_path / "report.html")
    points = open_page(tmp_path / "report.html").page.locator(".role-mark.mark-symbol path").all()
    assert list(Counter(round(one.bounding_box()["y"]) for one in points).values()) == [2, 2]


def test_the_heat_maps_numbers_stay_in_their_cells_at_any_width(path_of, open_page):
    opened, shown = open_page(path_of("mixture")), []
    for width in (1200, 600, 390):
        opened.page.set_viewport_size({"width": width, "height": 800})
        svg = opened.page.locator("#figure-effects svg")
        drawn = "document.querySelector('#figure-effects svg').getAttribute('width')"
        opened.page.wait_for_function(f"() => {drawn} <= innerWidth")
        cell = svg.locator(".role-mark.mark-rect path").first.bounding_box()["width"]
        sizes = svg.locator(".role-mark text").evaluate_all(
            "all => all.map(one => one.getBoundingClientRect().width).filter(Boolean)"
        )
        assert all(size <= cell for size in sizes)
        shown.append(len(sizes))
    assert shown == [27, 27, 0]


def test_a_link_unfolds_its_target_on_loading_and_later(path_of, open_page):
    page = open_page(path_of("extremes"), "#scores").page
    folded, inner = page.get_by_text("Folded away."), page.locator("#table-inner table")
    next_frames(page)
    assert folded.is_visible() and folded.bounding_box()["y"] < 800 and not inner.is_visible()
    page.locator("#scores summary").first.click()
    assert not folded.is_visible()
    page.get_by_role("link", name="Scores").click()
    assert folded.is_visible()
    page.locator("#scores summary").first.click()
    page.evaluate("location.hash = 'table-inner'")
    inner.wait_for()


def letters(text):
    return "".join(normalize("NFKC", text).split())


@pytest.mark.parametrize("kind", KINDS)
def test_a_print_before_any_figure_is_drawn_has_them_all_and_whole_tables(kind, path_of, open_page):
    opened = open_page(path_of(kind), timers=False, **(PHONE if kind == "extremes" else {}))
    page, sizes = opened.page, Counter()
    assert page.locator("figure").count() and not page.locator("figure svg").count()
    pdf = PdfReader(io.BytesIO(page.pdf(format="A4")))

    def note_size(text, page_matrix, text_matrix, font, size):
        scale = math.hypot(*page_matrix[:2]) * math.hypot(*text_matrix[:2])
        sizes[size * scale] += bool(text.strip())

    printed = letters("".join(sheet.extract_text(visitor_text=note_size) for sheet in pdf.pages))
    assert max(+sizes) == pytest.approx(18, abs=0.1)  # the title: the page was not shrunk to fit
    assert min(+sizes) >= (6.95 if kind == "extremes" else 5.5)
    assert not opened.problems and not page.locator("figure:not(:has(.role-mark path))").count()
    titles = Counter(map(letters, page.locator(".role-axis-title text").all_text_contents()))
    assert [t for t, count in titles.items() if t.isascii() and printed.count(t) < count] == []
    cells = set(map(letters, page.locator(".scroll :is(th, td)").all_text_contents()))
    assert [cell for cell in cells if cell.isascii() and cell not in printed] == []
    assert not page.locator("details[open], .printed").count()

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})  # 210 mm, less the margins
    parts = page.locator(":is(table, .chart svg):visible").evaluate_all(
        "all => all.map(one => [one.getBoundingClientRect().right, one.currentCSSZoom])"
    )
    assert all(right <= 703.5 and 9 * zoom >= 7 for right, zoom in parts)  # small print is 9 pt
    if kind == "extremes":
        names = page.locator("#table-wide table:visible tr:last-child td:nth-child(2)")
        assert names.count() > 1 and set(names.all_text_contents()) == {"vision"}
