import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnostics.weights.steps import step_in
from shadows_core.errors import InputError


def values(gathered):
    rows = gathered.tables["scores"].itertuples()
    return {(r.step, f"{r.benchmark}/{r.metric}".removeprefix("/")): r.value for r in rows}


@pytest.fixture
def real(shared, gather):
    return lambda **files: gather(root=shared / "data/formats", **files)


def test_the_old_harness(real, shared):
    found = real(results="lm_eval_pythia/pythia-160m/*.json")
    expected = {}
    for path in (shared / "data/formats/lm_eval_pythia/pythia-160m").iterdir():
        for task, entries in json.loads(path.read_text())["results"].items():
            step = int(path.stem.rpartition("step")[2])
            expected |= {(step, f"{task}/{m}"): v for m, v in entries.items() if "stderr" not in m}
    assert values(found) == expected
    assert found.tables["scores"]["stderr"].notna().all()
    assert found.notes == []


def test_the_new_harness_with_samples_that_are_cut_short(real):
    found = real(results="lm_eval", step=7)
    assert values(found) == {
        (7, "math_perturbed_full/exact_match"): 0,
        (7, "math_rephrased_full/exact_match"): 0.0004,
    }
    assert found.items([7]).empty  # the file has 10 of the 5,000 items
    assert "do not add up" in found.notes[0]


def test_lighteval_with_steps_in_folder_names_and_repeated_files(real):
    found = values(real(results="lighteval/Exp1_*/*.json"))
    assert len(found) == 6
    assert [found[step, "math_500/extractive_match"] for step in (100, 200)] == [0.838, 0.798]


def test_a_trainer_state(real):
    found = real(logs="hf_trainer/trainer_state.json")
    assert values(found)[12030, "eval_g5_loss"] == 4.835134983062744
    assert not any("runtime" in name or "second" in name for _, name in values(found))
    assert found.tables["training"].dropna().shape == (30, 6)
    assert found.record.steps == 12030


def test_exports_of_wandb(real, shared):
    found = values(real(logs="wandb/*2023*.csv"))
    assert found[2, "medical"] == 27.203730004673382
    assert {name for _, name in found} == {"medical"}

    # OLMo's training was resumed many times, each as a run of W&B.
    (path,) = shared.glob("data/formats/wandb/*2024*.csv")
    rows = list(csv.reader(path.read_text().splitlines()))[1:]
    newest = {int(row[0]): float(next(filter(None, row[1:]))) for row in rows if any(row[1:])}
    assert {step: value for (step, _), value in values(real(logs=str(path))).items()} == newest


def test_tensorboard_files_of_training_and_of_validation_are_not_mixed(real):
    found = real(logs="tensorboard/*.0.v2")
    assert found.tables["training"]["step"].tolist() == list(range(10_000, 1_000_001, 10_000))
    assert not any("timing" in name for _, name in values(found))
    assert found.notes == []
    with pytest.raises(InputError, match="not one run"):
        real(logs="tensorboard")


