"""The report of a study with planted effects, hostile labels a chain of controls and follow-ups."""

import csv
import json
import re
from xml.etree import ElementTree

import pandas as pd
import pytest

from diagnostics.runs.design import Declaration
from pipeline.layout import Run

pytestmark = pytest.mark.xdist_group("study_page")

LABEL = '=a_b & 5% </script><img src=x> "q\\'


@pytest.fixture(scope="module")
def results(synthetic, tmp_path_factory):
    crossed = Declaration("crossed", "lr_control", ("filter",), (0, synthetic.STEPS))
    design = [*synthetic.design(), crossed, *synthetic.FINE_TUNING[:2]]
    study = synthetic.SyntheticStudy(tmp_path_factory.mktemp("s"), design)
    study.labels["frequency"] = LABEL
    for run in study.runs:
        path = study.layout.spectra(run) / "spectra.csv"
        spectra = pd.read_csv(path)
        pd.concat([spectra, spectra.assign(part="vision", alpha=9.0)]).to_csv(path, index=False)
    study.compare()
    study.report()
    return study.layout.results


@pytest.fixture(scope="module")
def report(results, open_page):
    return open_page(results / "report.html").unfolded()


def table(results, name):
    with (results / "paper" / f"{name}.csv").open(encoding="utf-8") as file:
        return {row[0]: row[1:] for row in csv.reader(file)}


def test_the_findings_state_the_planted_effects(results):
    findings, page = table(results, "findings"), (results / "report.html").read_text("utf-8")
    assert re.search(r"held-out text ends 0\.0(49|50)\d* bits per byte higher \(worse\)", page)
    assert re.fullmatch(r"Gap \+0\.0\d+ \[\+0\.0\d+, \+0\.0\d+\]", findings[f"'{LABEL}"][0])
    assert findings["repetition"][0].startswith("Recover")
    assert re.search(r"its shadow, is (<[^>]*>)?\+0\.(5[89]|6[012])", page)
    assert re.search(r"To see which text moved, run <code>shadows explain \w+ --out DIR<", page)
    assert findings["lr_control"][1].startswith("Stuck")
    assert "deduplicated" in table(results, "findings_duplicated")


@pytest.mark.parametrize(
    ("claim", "outcome"),
    [
        ("The gain is narrow", "Supported"),
        ("Benchmark-aligned data limits", "Supported"),
        ("Change variance follows", "Supported"),
        ("Data with wide coverage spreads", "Contradicted"),  # no such effect was planted
        ("Data with wide coverage generalises", "Undecided"),  # planted in one condition of two
        ("Losing rare patterns", "Undecided"),  # the share is 100% in every run
        ("Duplicated prompts change", "Supported"),
    ],
)
def test_the_claims_follow_the_evidence(results, claim, outcome):
    (row,) = (row for text, row in table(results, "claims").items() if text.startswith(claim))
    assert row[0] == outcome


def test_a_control_that_is_not_the_baseline_is_named(results):
    for name in ("table1", "final_alpha", "power", "benchmarks"):
        assert {"crossed (against lr_control)", "lr_control"} < table(results, name).keys()


def test_the_case_study_has_the_planted_gain_and_the_papers_figures(results):
    right, bits = (table(results, f"case_{n}_duplicated") for n in ("categories", "likelihoods"))
    for rows, unit, gain in ((right, "exact match", 0.2), (bits, "lower is better", -0.8)):
        (row,) = (
            own for k, own in rows.items() if k.startswith(f"copying, reworded prompts ({unit}")
        )
        assert float(row[1].split()[1]) == pytest.approx(gain, rel=0.1)
    assert table(results, "prompts_duplicated")["Give the last."] == ["30.0 (300)", "7.6 (76)"]
    for name in ("alpha_histograms", "tail_size_by_layer", "delta_effective_rank_by_layer"):
        assert (results / f"figures/{name}_duplicated.svg").exists()


def test_every_table_compiles_and_fits_on_a_page(results, pdflatex):
    tables = [path.read_text(encoding="utf-8") for path in (results / "paper").glob("*.tex")]
    assert "too large" not in pdflatex(r"\clearpage".join(tables))


def test_the_headline_numbers_are_the_verdicts(results):
    metrics = json.loads((results / "metrics.json").read_text())
    heldout = metrics["final"]["frequency"]["heldout_in_domain/bits_per_byte"]
    assert heldout["trend"] == "Gap"
    assert heldout["difference"] == pytest.approx(0.05, abs=0.003)


