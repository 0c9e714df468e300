"""Our scores beside the stock harness's, on tasks whose data are local files."""

import json
import math
from pathlib import Path

import pytest
import yaml

from diagnostics.benchmarks.api import evaluate
from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.evaluation import Evaluator
from diagnostics.benchmarks.preparation import prepare
from diagnostics.benchmarks.stored_scores import read_scores, stated_directions
from shadows_core.errors import InputError

ASKED = "Question: {{question}}\nAnswer:"
CHOICE = {
    "output_type": "multiple_choice",
    "doc_to_text": ASKED,
    "doc_to_choice": "choices",
    "doc_to_target": "label",
}
GENERATION = {
    "output_type": "generate_until",
    "doc_to_text": ASKED,
    "doc_to_target": "{{'aeo'[label % 3]}}",
    "generation_kwargs": {"until": ["ee", "\n"], "max_gen_toks": 10},
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    "filter_list": [
        {"name": name, "filter": [{"function": "regex", **regex}, {"function": "take_first"}]}
        for name, regex in {
            "first-vowel": {"regex_pattern": "([aeo])"},
            "last-vowel": {"regex_pattern": "([aeo])", "group_select": -1},
        }.items()
    ],
}
TASKS = {
    "choice": CHOICE,
    "described": CHOICE | {"description": "Pick the right one of these.\n\n"},
    "several prompts": CHOICE | {"doc_to_text": "label", "doc_to_target": "question"},
    "no prompt": CHOICE | {"doc_to_text": ""},
    "last word": {"output_type": "loglikelihood", "doc_to_text": "question", "doc_to_target": " a"},
    "rolling": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "question",
    },
    "generation": GENERATION,
}