def test_tensorboard_after_resuming_and_after_a_crash(gather, tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    for part, steps in enumerate((range(1, 9), range(7, 12))):
        with SummaryWriter(tmp_path / "tb", filename_suffix=f".{part}") as writer:
            for step in steps:
                writer.add_scalar("val/loss", step + part / 2, step, new_style=bool(part))
    (last,) = tmp_path.glob("tb/*.1")
    last.write_bytes(last.read_bytes()[:-3])
    found = gather(logs="tb")
    assert list(values(found).values()) == [1, 2, 3, 4, 5, 6, 7.5, 8.5, 9.5, 10.5]
    assert "cut off" in found.notes[0]
    assert "resumes at step 7" in found.notes[1]


def test_two_runs_of_one_export_must_be_told_apart(gather, write):
    write("w.csv", "train/global_step,x - loss,x - _step,y - loss\n10,3,1,4\n20,2,2,NaN\n")
    with pytest.raises(InputError, match="log_run"):
        gather(logs="w.csv")
    assert values(gather(logs="w.csv", log_run="x")) == {(10, "loss"): 3, (20, "loss"): 2}
    assert gather("y", logs="w.csv").tables["scores"]["value"].isna().tolist() == [False, True]


@given(
    st.sampled_from(
        ["step{}", "m_step{}.json", "checkpoint-{}/x", "iter_{:07}", "a@step{}-tokens4B"]
    ),
    st.sampled_from(["", "pythia-160m/", "seed3/", "from_step5/"]),
    st.integers(0, 10**7),
)
def test_a_step_is_found_in_a_name(form, folder, step):
    assert step_in(folder + form.format(step)) == step


@pytest.mark.parametrize(
    "name", ["pythia-160m", "results_2026-01-21T03.json", "ckpt-1.5b", "jupiter3"]
)
def test_other_numbers_are_no_steps(name):
    assert step_in(name) is None


def test_steps_come_from_the_manifest_the_content_or_the_name(gather, harness):
    harness("a/x.json", 0.1, "run/checkpoint-10")
    harness("a/step20.json", 0.2)
    assert values(gather(results="a")) == {(10, "quiz/acc"): 0.1, (20, "quiz/acc"): 0.2}
    assert values(gather(results={5: "a/x.json"})) == {(5, "quiz/acc"): 0.1}
    harness("a/final.json", 0.3)
    with pytest.raises(InputError, match=r"final\.json nor its name states a step"):
        gather(results="a")
    assert values(gather(results="a", step=30))[30, "quiz/acc"] == 0.3
    harness("a/step40.json", 0.4, "run/checkpoint-41")
    with pytest.raises(InputError, match="named as step 40, but its content says step 41"):
        gather(results="a", step=30)


def test_files_of_several_runs_are_not_taken_for_one(gather, harness):
    harness("seed1/r.json", 0.1)
    harness("seed2/r.json", 0.2)
    with pytest.raises(InputError, match=r"give quiz/acc at step 1 as 0\.1 and 0\.2"):
        gather(results="seed*/r.json")


def test_the_later_of_two_scorings_counts_and_other_files_are_named(gather, harness, write):
    harness("step5/results_2026-01-02T00-00-00.1.json", 0.2)
    harness("step5/results_2026-01-01T00-00-00.1.json", 0.1)
    write("step5/config.json", {})
    found = gather(results="step5/*.json")
    assert values(found) == {(5, "quiz/acc"): 0.2}
    assert "config.json" in found.notes[0]
    assert "Scored again" in found.notes[1]


def test_filters_are_named_as_in_our_own_scores_and_have_their_own_items(gather, write):
    time = "2026-01-01T00-00-00.1"
    entries = {"exact_match,strict-match": 0.25, "exact_match,flexible-extract": 0.75}
    write(f"results_{time}.json", {"results": {"gsm8k": entries}})
    samples = [
        {"doc_id": item, "filter": name, "exact_match": float(item < right)}
        for name, right in (("strict-match", 1), ("flexible-extract", 3))
        for item in range(4)
    ]
    write(f"samples_gsm8k_{time}.jsonl", "\n".join(map(json.dumps, samples)))
    items = gather(results="*.json", step=3).items([3])
    assert items.groupby("metric")["value"].agg(list).to_dict() == {
        "gsm8k/exact_match_strict_match": [1, 0, 0, 0],
        "gsm8k/exact_match_flexible_extract": [1, 1, 1, 0],
    }


@pytest.mark.parametrize(
    ("key", "name", "content", "message"),
    [
        ("results", "r.json", '{"results": {', "no JSON"),
        ("results", "r.json", "[]", "holds scores"),
        ("logs", "s.json", "{}", "log_history"),
        ("logs", "w.csv", "Relative Time,a - loss\n1.5,2\n", "no column of steps"),
        ("logs", "w.csv", "Step,a - loss\n1.5,2\n", 'line 2: "1.5" is no step'),
        ("logs", "x.tfevents.1", "not events", "logs no number"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(key, name, content, message, gather, write):
    write(name, content)
    with pytest.raises(InputError, match=message):
        gather(**{key: name})


@pytest.mark.parametrize("word", ["tokens_", "samples-", "epoch"])
def test_a_count_of_anything_else_in_a_path_is_no_step(word, gather, harness):
    harness(f"{word}100/r.json", 0.1)
    harness(f"{word}200/r.json", 0.2)
    with pytest.raises(InputError, match="give each step its own"):
        gather(results="*/r.json")
