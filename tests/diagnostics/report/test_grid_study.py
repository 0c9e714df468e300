"""The page and the summary of a study with a grid, checks, domains, a confound and a divergence."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from diagnostics.effects.analysis import Experiment, analyse
from diagnostics.effects.config import ComparisonConfig, MetricRule
from diagnostics.effects.result import headline
from diagnostics.report.comparison_page import comparison_page
from diagnostics.report.page import Entries, Figure, Table, Text
from diagnostics.report.publish import write_page
from diagnostics.report.study import StudyResults
from diagnostics.report.summary import Settings, print_summary
from diagnostics.runs.audit import Audit, AuditedRun
from diagnostics.runs.csv_files import read_csv, read_tables, write_tables
from diagnostics.runs.design import Declaration
from diagnostics.runs.metrics import HELD_OUT, VALIDATION

pytestmark = pytest.mark.xdist_group("grid_study")

#: Added to the synthetic held-out scores. `frequency` costs 0.05 there already, under AdamW.
COSTS = {"repetition": -0.05, "repetition_muon": 0.07, "frequency_muon": 0.05, "scrambled": 0.4}
NEWS = "heldout_in_domain/news/1/bits_per_byte"
CONFOUND = "Compared with coverage, frequency also has another mix of domains: it lacks news."
CONFIG = ComparisonConfig(
    (MetricRule(HELD_OUT), MetricRule(NEWS)),
    noise="pooled",
    fine_tuning_primary=(MetricRule("*_reworded/category_mean"),),
)


def declarations(synthetic):
    coverage, _, *data = synthetic.design(4)
    cells = synthetic.on_a_grid(coverage, *data)
    others = {"placebo": "placebo", "scrambled": "harm", "boom": None, "at_once": None}
    own = [Declaration(n, "coverage", ("op",), (0, 72), check=c) for n, c in others.items()]
    return [*cells, *own, *synthetic.FINE_TUNING[:2]]


@pytest.fixture(scope="module")
def study(synthetic, tmp_path_factory):
    root, design = tmp_path_factory.mktemp("grid"), declarations(synthetic)
    synthetic.SyntheticStudy(root, design, layers=1)
    parts = {}
    for path in sorted(root.rglob("*.csv")):
        parts.setdefault({"log": "training"}.get(path.stem, path.stem), []).append(read_csv(path))
    tables = {name: pd.concat(own, ignore_index=True) for name, own in parts.items()}
    ends = {"boom": 45, "at_once": 1}
    for name in ("scores", "spectra", "changes", "training"):
        rows = tables[name]
        tables[name] = rows[~(rows["step"] >= rows["condition"].map(ends))]
    scores = tables["scores"].copy()
    costs = scores["condition"].map(COSTS | {"boom": -0.3}).fillna(0)
    costs -= 0.2 * scores["condition"].str.endswith("muon")
    scores["value"] += costs * (scores["category"] == "heldout") * (scores["step"] > 0)
    text = scores[scores["benchmark"] == "heldout_in_domain"]
    tables["scores"] = pd.concat([scores, text.assign(benchmark="heldout_validation")])
    news = text["value"] + 0.1 * (text["condition"] == "frequency")
    kinds = [text.assign(kind="NA"), text.assign(kind="news/1", value=news)]
    tables["scores_by_kind"] = pd.concat(kinds)
    shifts = [("frequency", seed, "coverage", "domains", CONFOUND) for seed in range(3)]
    shifts += [("repetition", 0, "coverage", "repeats", "")]
    columns = ["condition", "seed", "control", "property", "message"]
    tables["confounds"] = pd.DataFrame(shifts, columns=columns)

    folders, spread = {}, np.tile([-0.3, 0.3], 8)
    for name, seed, value in text.query("step == 72")[["condition", "seed", "value"]].to_numpy():
        folders[name, seed] = root / "items" / f"{name}-{seed}"
        path = folders[name, seed] / "items/step-000072/heldout_in_domain.jsonl"
        path.parent.mkdir(parents=True)
        values = value + spread * (2 if name == "frequency" else 1)
        same = {"kind": "NA", "form": "trained", "bytes": 9}
        lines = [json.dumps({"id": i, "bits_per_byte": v} | same) for i, v in enumerate(values)]
        path.write_text("\n".join(lines))

    hashes = dict.fromkeys(("initial_weights", "tokenizer", "batches"), "0")
    runs = [
        AuditedRun(one.name, s, 72, 36864, 10**5, "", "", hashes, 0, (), {}, {}, ends.get(one.name))
        for one in design
        for s in range(3)
    ]
    audit = Audit((), (), tuple(runs))
    pairs = (Declaration("frequency", "repetition"),)
    folders = {key: (folder, folder) for key, folder in folders.items()}
    comparison = analyse(Experiment(design, tables, pairs, folders=folders), CONFIG, audit)
    json.dumps(headline(comparison), allow_nan=False)
    write_tables(comparison.tables(), root / "tables")
    return StudyResults(read_tables(root / "tables"), audit, design, {}, {"tuned": {}})


@pytest.fixture(scope="module")
def page(study):
    return comparison_page(study)


def rows_of(page, name):
    (table,) = (one for one in page.blocks() if isinstance(one, Table) and one.name == name)
    return [list(map(str, row)) for row in table.rows]


def by_name(page, name):
    return {first: rest for first, *rest in rows_of(page, name)}


def said(page, name):
    entries = next(one for one in page.blocks() if isinstance(one, Entries)).entries
    (own,) = (one for one in entries if one.name.text == name)
    return " ".join(f"{line.lead} {line.text}" for line in own.lines).strip()


def judged(cell, trend, difference):
    return cell.split()[0] == trend and abs(float(cell.split()[1]) - difference) < 0.004


def test_the_page_has_one_next_step(page):
    assert sum(getattr(one, "lead", "") == "Next:" for one in page.blocks()) == 1


def test_an_alarm_comes_before_the_findings_and_a_passed_check_after(page):
    order = [
        getattr(one, "lead", None) or getattr(one, "name", "") for one in page.sections[0].shown()
    ]
    assert (
        order.index("Diverged.") < order.index("effects") < order.index("Instrument checks passed.")
    )
    assert judged(by_name(page, "instrument_checks")["scrambled"][1], "Gap", 0.4)
    assert {"placebo", "scrambled"}.isdisjoint(by_name(page, "findings"))


def test_an_instrument_that_misses_the_harm_or_finds_the_placebo_fails(study):
    swapped = {"placebo": "harm", "harm": "placebo"}
    design = [replace(one, check=swapped.get(one.check)) for one in study.design]
    tables = {**study.tables, "scores": study.tables["scores"].query("category == 'heldout'")}
    tables["spectra"], tables["changes"] = tables["spectra"][:0], tables["changes"][:0]
    found = analyse(Experiment(design, tables), CONFIG, study.audit).tables()
    assert set(found["instrument_checks"]["status"]) == {"failed"}


def test_each_finding_has_its_robustness_its_confound_and_its_error_over_items(page):
    findings = by_name(page, "findings")
    assert "depends on optimizer" in findings["repetition"][0]
    assert "holds at every level" in findings["frequency"][0]
    assert "tried in one setting" in said(page, "boom")
    assert said(page, "frequency").count(CONFOUND) == 1
    assert "Confound" not in said(page, "repetition")
    # The items' differences are ±0.3, so their error is 0.3 / √15.
    assert "under twice the error over items (0.077)" in said(page, "frequency")


def test_an_effect_that_depends_on_the_setting_decides_no_claim(page):
    outcome, evidence = by_name(page, "claims")[
        "Data with wide coverage generalises better than concentrated data."
    ]
    assert outcome == "Undecided"
    assert "Open: repetition" in evidence
    assert "depends on optimizer" in evidence


def test_a_diverged_run_is_a_result_and_is_never_ahead(page, study):
    findings = by_name(page, "findings")
    assert said(page, "boom").startswith("A run diverged at step 45")
    assert findings["at_once"][0].startswith("Diverged")
    verdicts = study.tables["verdicts"].query("condition in ('boom', 'at_once')")
    assert set(verdicts["trend"]) <= {"Inconclusive", "Gap", "Stuck"}
    assert verdicts.query("metric == @HELD_OUT")["difference"].min() < -0.29


def test_a_domain_is_a_metric_and_validation_text_only_chooses(page, study):
    assert judged(by_name(page, "findings")["frequency"][1], "Gap", 0.15)
    figures = {one.name: one.data for one in page.blocks() if isinstance(one, Figure)}
    effects = figures["effect_by_domain"].query("condition == 'frequency'")
    assert effects["domain"].tolist() == ["(all)", "NA", "news/1"]
    assert effects["difference"].tolist() == pytest.approx([0.05, 0.05, 0.15], abs=0.004)
    assert not study.tables["categories"]["metric"].str.contains("validation|news").any()
    best = study.tables["best_levels"].query("metric == @HELD_OUT")
    assert set(zip(best["chosen_by"], best["level"], strict=True)) == {
        (VALIDATION, "optimizer=muon")
    }


def test_a_further_pair_has_its_own_row(page):
    assert judged(by_name(page, "findings")["frequency (against repetition)"][0], "Gap", 0.1)


def test_fine_tuning_runs_have_primary_metrics_of_their_own(study):
    verdicts = study.tables["verdicts"].query("primary and condition == 'deduplicated'")
    names = {f"{name}_reworded/category_mean" for name in ("spelling", "copying")}
    assert set(verdicts["metric"]) == names
    assert set(study.tables["contrasts"].query("metric in @names and last")["tests"]) == {2}


def test_the_page_and_the_summary_warn_alike(page, study, tmp_path, capsys):
    print_summary(study.tables, study.audit, tmp_path / "report.html", Settings(tuned={}))
    printed = capsys.readouterr().out
    shown = " ".join(one.text for one in page.sections[0].blocks if isinstance(one, Text))
    for words in ("untuned", "few tokens a parameter: 0.37", "boom diverged (seed 0 at step 45"):
        assert words in printed
        assert words in shown
    for words in (
        CONFOUND,
        "depends on the optimizer",
        "frequency - repetition",
        "Instrument checks passed",
    ):
        assert words in printed
    print_summary(
        study.tables, study.audit, tmp_path, Settings({"learning_rate": 0.01}, True), full=True
    )
    printed = capsys.readouterr().out
    assert "may be weak" not in printed
    assert "validation bits" in printed
    print_summary(study.tables, study.audit, tmp_path, Settings({"weight_decay": 0.1}, True))
    assert "untuned" in capsys.readouterr().out


@pytest.mark.long
def test_the_page_draws_every_level_and_domain(page, tmp_path, open_page):
    write_page(page, tmp_path / "report.html")
    opened = open_page(tmp_path / "report.html").page
    for figure, label in (("effect_by_level", "optimizer=muon"), ("effect_by_domain", "news/1")):
        assert label in opened.locator(f"#figure-{figure} svg text").all_text_contents()
    assert opened.evaluate("document.documentElement.scrollWidth") <= 1200


def test_the_plot_in_a_terminal_has_zero_in_one_column_and_each_effect_on_its_side(
    study, tmp_path, capsys
):
    print_summary(study.tables, study.audit, tmp_path, Settings())
    lines = {line.split("  ")[0]: line for line in capsys.readouterr().out.splitlines()[::-1]}
    better, worse = lines["repetition"], lines["frequency"]
    assert better.index("|") == worse.index("|")
    assert better.index("o", 20) < better.index("|") < worse.index("o", worse.index("]"))
