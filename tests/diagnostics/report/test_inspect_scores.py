from pathlib import Path
from types import SimpleNamespace

import pytest

from diagnostics.benchmarks.stored_scores import ScoreDifference, read_scores
from diagnostics.report.inspect.scores import scores_section
from shadows_core.errors import InputError

SCORES = """\
model,benchmark,category,metric,value,stderr,items
old/,quiz,general,bits_per_byte,0.75,0.01,200
'=new,quiz,general,bits_per_byte,0.5,,200
org/other,quiz,general,bits_per_byte,0.9,0.01,200
"""
DIFFERENCES = """\
model,reference,benchmark,metric,difference,low,high,items
'=new,old/,quiz,bits_per_byte,-0.25,-0.3,-0.2,200
org/other,old/,quiz,bits_per_byte,0.15,0.1,0.2,200
"""
MODELS = {"Base": "./old", "Tuned": "=new"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scored").mkdir()
    Path("scored/scores.csv").write_text(SCORES)
    Path("scored/differences.csv").write_text(DIFFERENCES)


@pytest.mark.parametrize("arguments", [["scored"], ["scored/scores.csv"], ["scored", "scored/"]])
def test_scores_go_to_the_models_with_their_paths_and_others_are_passed_over(arguments):
    scores = read_scores(arguments, MODELS)
    assert [(s.model, s.value, s.stderr, s.higher_is_better) for s in scores.values] == [
        ("Base", 0.75, 0.01, False),
        ("Tuned", 0.5, None, False),
    ]
    assert scores.differences == [
        ScoreDifference("Tuned", "Base", "quiz", "bits_per_byte", -0.25, -0.3, -0.2, 200)
    ]


@pytest.mark.parametrize("models", [{"org/other": "elsewhere"}, {"Other": "org/other@step10"}])
def test_neither_a_chosen_name_nor_another_revision_takes_a_models_scores(models):
    with pytest.raises(InputError, match=r"scores\.csv has the scores of .*org/other"):
        read_scores(["scored"], models)


def test_the_same_score_from_two_calls_stands_once():
    Path("again.csv").write_text(SCORES)
    scores = read_scores(["scored", "again.csv"], MODELS)
    assert [score.model for score in scores.values] == ["Base", "Tuned"]


def test_a_score_on_fewer_items_than_its_neighbour_is_marked():
    Path("scored/scores.csv").write_text(SCORES.replace("0.5,,200", "0.5,,20"))
    view = SimpleNamespace(names={name: name for name in MODELS})
    view.inspection = SimpleNamespace(differences=[])
    table, _ = scores_section(view, read_scores(["scored"], MODELS)).blocks
    ((_, whole, part),) = table.rows
    assert (whole.detail, part.detail) == ("± 0.010", "20 of 200 items")


def test_two_scores_for_one_cell_are_refused():
    Path("again.csv").write_text(SCORES.replace("0.75", "0.8"))
    with pytest.raises(InputError, match=r"and again\.csv both score Base on quiz"):
        read_scores(["scored", "again.csv"], MODELS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SCORES.replace("model", "condition"), "has no column 'model'"),
        (SCORES.replace("0.75", "high"), "cannot be read .*'high'"),
        (SCORES.replace("0.75", "0,75"), "cannot be read"),
        (SCORES[:-12], "cannot be read"),
        (SCORES.replace("old", "\0").replace("=new", "x"), "and of none of Base, Tuned"),
        ("", "has the scores of no model"),
    ],
    ids=range(6),
)
def test_a_table_that_evaluate_did_not_write_is_refused(text, message):
    Path("scored/scores.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_scores(["scored"], MODELS)
