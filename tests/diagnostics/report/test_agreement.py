"""All that a page says of a contrast agrees, with itself and with the tables, near every border."""

import copy
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from diagnostics.effects.analysis import Experiment, analyse
from diagnostics.effects.config import ComparisonConfig, MetricRule
from diagnostics.report.comparison_page import comparison_page
from diagnostics.report.page import Figure, Section, Table
from diagnostics.report.paper_tables import latex_table, markdown_table
from diagnostics.report.publish import write_page
from diagnostics.report.study import StudyResults
from diagnostics.report.summary import Settings, print_summary
from diagnostics.runs.audit import Audit, AuditedRun
from diagnostics.runs.csv_files import read_csv, read_tables, write_tables
from diagnostics.runs.design import Declaration, DoseLevel
from diagnostics.runs.metrics import HELD_OUT

pytestmark = pytest.mark.xdist_group("agreement")

#: The random seed of each study, its seeds, and its stopping rule.
STUDIES = ((0, 3, "anytime"), (1, 5, "anytime"), (2, 4, "fixed"), (3, 1, "anytime"))
CONFOUND = "Compared with coverage, aligned_5pct also has another mix of domains."


def design_of(synthetic):
    coverage, rate, repetition, frequency, *aligned = synthetic.design(7)
    cells = synthetic.on_a_grid(coverage, repetition, frequency)
    doses = [
        replace(one, dose_levels=(DoseLevel("aligned", "share", one.doses[0].share),))
        for one in aligned
    ]
    others = {"placebo": "placebo", "went_up": None}
    own = [Declaration(n, "coverage", ("op",), (0, 72), check=c) for n, c in others.items()]
    return [*cells, rate, *doses, *own, *synthetic.FINE_TUNING]


def borderline(scores, random):
    """Effects of about the tolerance, with noise that leaves some of them just significant."""
    text = scores[scores["benchmark"] == "heldout_in_domain"]
    scores = pd.concat([scores, text.assign(benchmark="heldout_validation")], ignore_index=True)
    scores["value"] = scores.groupby(["benchmark", "metric", "step"])["value"].transform("mean")
    series = scores.groupby(["condition", "benchmark", "metric"]).ngroup().to_numpy()
    tolerance = np.where(scores["metric"].str.contains("logprob|gap"), 0.05, 0.01)
    effect = random.choice([0, 0, 0.9, 1.5, -1.5, 3], series.max() + 1)[series]
    noise = random.choice([0.03, 0.15, 0.6], series.max() + 1)[series]
    effect = np.where(scores["step"] == 20, 3 * random.choice([-1, 1], len(series))[series], effect)
    shift = tolerance * (effect + noise * random.normal(size=len(scores)))
    is_baseline = scores["condition"].isin(["coverage", "coverage_muon", "duplicated"])
    return scores.assign(value=scores["value"] + np.where(is_baseline, shift / 100, shift))


@pytest.fixture(scope="module")
def studies(synthetic, tmp_path_factory):
    root, design, parts = tmp_path_factory.mktemp("runs"), design_of(synthetic), {}
    synthetic.SyntheticStudy(root, design, seeds=5, layers=1)
    for path in sorted(root.rglob("*.csv")):
        parts.setdefault({"log": "training"}.get(path.stem, path.stem), []).append(read_csv(path))
    joined = {name: pd.concat(own, ignore_index=True) for name, own in parts.items()}
    labels = {
        d.name: d.name.replace("_muon", " (muon)").replace("_", " ").capitalize() for d in design
    }
    found = []
    for number, seeds, stopping in STUDIES:
        random, tables = np.random.default_rng(number), {}
        for name, rows in joined.items():
            step = rows.get("step", 0)
            is_lost = (rows["condition"] == "went_up") & (step >= 45)
            is_spare = (step == 2) | (step == 60) | (step == 4) | (step == 120)
            tables[name] = rows[(rows["seed"] < seeds) & ~is_lost & ~is_spare]
        tables["scores"] = borderline(tables["scores"], random)
        text = tables["scores"].query("benchmark == 'heldout_in_domain'")
        tables["scores_by_kind"] = pd.concat(
            text.assign(kind=kind, value=text["value"] + random.normal(0, 0.002, len(text)))
            for kind in ("news", "code")
        )
        tables["confounds"] = pd.DataFrame({"condition": ["aligned_5pct"], "message": CONFOUND})
        hashes = dict.fromkeys(("initial_weights", "tokenizer", "batches"), "0")
        runs = [
            AuditedRun(
                d.name,
                s,
                72,
                10**7,
                10**5,
                "",
                "",
                hashes,
                0,
                (),
                {},
                {},
                {"went_up": 45}.get(d.name),
            )
            for d in design
            for s in range(seeds)
        ]
        audit, pairs = Audit((), (), tuple(runs)), (Declaration("frequency", "repetition"),)
        config = ComparisonConfig(
            (MetricRule(HELD_OUT), MetricRule("facts/logprob"), MetricRule("median_hill_alpha")),
            fine_tuning_primary=(MetricRule("*/category_mean"),),
            stopping=stopping,
        )
        folder = root / f"study_{number}"
        write_tables(analyse(Experiment(design, tables, pairs), config, audit).tables(), folder)
        study = StudyResults(read_tables(folder), audit, design, labels, {"tuned": {}})
        page = comparison_page(study)
        shown = {one.name for one in page.blocks() if isinstance(one, Table | Figure)}
        files = [one for one in page.exported() if one.name not in shown]
        files = [one for one in files if isinstance(one, Table) or "shadow" in one.name]
        page = replace(page, sections=[*page.sections, Section("files", "Files", files)])
        write_page(page, folder / "report.html")
        html = (folder / "report.html").read_text(encoding="utf-8")
        found.append(SimpleNamespace(study=study, page=page, html=html, folder=folder))
    return found


