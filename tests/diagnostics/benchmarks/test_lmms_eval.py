import json

import pytest

from diagnostics.benchmarks.lmms_eval import import_scores
from shadows_core.errors import InputError

MODELS = {"small": "org/Small-VL", "org/Large-VL": "org/Large-VL"}


def results(model="org/Small-VL", date="20260101_090000", mmmu=0.41):
    """As lmms-eval 0.7.3 writes them."""
    return {
        "results": {
            "mmmu_val": {
                "alias": "mmmu_val",
                "mmmu_acc,none": mmmu,
                "mmmu_acc_stderr,none": "N/A",
                "mmmu_acc_stderr_clt,none": 0.016,
                "mmmu_acc_stderr_clustered,none": "N/A",
            },
            "mathvista_testmini": {" ": " ", "alias": "mathvista_testmini"},
            "mathvista_testmini_cot": {
                "alias": " - mathvista_testmini_cot",
                "llm_as_judge_eval,none": 52.3,
                "llm_as_judge_eval_stderr,none": [],
                "submission,none": None,
            },
            "ai2d": {
                "exact_match,flexible-extract": 0.5,
                "exact_match_stderr,flexible-extract": 0.1,
            },
        },
        "higher_is_better": {"mmmu_val": {"mmmu_acc": True}},
        "n-samples": {"mmmu_val": {"original": 900, "effective": 50}},
        "date": date,
        "model_name": model,
    }


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content), encoding="utf-8-sig")
        return str(tmp_path / name)

    return write


def test_scores_keep_their_scales_errors_and_sizes(write):
    scores = import_scores([write("1_results.json", results())], MODELS)
    assert [(s.model, s.benchmark, s.metric, s.value, s.stderr) for s in scores] == [
        ("small", "mmmu_val", "mmmu_acc", 0.41, 0.016),
        ("small", "mathvista_testmini_cot", "llm_as_judge_eval", 52.3, None),
        ("small", "ai2d", "exact_match,flexible-extract", 0.5, 0.1),
    ]
    assert (scores[0].items, scores[0].of_items, scores[0].higher_is_better) == (50, 900, True)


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
