"""From items' scores with a planted curve to the tables, the findings and the claims."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from diagnostics.effects.compare import compare
from diagnostics.effects.forgetting import forgetting_tables
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.report.page import Page, Section
from diagnostics.report.publish import write_page
from diagnostics.report.sections.claims import claims_table
from diagnostics.report.sections.forgetting import forgetting, insertion_findings
from diagnostics.report.study import StudyResults
from diagnostics.report.view import views_of
from diagnostics.runs.csv_files import read_tables, write_tables
from diagnostics.runs.design import Declaration, Dose, Insertion, controls_of
from diagnostics.statistics.pairing import COLUMNS

LEAK = Declaration(
    "leak", "base", ("insert",), (20, 40), insertions=(Insertion("arc", 4, (20, 40)),)
)
DESIGN = [Declaration("base"), LEAK]


def analysed(height=2.0, half_life=50, seeds=3, split="test", steps=range(0, 401, 10), lost=None):
    """Each seed inserts other items. Withheld ones gain a quarter as much."""
    rng, scores, inserted = np.random.default_rng(0), [], []
    for seed in range(seeds):
        times = 4 * (rng.permutation(20) % 2)
        inserted += [("leak", seed, "arc", split, str(n), t) for n, t in enumerate(times)]
        for step in steps:
            shape = max(step - 20, 0) / 20 if step < 40 else 2 ** ((40 - step) / half_life)
            gain = height * shape * np.where(times, 1, 0.25) + rng.normal(0, 0.02, 20) * (step > 20)
            control = rng.normal(-5, 3, 20)
            for name, values in (("base", control), ("leak", control + gain)):
                if not (lost and (name, seed) == ("leak", 0) and step > lost):
                    scores += [
                        (name, seed, step, "arc", str(n), v, 0.0) for n, v in enumerate(values)
                    ]
    scores = pd.DataFrame(
        scores, columns=["condition", "seed", "step", "benchmark", "item", "logprob", "acc"]
    )
    inserted = pd.DataFrame(
        inserted, columns=["condition", "seed", "benchmark", "split", "item", "times"]
    )
    return forgetting_tables(DESIGN, scores.sample(frac=1, random_state=0), inserted, {})


def reported(tables, folder, design=DESIGN):
    write_tables(tables, folder)
    tables = read_tables(folder)
    rows = [
        (one.name, seed, 400, metric, 2 + bool(one.control) * (0.5 + seed / 1000))
        for one in design
        for seed in range(3)
        for metric in ("heldout_in_domain/bits_per_byte", "arc/logprob")
    ]
    comparison = compare(pd.DataFrame(rows, columns=COLUMNS), AnalysisPlan(controls_of(design)))
    (view,) = views = views_of(comparison, controls_of(design))
    claims = claims_table(views, StudyResults(tables, None, design, {}, {}))
    return view, tables, [outcome.badge for _, outcome, _ in claims.rows]


def test_a_planted_curve_is_recovered(tmp_path):
    view, tables, claims = reported(analysed(), tmp_path)
    rows = tables["retention"].set_index("items")
    assert rows["peak"].to_dict() == pytest.approx(
        {"inserted": 2, "withheld": 0.5, "memorised": 1.5}, abs=0.02
    )
    assert set(rows["peak_step"]) == {40}
    assert rows["half_life"].tolist() == pytest.approx([50] * 3, abs=2)
    gains = tables["forgetting"]
    assert not gains.duplicated(["condition", "benchmark", "step", "items"]).any()
    assert set(gains["items"]) == {"inserted", "withheld"}
    assert (gains.loc[gains["step"] <= 20, ["difference", "low", "high"]] == 0).all(axis=None)

    ((_, sentence, verdict, _, half_life),) = insertion_findings(view, tables).rows
    assert "so it memorised them. 360 steps after the insertion, 1% is left" in sentence.replace(
        " of the peak", ""
    )
    assert (verdict.badge, half_life.text) == ("Forgotten", "50")
    assert claims == ["Supported"] * 3
    figure, _ = forgetting(view, tables)
    assert figure.data["steps_since"].min() == -20
    assert figure.data["halved_at"].dropna().tolist() == pytest.approx([50, 50], abs=2)


def test_what_is_said_of_an_insertion_is_that_of_its_rows(tmp_path, reader):
    view, tables, _ = reported(analysed(half_life=200), tmp_path)
    write_tables(view.whole.tables(), tmp_path)
    claims = claims_table([view], StudyResults(tables, None, DESIGN, {}, {}))
    blocks = [insertion_findings(view, tables), *forgetting(view, tables), claims]
    write_page(Page("", "", [Section("all", "All", blocks)]), tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    reading = reader.Reading(html, tmp_path, view.labels)
    assert reading.faults == [] and "retention" in reading.seen
    planted = reader.Reading(html.replace(">Fading<", ">Retained<"), tmp_path, view.labels)
    assert planted.faults


@pytest.mark.parametrize(
    ("settings", "trend"),
    [
        ({"half_life": 200}, "Fading"),
        ({"half_life": 10**6}, "Retained"),
        ({"steps": [0, 40]}, "Learnt"),
        ({"height": 0}, "No gain"),
        ({"height": 0.05}, "Inconclusive"),
    ],
)
def test_the_trends(settings, trend):
    row = analysed(**settings)["retention"].iloc[0]
    assert (row["items"], row["trend"]) == ("inserted", trend)


def test_one_seed_has_intervals_over_items_and_decides_no_claim(tmp_path):
    view, tables, claims = reported(analysed(seeds=1, steps=[0, 40, 400]), tmp_path)
    row = tables["retention"].iloc[0]
    assert row["over"] == "items" and claims[:2] == ["Undecided"] * 2
    assert row["peak_high"] - row["peak"] == pytest.approx(
        stats.t.ppf(0.975, 9) * 0.02 / 10**0.5, rel=0.5
    )
    assert "leave out the noise between seeds" in insertion_findings(view, tables).caption
    assert "benchmarks.arc.every" in next(forgetting(view, tables)).text


def test_a_training_split_leaves_every_test_item_withheld():
    tables = analysed(split="train")
    assert set(tables["forgetting"]["items"]) == {"withheld"}
    assert tables["retention"]["peak"].item() == pytest.approx((2 + 0.5) / 2, abs=0.02)


@pytest.mark.parametrize("lost", [100, 30])
def test_the_curve_ends_where_a_run_diverged(lost, tmp_path):
    view, tables, _ = reported(analysed(lost=lost), tmp_path)
    assert tables["forgetting"]["step"].max() == lost
    assert len(insertion_findings(view, tables).rows) == (lost > 40)


def test_aligning_on_test_items_bears_on_the_claims(tmp_path):
    leak = Declaration("leak", "base", ("align",), doses=(Dose("arc", 0.1, contaminated=True),))
    assert reported({}, tmp_path, [DESIGN[0], leak])[2] == ["Supported"] * 2
