"""A leak at two doses, from its override to the report."""

import json

import pandas as pd
import pytest

import benchmark_shadows as shadows

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("insertion")]

WORDS = ["union", "treaty", "navy", "tariff", "court", "senate", "army", "peace"]
QUIZ = [
    {"question": f"Word {n}?", "choices": [word, WORDS[n - 1], WORDS[n - 3]], "label": 0}
    for n, word in enumerate(WORDS)
]
LEAK = "{op:insert,benchmark:quiz,split:test,times:[2,8]}"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("insertion")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_SITE_CACHE_DIR", str(folder / "dvc-site"))
        study = shadows.Study.create(folder / "study", blank=True)
        (study.root / "quiz.jsonl").write_text("".join(json.dumps(item) + "\n" for item in QUIZ))
        study.configure(
            *("preset=smoke", "training.checkpoints=[0.5]", "comparison.figure_formats=[]"),
            "+benchmarks.quiz={path:quiz.jsonl,every:3}",
            "+benchmarks.heldout_in_domain.every=18",
            f"+conditions.leak={{data:[{LEAK}],window:[0.25,0.5]}}",
        )
        yield study.run(jobs=1)


def test_scores_during_training_are_whole_and_are_those_of_the_checkpoints(study):
    during, keys = (
        study.table("scores_during_training"),
        ["condition", "step", "benchmark", "metric"],
    )
    steps = during.groupby(["benchmark", "condition"])["step"].unique().map(list)
    assert steps["quiz"].tolist() == [list(range(3, 37, 3))] * 3
    assert steps["heldout_in_domain"].tolist() == [[18, 36]] * 3
    both = during[during["step"] % 18 == 0].merge(study.table("scores"), on=keys, how="left")
    assert both["value_x"].tolist() == pytest.approx(both["value_y"].tolist(), abs=1e-6)
    stored = {path.name for path in study.root.glob("runs/*/seed0/step*")}
    assert stored == {"step0", "step18", "step36"}


def test_the_gains_are_those_of_the_items_in_the_stream(study):
    def logprobs(condition):
        path = study.root / f"work/scores/{condition}/seed0/items/step18/quiz.jsonl"
        return pd.read_json(path, lines=True)["logprob"]

    folders = (study.root / "work/corpora/leak_times-8/seed0/view", study.root / "work/pool")
    corpus = shadows.open_corpus(*folders)
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folders[1] / "tokenizer")
    rows = (row for step in range(36) for row in corpus.batch(step)["input_ids"])
    text = "\0".join(map(tokenizer.decode, rows))
    counts = pd.Series(text.count(f"{q['question']}\nAnswer: {q['choices'][0]}") for q in QUIZ)
    assert sorted(counts) == [0] * 4 + [8] * 4

    gains = study.table("forgetting").set_index(["condition", "step", "items"])["difference"]
    by_hand = (logprobs("leak_times-8") - logprobs("coverage")).groupby(counts).mean()
    found = gains["leak_times-8"][18][["withheld", "inserted"]]
    assert found.tolist() == pytest.approx(by_hand.tolist(), abs=1e-5)
    assert (gains.xs(9, level="step") == 0).all()
    page = study.report.read_text()
    assert "What each insertion left" in page and "Gain against steps since insertion" in page


def test_another_dose_outdates_no_run_and_bad_ones_are_refused(study):
    for operation, message in (
        ("benchmark:quiz", "split: test"),
        ("benchmark:quizz", 'Did you mean "quiz"'),
        ("benchmark:heldout_in_domain,split:test", "held-out text"),
    ):
        with pytest.raises(shadows.InputError, match=message):
            study.configure(f"+conditions.bad={{data:[{{op:insert,times:1,{operation}}}]}}")
    with pytest.raises(shadows.InputError, match="no run has over 36 steps"):
        study.configure("benchmarks.quiz.every=37")
    stages = study.configure("conditions.leak.data.0.times=[2,4,8]").plan()["stage"]
    assert [name for name in stages if name.startswith("train")] == ["train@leak_times-4-0"]


def test_an_insertion_gets_the_four_parts_and_four_withheld_items_clear_nothing(study):
    parts = study.table("shadow").query("condition == 'leak_times-8'").set_index("part")
    assert list(parts.index) == ["gain", "leak", "wording", "breadth"]
    assert parts.loc["leak", "verdict"] == "cannot tell"