@pytest.fixture(autouse=True)
def _private_cache(tmp_path_factory, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture
def task(write, questions):
    def task(definition, name="local", rows=slice(8, None)):
        files = {
            "train": write("train.jsonl", questions[:8]),
            "test": write(f"{name}.jsonl", questions[rows]),
        }
        data = {"dataset_path": "json", "dataset_kwargs": {"data_files": files}}
        splits = {"training_split": "train", "test_split": "test"}
        text = yaml.safe_dump({"task": name, **data, **splits, **definition})
        return write(f"{name}.yaml", text.replace("'!function ", "!function '"))

    return task


def stock(checkpoint, task, context=None, include=None, batch_size=1, **options):
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    model = HFLM(str(checkpoint), device="cpu", batch_size=batch_size, max_length=context)
    manager = TaskManager(include_path=include, include_defaults=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)  # seconds of `pip list`
        patch.setenv("DISABLE_MULTIPROC", "1")
        return simple_evaluate(
            model, tasks=[task], task_manager=manager, bootstrap_iters=1000, **options
        )


def assert_same(ours, theirs, name="local"):
    (scores, items), results = ours, theirs["results"][name]
    metrics = [key for key in results if "," in key and "_stderr" not in key]
    assert metrics
    for key in metrics:
        metric, used = key.split(",")
        row = scores.get(metric) or scores[f"{metric}_{used.replace('-', '_')}"]
        assert row["value"] == pytest.approx(results[key], rel=1e-4)
        if metric in ("acc", "acc_norm", "exact_match"):
            stderr = results[f"{metric}_stderr,{used}"]
            assert row["stderr"] == (None if stderr == "N/A" else pytest.approx(stderr))
    for item, sample in zip(items, theirs["samples"].get(name, []), strict=False):
        responses = [each[0] for each in sample["resps"]]
        if "generated" in item:
            assert item["generated"] == responses
        else:
            expected = [each if isinstance(each, float) else each[0] for each in responses]
            assert item["loglikelihoods"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", TASKS)
def test_every_type_of_task_scores_as_in_the_harness(checkpoint, task, score, name):
    path = task(TASKS[name])
    scores, items = score(checkpoint, task=path)
    assert_same((scores, items), stock(checkpoint, path))
    assert len(items) == scores["bits_per_byte"]["items"] == 16
    assert all(row["stderr"] is not None for row in scores.values())


@pytest.mark.parametrize("name", ["described", "generation"])
@pytest.mark.parametrize("chat", [False, True])
def test_examples_limits_and_chat_templates_with_a_start_token(
    make_checkpoint, task, score, name, chat
):
    checkpoint, path = make_checkpoint(template="<s> $A"), task(TASKS[name])
    ours = score(checkpoint, task=path, fewshot=2, limit=6, chat_template=chat)
    assert len(ours[1]) == 6
    assert_same(ours, stock(checkpoint, path, num_fewshot=2, limit=6, apply_chat_template=chat))


@pytest.mark.parametrize(("name", "context"), [("choice", 14), ("generation", 20), ("rolling", 3)])
def test_a_short_context_cuts_as_the_harness_does_and_is_counted(
    checkpoint, task, score, name, context
):
    path = task(TASKS[name])
    scores, items = score(checkpoint, task=path, context=context)
    assert_same((scores, items), stock(checkpoint, path, context))
    cut = sum(item["truncated"] for item in items)
    assert cut == 0 if name == "rolling" else 0 < cut < 16
    assert {row["truncated"] for row in scores.values()} == {cut}


@pytest.mark.parametrize("batch_size", [1, 3, 64])
def test_a_file_scores_as_the_harnesss_arc_prompt_at_any_batch_size(
    checkpoint, task, score, tmp_path, batch_size
):
    theirs = stock(checkpoint, task(CHOICE), batch_size=batch_size, num_fewshot=0)
    assert_same(score(checkpoint, batch_size, path=str(tmp_path / "local.jsonl")), theirs)


def test_minimal_pairs_score_as_the_harnesss_blimp_unless_the_space_is_dropped(
    checkpoint, task, score, write, questions
):
    blimp = {"doc_to_text": "", "doc_to_target": 0, "doc_to_choice": "{{choices[:2]}}"}
    pairs = write(
        "pairs.jsonl", [{"good": q["choices"][0], "bad": q["choices"][1]} for q in questions[8:]]
    )
    assert_same(score(checkpoint, path=pairs), stock(checkpoint, task(CHOICE | blimp)))
    bare = stock(checkpoint, task(CHOICE | blimp | {"target_delimiter": ""}))
    assert_same(score(checkpoint, path=pairs, delimiter=""), bare)


@pytest.mark.parametrize("by_size", [True, False])
def test_a_group_is_aggregated_by_its_own_rule(checkpoint, task, score, write, tmp_path, by_size):
    members = [
        yaml.safe_load(open(task(CHOICE, name, rows)))  # noqa: PTH123, SIM115
        for name, rows in {"short": slice(8, 11), "long": slice(11, None)}.items()
    ]
    rules = [{"metric": metric, "weight_by_size": by_size} for metric in ("acc", "acc_norm")]
    group = {"group": "both", "task": [m["task"] for m in members], "aggregate_metric_list": rules}
    ours = score(checkpoint, task=write("both.yaml", yaml.safe_dump(group)))
    assert_same(ours, stock(checkpoint, "both", include=tmp_path), "both")
    assert ours[0]["acc"]["items"] == 16


SUBJECTS = [
    *("biology", "business", "chemistry", "computer science", "economics", "engineering", "health"),
    *("history", "law", "math", "other", "philosophy", "physics", "psychology"),
]
#: Task -> its folder in the harness, and a row of its data set from a text and four choices.
NAMED = {
    "arc_easy": (
        "arc",
        lambda q, c: {
            "question": q,
            "choices": {"text": c, "label": list("ABCD")},
            "answerKey": "C",
        },
    ),
    "hellaswag": (
        "hellaswag",
        lambda q, c: {
            "activity_label": "Pets",
            "ctx_a": q,
            "ctx_b": "a",
            "endings": c,
            "label": "2",
        },
    ),
    "piqa": ("piqa", lambda q, c: {"goal": q, "sol1": c[0], "sol2": c[1], "label": 1}),
    "blimp_transitive": ("blimp", lambda q, c: {"sentence_good": c[0], "sentence_bad": c[1]}),
    "lambada_openai": ("lambada", lambda q, c: {"text": q}),
    "gsm8k": ("gsm8k", lambda q, c: {"question": q, "answer": f"{c[0]}\n#### 7"}),
    "gpqa_diamond_zeroshot": (
        "gpqa",
        lambda q, c: {
            "Question": q,
            "Correct Answer": c[0],
            **{f"Incorrect Answer {n}": c[n] for n in (1, 2, 3)},
        },
    ),
    "mmlu_pro": (
        "mmlu_pro",
        lambda q, c: {"question": q, "options": c, "answer": "B", "cot_content": c[0]},
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("name", NAMED)
def test_the_presets_tasks_by_name_on_stand_in_data(
    checkpoint, score, sentences, write, tmp_path, monkeypatch, name
):
    import datasets
    import lm_eval

    folder, row = NAMED[name]
    count = 6 * len(SUBJECTS) if name == "mmlu_pro" else 8
    rows = [
        row(sentences[n], sentences[n + 1 : n + 5]) | {"category": SUBJECTS[n % 14]}
        for n in range(count)
    ]
    data = datasets.Dataset.from_json(write("rows.jsonl", rows), cache_dir=str(tmp_path / "cache"))
    splits = datasets.DatasetDict(dict.fromkeys(("train", "validation", "test"), data))
    monkeypatch.setattr(datasets, "load_dataset", lambda **_: splits)

    limit = 1 if name == "mmlu_pro" else 4
    generating = {"max_new_tokens": 4} if name in ("gsm8k", "mmlu_pro") else {}
    ours = score(checkpoint, task=name, limit=limit, **generating)
    include = Path(lm_eval.__file__).parent / "tasks" / folder
    theirs = stock(checkpoint, name, include=include, limit=limit, gen_kwargs={"max_gen_toks": 4})
    if name == "mmlu_pro":
        samples = [sample for each in theirs["samples"].values() for sample in each]
        assert [item["generated"] for item in ours[1]] == [s["resps"][0] for s in samples]
    assert_same(ours, theirs, name)
    assert ours[0]["bits_per_byte"]["items"] == len(ours[1])


def test_the_continuous_score_and_chance_follow_the_choices(checkpoint, task, score, questions):
    scores, items = score(checkpoint, task=task(CHOICE))
    for item, question in zip(items, questions[8:], strict=True):
        weights = [math.exp(each) for each in item["loglikelihoods"]]
        assert item["choice_probability"] == pytest.approx(
            weights[question["label"]] / sum(weights)
        )
    chance = sum(1 / len(question["choices"]) for question in questions[8:]) / 16
    assert scores["acc"]["chance"] == pytest.approx(chance)


@pytest.mark.parametrize("name", ["choice", "last word"])
def test_a_tasks_own_mean_has_a_paired_difference(
    checkpoint, make_checkpoint, task, tmp_path, name
):
    config, other = BenchmarkConfig(task=task(TASKS[name])), make_checkpoint(seed=1)
    rows = evaluate([other], {"b": config}, tmp_path / "out", against=checkpoint)
    before, after = (row for row in rows if row["metric"] == "acc")
    assert after["difference"] == pytest.approx(after["value"] - before["value"])
    assert not any("difference" in row for row in rows if row["metric"] == "perplexity")


def test_samples_are_judged_by_the_tasks_own_filter(checkpoint, task, score, questions):
    scores, items = score(checkpoint, task=task(GENERATION), samples=4)
    for item, question in zip(items, questions[8:], strict=True):
        vowels = [next((c for c in text if c in "aeo"), "") for text in item["generated"][1:]]
        right = vowels.count("aeo"[question["label"] % 3])
        assert (item["avg@4"], item["pass@4"]) == (right / 4, right > 0)
    assert 0 < scores["pass@1"]["value"] < scores["pass@4"]["value"]


def test_a_task_without_reference_answers_still_has_a_continuous_score(checkpoint, task, score):
    scores, _ = score(checkpoint, task=task(GENERATION | {"doc_to_target": 0}), limit=3)
    assert scores["prompt_bits_per_byte"]["value"] > 0


def test_a_task_that_shuffles_its_choices_agrees_with_the_harness(checkpoint, task, score, write):
    write(
        "mix.py",
        "import random\n"
        "def docs(rows):\n"
        "    mixed = lambda each: random.sample(each, len(each))\n"
        "    return rows.map(lambda row: {'choices': mixed(row['choices'])})\n",
    )
    path = task(CHOICE | {"process_docs": "!function mix.docs"})
    assert_same(score(checkpoint, task=path), stock(checkpoint, path))


def test_prompts_drawn_at_random_do_not_depend_on_the_model_before(
    checkpoint, make_checkpoint, task, write, tmp_path
):
    write("ask.py", "import random\ndef text(doc): return random.choice('aeo') + doc['question']\n")
    path, folder = task(CHOICE | {"doc_to_text": "!function ask.text"}), tmp_path / "frozen"
    prepare(BenchmarkConfig(task=path), folder)
    resident, fresh = (Evaluator({"b": folder}, tmp_path / name) for name in ("one", "other"))
    resident.score(make_checkpoint(template="<s> $A"))
    after, alone = (each.score(checkpoint)["b"].items.read_text() for each in (resident, fresh))
    assert after == alone


def test_a_prepared_task_needs_its_data_no_more(checkpoint, task, score, tmp_path):
    path, folder = task(CHOICE), tmp_path / "frozen [1]"
    expected = score(checkpoint, task=path)[0]["logprob"]["value"]
    prepare(BenchmarkConfig(task=path), folder)
    for file in tmp_path.glob("*.jsonl"):
        file.unlink()
    scores = Evaluator({"b": folder}, tmp_path / "cache").score(checkpoint)["b"].scores
    assert next(s.value for s in scores if s.metric == "logprob") == expected


def test_an_aligned_task_gives_training_text_and_a_shadow(
    checkpoint, task, score, tmp_path, questions
):
    path, folder = task(TASKS["described"]), tmp_path / "frozen"
    prepare(BenchmarkConfig(task=path), folder, aligned=True)
    train, test = (
        [json.loads(line) for line in (folder / name).read_text().splitlines()]
        for name in ("train.jsonl", "test.jsonl")
    )
    solved = [(q["question"], q["choices"][q["label"]]) for q in questions]
    framed = [f"Pick the right one of these.\n\nQuestion: {q}\nAnswer: {a}" for q, a in solved]
    assert [row["text"] for row in train] == framed[:8]
    assert [row["content"] for row in test] == [f"{q} {a}" for q, a in solved[8:]]

    scored = Evaluator({"b": folder}, tmp_path / "cache").score(checkpoint)["b"]
    values = {each.metric: each.value for each in scored.scores}
    plain = score(checkpoint, task=path)[0]
    assert values["acc"] == plain["acc"]["value"]
    assert values["logprob"] == pytest.approx(plain["logprob"]["value"], abs=1e-4)
    assert values["wording_gap"] == pytest.approx(values["logprob"] - values["logprob_reworded"])
    assert abs(values["wording_gap"]) > 0.01


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"training_split": None}, "no training split"),
        ({"training_split": "test"}, "no training split"),
        ({"unsafe_code": True}, "executes code"),
        ({"doc_to_text": "{{absent}}"}, "absent.*definition"),
        ({"dataset_kwargs": {"data_files": "absent.jsonl"}}, "data files"),
    ],
)
def test_a_task_that_cannot_be_used_says_why(task, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        prepare(BenchmarkConfig(task=task(CHOICE | change)), tmp_path / "frozen", aligned=True)


def test_a_data_set_that_needs_a_script_is_refused_and_the_script_is_not_run(task, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "old.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    data = {"dataset_path": str(tmp_path / "old"), "dataset_kwargs": {"trust_remote_code": True}}
    with pytest.raises(InputError, match="needs a loading script"):
        prepare(BenchmarkConfig(task=task(CHOICE | data)), tmp_path / "frozen")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["choice", "last word"])
@pytest.mark.parametrize("key", [{"max_new_tokens": 4}, {"stop": ("x",)}, {"samples": 2}])
def test_a_task_that_generates_nothing_refuses_the_keys_of_generation(task, tmp_path, name, key):
    with pytest.raises(InputError, match=f'"{next(iter(key))}" does nothing for the harness task'):
        prepare(BenchmarkConfig(task=task(TASKS[name]), **key), tmp_path / "frozen")


def test_the_direction_that_a_task_states_is_kept_with_its_scores(checkpoint, task, tmp_path):
    listed = [
        {"metric": name, "aggregation": "mean", "higher_is_better": name != "acc"}
        for name in ("acc", "acc_norm")
    ]
    config = BenchmarkConfig(task=task(CHOICE | {"metric_list": listed}), limit=2)
    evaluate([checkpoint], {"bias": config}, out := tmp_path / "out")
    assert stated_directions(out) == {("bias", "acc"): "lower", ("bias", "acc_norm"): "higher"}
    scores = read_scores([str(out)], {"model": str(checkpoint)}).values
    assert [one.higher_is_better for one in scores if one.metric == "acc"] == [False]
