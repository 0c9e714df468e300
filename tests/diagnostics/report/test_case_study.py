import pandas as pd
import pytest

from diagnostics.effects.compare import compare
from diagnostics.effects.plan import AnalysisPlan
from diagnostics.report.case_study.scores import benchmark_tables, category_tables, score_sentence
from diagnostics.report.case_study.shifts import shift_sentences, shift_table
from diagnostics.report.study import StudyResults
from diagnostics.report.view import views_of

CONTROLS = {"coverage": None, "repetition": "coverage", "frequency": "coverage"}
CONTROLS |= {"duplicated": None, "deduplicated": "duplicated", "random_removal": "duplicated"}
SHIFTS = {"repetition": 0.5, "random_removal": 0.5}
GAINS = {"a_reworded": 0.2, "b_reworded": 0.1}


@pytest.fixture(scope="module")
def study():
    rows = []
    for seed, noise in enumerate((-0.01, 0, 0.01)):
        for name, control in CONTROLS.items():
            own = noise * bool(control)
            rows.append((name, seed, 9, "median_hill_alpha", 3 + SHIFTS.get(name, 0) + own, "", ""))
            rows.append((name, seed, 9, "vision/median_hill_alpha", 2 + seed, "", ""))
            for benchmark in ("a_trained", *GAINS) if "duplicated" in (name, control) else ():
                value = 0.5 + own + GAINS.get(benchmark, 0) * (name == "deduplicated")
                category = f"copying{benchmark[1:]}"
                rows.append((name, seed, 9, f"{benchmark}/exact_match", value, benchmark, category))
    columns = ["condition", "seed", "step", "metric", "value", "benchmark", "category"]
    measurements = pd.DataFrame(rows, columns=columns)
    scores = measurements.query("benchmark != ''")
    tables = {"scores": scores.assign(metric="exact_match", chance=0.25, stderr=0.05)}
    views = views_of(compare(measurements, AnalysisPlan(CONTROLS)), CONTROLS)
    return views, StudyResults(tables, None, (), {}, {})


def test_each_shift_is_read_against_the_conditions_that_moved(study):
    views, _ = study
    quiet, moved = (next(shift_sentences(views[1], name, views)) for name in views[1].compared)
    assert "within noise; smaller than that of repetition" in quiet
    assert "beyond noise; of a size that these seeds cannot tell from that of repetition" in moved
    assert "not compared with frequency" in moved
    table = shift_table(views[1], views)
    assert table.header[3:5] == ["repetition", "frequency"]
    assert table.rows[0][3].text == "+0.500"


def test_a_frozen_part_is_not_said_to_move_within_noise(study):
    views, _ = study
    _, vision = shift_sentences(views[1], "deduplicated", views)
    assert "vision encoder" in vision
    assert "frozen" in vision
    assert "noise" not in vision


def test_the_finding_names_the_categories_that_changed(study):
    view = study[0][1]
    expected = "is better in 1 (mean score (copying, reworded prompts)) and undecided in 1 of the 2"
    assert expected in score_sentence(view, "deduplicated")
    assert "is undecided in 2 of the 2" in score_sentence(view, "random_removal")


def test_a_category_is_the_mean_of_its_benchmarks_with_its_interval(study):
    views, results = study
    (by_category,) = category_tables(views[1])
    trained, reworded = benchmark_tables(views[1], results)
    assert by_category.header[1:] == ["duplicated", "deduplicated", "random_removal"]
    head, control, ours, _ = by_category.rows[1]
    assert (head.text, control.text) == ("copying, reworded prompts", "0.5000")
    # Three seeds have half of the level: t(0.9875, 2) * 0.01 / sqrt(3) = 0.036
    assert str(ours) == "Ahead +0.150 [+0.114, +0.186]; mean 0.6500"
    assert [row[0].text for row in reworded.rows] == ["a_reworded", "b_reworded", "Mean"]
    assert "chance 0.25" in trained.rows[0][0].detail


def test_one_seed_at_the_floor_is_saturated_and_not_level(study):
    rows = study[0][1].measurements.query("seed == 0").assign(value=0.0)
    (view,) = views_of(compare(rows, AnalysisPlan(study[0][1].controls)), study[0][1].controls)
    expected = "In one seed, its score is saturated in 2 of the 2 categories below."
    assert score_sentence(view, "deduplicated").startswith(expected)