def test_every_figure_is_exported_with_its_labels_as_text(results):
    figures = {path.stem: ElementTree.parse(path) for path in (results / "figures").glob("*.svg")}
    assert {"conditions", "alpha_histograms", "vision_by_layer", "dose_response"} < figures.keys()
    words = {node.text or "" for node in figures["alpha_by_layer"].iterfind(".//{*}text")}
    assert {"α", "Layer", "v_proj", "up_proj"} < words
    assert any(word.startswith(LABEL[:15]) for word in words)
    assert "deduplicated" not in words
    layers = figures["any_by_layer"].find(".//{*}g[@class='mark-text role-axis-label']")
    assert [label.text for label in layers if label.text] == ["0", "1"]


def test_a_label_stays_text(report):
    assert report.page.locator("article h3").get_by_text(LABEL).count() == 1
    assert not report.page.locator("img").count()


def test_every_section_can_be_reached_without_scrolling_sideways(report):
    assert report.page.locator("nav").evaluate("nav => nav.scrollWidth <= nav.clientWidth")


def test_each_figure_of_the_page_has_a_caption_and_is_exported(report, results):
    names = report.page.locator("figure:has(figcaption:not(:empty))").evaluate_all(
        "figures => figures.map(figure => figure.id)"
    )
    assert len(names) == report.page.locator("figure").count()
    assert set(names) < {f"figure-{p.stem}" for p in (results / "figures").glob("*.svg")}


def test_the_selectors_show_the_numbers_of_the_tables(report, results):
    for column, option in (("metric", "Hill α"), ("role", "down_proj"), ("step", "20")):
        report.choose("any_by_layer", column, option)
    figure = report.page.locator("#figure-any_by_layer")
    assert figure.locator(".role-axis-title").all_text_contents() == ["Layer", "Hill α"]
    # The learning-rate control lies apart from the others, so nothing covers its points.
    point = figure.locator(".role-mark.mark-symbol path[fill='#E69F00']").first
    point.hover()
    shown = report.page.locator("#vg-tooltip-element.visible").inner_text()
    rows = pd.read_csv(results / "tables/spectra.csv").query(
        "condition == 'lr_control' and role == 'down_proj' and step == 20 and layer == 0"
    )
    assert "lr_control" in shown
    for value in rows["hill_alpha"].agg(["mean", "min", "max"]):
        assert f"{value:.6g}" in shown


def test_a_menu_offers_only_what_the_others_leave(report):
    report.choose("any_by_layer", "metric", "Stable rank")
    report.choose("any_by_layer", "step", "0")
    report.choose("any_by_layer", "metric", "Relative change")
    steps = report.page.locator("#figure-any_by_layer select[name=step]")
    assert steps.input_value() == "72"
    assert "0" not in steps.locator("option").all_text_contents()


def test_a_condition_has_one_colour_throughout(report):
    colours = report.page.locator(".role-mark.mark-symbol path[aria-label*='repetition']")
    fills = colours.evaluate_all("marks => marks.map(mark => mark.getAttribute('fill'))")
    assert len(fills) > 20
    assert set(fills) == {"#0072B2"}


def test_epochs_are_by_source_and_say_where_a_part_is_read_more_often(synthetic, tmp_path):
    study = synthetic.SyntheticStudy(tmp_path, synthetic.design(1), seeds=1, layers=1)
    (study.layout.proof(Run("coverage", 0)) / "epochs.csv").write_text(
        "condition,seed,by,source,domain,tokens,unique_tokens,size,epochs\n"
        "coverage,0,source,web,,600,100,900,2\ncoverage,0,domain,,,200,50,450,1\n"
        "coverage,0,domain,,1990,400,100,450,4\n"
    )
    study.compare()
    study.report(formats=())
    epochs = table(study.layout.results, "epochs")
    assert epochs["Condition"] == ["web", "1990"]
    assert re.findall(r"[\d.]+", " ".join(epochs["coverage"])) == ["2.00", "6.00", "4.00"]


@pytest.mark.parametrize("conditions", [1, 6])
def test_one_seed_decides_no_claim(synthetic, tmp_path, open_page, conditions):
    study = synthetic.SyntheticStudy(tmp_path, synthetic.design(conditions), seeds=1, layers=1)
    study.compare()
    study.report(formats=())
    results = study.layout.results
    assert (results / "paper/claims.csv").exists() == (conditions > 1)
    if conditions > 1:
        assert {row[0] for row in table(results, "claims").values()} == {"Here", "Undecided"}
        assert "Descriptive." in open_page(results / "report.html").page.inner_text("#answer")


@pytest.mark.long
def test_a_large_study_stays_under_20_mb_and_within_the_page(synthetic, tmp_path, open_page):
    study = synthetic.SyntheticStudy(tmp_path, synthetic.design(12), seeds=5, layers=32)
    study.compare()
    study.report(formats=())
    path = study.layout.results / "report.html"
    assert path.stat().st_size < 20e6
    assert open_page(path).page.evaluate("document.documentElement.scrollWidth") <= 1200
