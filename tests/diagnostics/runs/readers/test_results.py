import copy
import functools

import pytest

from diagnostics.runs.readers.results import read_results

HARNESS = {
    "results": {"quiz": {"acc,none": 0.5}},
    "configs": {
        "quiz": {
            "test_split": "test",
            "doc_to_text": "<function ask at 0x7f01>",
            "metric_list": [{"metric": "acc"}],
        }
    },
    "n-shot": {"quiz": 5},
    "config": {
        "limit": None,
        "fewshot_seed": 1234,
        "model_args": "pretrained=a",
        "model_dtype": "bf16",
    },
    "task_hashes": {"quiz": "41e4"},
    **{"max_length": 2048, "system_instruction": None, "chat_template": "{{ a }}"},
}
LIGHTEVAL = {
    "config_general": {"max_samples": None, "model_config": {"override_chat_template": False}},
    "results": {"quiz|0": {"acc": 0.5}},
    "versions": {},
    "config_tasks": {"quiz|0": {"version": 0, "evaluation_splits": ["test"]}},
    "summary_tasks": {
        "quiz|0": {"hashes": {"hash_examples": "dd01", "hash_full_prompts": "ef46db3751d8e999"}}
    },
}


@pytest.fixture
def facts(write):
    def facts(content, keys="", value=None):
        content = copy.deepcopy(content)
        *path, last = keys.split(".")
        functools.reduce(dict.get, path, content)[last] = value
        return read_results(write("r.json", content))[0].settings["quiz"]

    return facts


@pytest.mark.parametrize(
    ("content", "keys", "value", "fact"),
    [
        (HARNESS, "task_hashes.quiz", "d0f6", "item hash"),
        (HARNESS, "max_length", 4096, "context length"),
        (HARNESS, "system_instruction", "Be brief.", "system prompt"),
        (HARNESS, "chat_template", "{{ b }}", "chat template"),
        (HARNESS, "config.fewshot_seed", 1, "few shot seed"),
        (HARNESS, "configs.quiz.test_split", "validation", "data"),
        (HARNESS, "configs.quiz.doc_to_text", "Q: {{q}}", "prompt"),
        (HARNESS, "configs.quiz.doc_to_text", "<function ask at 0x7fff>", None),
        (HARNESS, "configs.quiz.process_results", "def lenient(doc): ...", "grading"),
        (HARNESS, "configs.quiz.metric_list", [{"metric": "acc", "ignore_case": True}], "grading"),
        (HARNESS, "configs.quiz.metric_list", [{"metric": "acc"}, {"metric": "f1"}], None),
        (HARNESS, "config.model_args", "pretrained=b,add_bos_token=True", "added bos"),
        (HARNESS, "config.model_args", "pretrained=b,load_in_4bit=True", "precision"),
        (HARNESS, "config.model_args", "pretrained=b,load_in_4bit=False", None),
        (LIGHTEVAL, "config_general.model_config.override_chat_template", True, "chat template"),
        (LIGHTEVAL, "config_tasks.quiz|0.version", 1, "version"),
        (LIGHTEVAL, "config_tasks.quiz|0.evaluation_splits", ["validation"], "data"),
        (LIGHTEVAL, "summary_tasks.quiz|0.hashes.hash_examples", "dd02", "item hash"),
    ],
)
def test_each_change_in_scoring_shows_in_its_own_fact(content, keys, value, fact, facts):
    before, after = facts(content), facts(content, keys, value)
    assert [name for name in before if before[name] != after[name]] == [fact] * bool(fact)


def test_what_a_file_does_not_state_is_no_fact(facts):
    assert facts({"results": HARNESS["results"]}).keys() == {"tool"}
    assert "prompt hash" not in facts(LIGHTEVAL)  # it is that of the empty text
