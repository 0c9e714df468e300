import json
from pathlib import Path

import pytest

from diagnostics.benchmarks.lmms_eval import import_scores
from shadows_core.errors import InputError

MODELS = {"small": "org/Small-VL", "org/Large-VL": "org/Large-VL"}
# As lmms-eval 0.7.3 wrote it for its dummy model, which answered "yes" to a few made-up items of
# its own MMMU, MathVista, MME and POPE, and of a group of two more tasks.
REAL = Path(__file__).with_name("lmms_eval_results.json")


def results(model="org/Small-VL", date="20260101_090000", mmmu=0.41):
    content = json.loads(REAL.read_bytes()) | {"model_name": model, "date": date}
    content["results"]["mmmu_val"]["mmmu_acc,none"] = mmmu
    return content


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content), encoding="utf-8-sig")
        return str(tmp_path / name)

    return write


def test_scores_keep_their_scales_and_only_errors_that_are_their_own():
    scores = import_scores([str(REAL)], MODELS)
    found = {(s.benchmark, s.metric): (s.value, s.stderr, s.items) for s in scores}
    assert found["mmmu_val", "mmmu_acc"] == (3 / 8, None, 8)
    assert found["mathvista_testmini_cot", "llm_as_judge_eval"] == (66.67, None, 6)
    assert found["mme", "mme_perception_score"] == (125, None, 8)
    assert found["pope", "pope_recall"] == (1, None, 8)
    assert found["colours_short", "exact_match,first-word"] == (3 / 4, 0.25, 4)
    assert found["colours", "exact_match,first-word"] == pytest.approx((5 / 12, 0.13693, 12), 1e-4)
    assert len(found) == 12
    assert {(s.model, s.higher_is_better, s.items == s.of_items) for s in scores} == {
        ("small", True, True)
    }


@pytest.mark.parametrize(("limit", "offset", "items"), [(6, 0, 10), (8, 1, 10)])
def test_a_group_scored_on_a_part_of_its_tasks_says_so(write, limit, offset, items):
    content = results()
    content["n-samples"]["colours_long"]["effective"], content["config"]["offset"] = limit, offset
    scores = import_scores([write("1_results.json", content)], MODELS)
    assert [(s.items, s.of_items) for s in scores if s.benchmark == "colours"] == [(items, 12)]


def test_the_scores_of_a_revision_go_to_that_revision(write):
    content = results()
    content["config"]["model_args"] += ",revision=v2"
    models = MODELS | {"second": "org/Small-VL@v2"}
    assert {s.model for s in import_scores([write("1.json", content)], models)} == {"second"}


def test_in_a_folder_each_model_gets_its_latest_run(write, tmp_path):
    write("a/1_results.json", results(date="20260202_090000", mmmu=0.5))
    write("a/2_results.json", results())
    write("b/3_results.json", results("org/Large-VL", mmmu=0.6))
    write("submissions/mmmu_results.json", [])
    scores = import_scores([str(tmp_path)], MODELS)
    found = [(s.model, s.value) for s in scores if s.benchmark == "mmmu_val"]
    assert sorted(found) == [("org/Large-VL", 0.6), ("small", 0.5)]


def test_the_scores_of_another_model_are_refused_unless_named(write):
    path = write("1_results.json", results("/scratch/step9"))
    with pytest.raises(InputError, match="MODEL="):
        import_scores([path], MODELS)
    assert {score.model for score in import_scores([f"small={path}"], MODELS)} == {"small"}
    with pytest.raises(InputError, match='"small"'):
        import_scores([f"smal={path}"], MODELS)


@pytest.mark.parametrize("content", [[], {"results": 3}, {"results": {"a": {"b,none": None}}}])
def test_a_file_with_no_scores_is_refused(write, content):
    with pytest.raises(InputError):
        import_scores([f"small={write('1_results.json', content)}"], MODELS)