@pytest.fixture(scope="module")
def read(reader):
    return lambda one, html=None: reader.Reading(html or one.html, one.folder, one.study.labels)


@pytest.fixture(scope="module")
def readings(studies, read):
    return list(map(read, studies))


@pytest.mark.parametrize("index", range(len(STUDIES)))
def test_every_statement_is_marked_and_is_that_of_its_row(readings, index):
    assert readings[index].faults == []


def test_the_studies_reach_every_kind_of_statement(readings):
    seen = set().union(*(one.seen for one in readings))
    wanted = {"Gap", "Ahead", "Stable", "Recover", "Inconclusive", "Diverged", "extended", "count"}
    wanted |= {"earlier", "seeds", "ranking", "dose", "figure", "size", "place", r"\bDiffers\b"}
    wanted |= {"contrasts share the noise", "ends level", "is no worse", "small part"}
    assert wanted - seen == set()


@pytest.mark.parametrize(
    ("old", "new", "faults"),
    [
        (
            r'(verdicts[^>]*><span class="badge[^>]*>)Gap',
            r"\1Stable",
            {"Stable", "statements disagree"},
        ),
        (r"\(worse\)", "(better)", {r"\(better\)", "statements disagree"}),
        (r"\[0 not ruled out, up to", "[+0.001,", {"interval"}),
        (r"(ends )(\d[\d.]* bits)", r"\g<1>1\2", {"size"}),
        (r"(undecided in )(\d)", r"\g<1>1\2", {"count"}),
        (r">(\d+ seeds to settle)", r">1\1", {"seeds"}),
        (r"</h1>", "</h1><p>Frequency ends 0.02 bits per byte higher.</p>", {"unmarked"}),
        (r'(<td[^>]*) data-rows="[^"]*"', r"\1", {"unmarked"}),
        (r'("low":\{"values":\[)-?', r"\g<1>1", {"figure"}),
    ],
)
def test_a_planted_contradiction_is_found(studies, read, old, new, faults):
    one = next(one for one in studies if re.search(old, one.html))
    start = one.html.index("<main>")
    planted = one.html[:start] + re.sub(old, new, one.html[start:], count=1)
    assert faults <= {fault.split(": ")[0] for fault in read(one, planted).faults}


def test_the_summary_markdown_and_latex_have_the_verdicts_of_the_tables(
    studies, reader, read, capsys
):
    one = studies[1]
    print_summary(one.study.tables, one.study.audit, one.folder, Settings(labels=one.study.labels))
    summary = capsys.readouterr().out
    tables = [block for block in one.page.blocks() if isinstance(block, Table)]
    markdown = "".join(map(markdown_table, tables)).replace("\\", "")
    latex = re.sub("[{}]", "", "".join(map(latex_table, tables)).replace("$-$", "−"))
    rows = list(one.study.tables["verdicts"].dropna(subset="verdict_low").itertuples())
    for text in (re.sub(r"-(?=\d)", "−", summary), markdown, latex):
        said = set(re.findall(rf"{reader.TREND} ({reader.SIGNED}) {reader.INTERVAL}", text))
        assert len(said) > 10
        for trend, difference, *interval in said:
            assert any(
                trend == ("Diverged" if row.stopped == "diverged" else row.trend)
                and reader.fits(difference, row.difference)
                and reader.fits_interval(interval, row.verdict_low, row.verdict_high)
                for row in rows
            ), (trend, difference, interval)
    for entry in read(one).root.findall(".//*[@id='entries-findings']/article/div/span"):
        first = reader.text_of(entry).split(". ")[0]
        assert first in summary


def test_prose_has_no_machine_names_and_the_exact_ones_can_be_found(reader, readings):
    root = copy.deepcopy(readings[0].root)
    assert "lr_control" in [one.text for one in root.iter("code")]
    for typed in root.iter("code"):
        typed.text = ""
    prose = [reader.text_of(one) for tag in ("p", "li", "article") for one in root.iter(tag)]
    names = {*readings[0].labels, *readings[0].table("metrics")["metric"]}
    machine = re.compile("|".join(re.escape(name) for name in names if not name.isalpha()))
    assert [text for text in prose if machine.search(text)] == []
    assert any(text.startswith("Confound: Compared with Coverage, Aligned 5pct") for text in prose)
    assert {"aligned_5pct", "facts/logprob"} <= {one.get("title") for one in root.iter()}


def test_the_page_is_short_and_its_links_lead_to_tables(studies):
    one = studies[0]
    sections = [section for section in one.page.sections[:-1] if section.shown()]
    assert len(sections) == 7
    assert sum(isinstance(block, Table) for s in sections for block in s.shown()) < 20
    linked = re.findall(r'href="tables/([^"]+)"', one.html)
    assert len(linked) > 15
    assert all((one.folder / name).exists() for name in linked)
