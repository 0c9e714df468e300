import json
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml

from diagnostics.benchmarks.config import BenchmarkConfig
from pipeline.layout import Layout, Run
from pipeline.stages import evaluate, tasks
from shadows_core.errors import InputError

PAIRS = [{"good": f"The {n} zebras sing.", "bad": f"The {n} zebras sings."} for n in range(2, 8)]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def specify(root, **benchmarks):
    study = SimpleNamespace(root=root, benchmarks=benchmarks, conditions={})
    study.comparison = SimpleNamespace(leak_test=False)
    return tasks.specify(study)


def test_the_smoke_study_scores_held_out_text_and_the_shadow(smoke):
    scores = pd.read_csv(smoke.root / "results/tables/scores.csv")
    control = scores[scores["condition"] == "coverage"]
    held_out = control[control["category"] == "heldout"].pivot(index="step", columns="benchmark")
    assert set(held_out["value"]) == {
        f"heldout_{n}" for n in ("in_domain", "out_of_domain", "rare_tokens", "validation")
    }
    kinds = pd.read_csv(smoke.root / "results/tables/scores_by_kind.csv")
    assert kinds.query("benchmark == 'heldout_in_domain'")["kind"].nunique() == 5  # the eras
    assert held_out["value"].iloc[0].tolist() == pytest.approx(
        held_out["chance"].iloc[0].tolist(), rel=0.05
    )
    in_domain = held_out["value"]["heldout_in_domain"]
    assert in_domain.iloc[-1] < in_domain.iloc[0]
    assert (held_out["stderr"] > 0).all(axis=None)

    facts = scores[(scores["benchmark"] == "facts") & (scores["step"] == control["step"].max())]
    values = facts.pivot(index="metric", columns="condition", values="value")
    gains = values["aligned"] - values["coverage"]
    shadow = gains["logprob"] - gains["logprob_reworded"]
    assert values.loc["shadow", "aligned"] == pytest.approx(shadow)

    parts = pd.read_csv(smoke.root / "results/tables/shadow.csv").set_index("part")
    assert parts["condition"].tolist() == ["aligned"] * 4 and parts["found"].notna().all()
    cost = held_out["value"]["heldout_in_domain"].iloc[-1]
    cost = (
        scores.query("condition == 'aligned' and benchmark == 'heldout_in_domain'")["value"] - cost
    )
    expected = {"gain": gains["logprob"], "wording": shadow, "breadth": cost.iloc[-1]}
    assert parts["difference"].drop("leak").to_dict() == pytest.approx(expected)
    assert parts.loc["leak", "low"] < 0 < parts.loc["leak", "high"]


@pytest.mark.long
def test_a_new_benchmark_leaves_the_other_scores_as_they_were(finished):
    layout, run = Layout(finished.root), Run("coverage", 0)
    before = pd.read_csv(layout.scores(run) / "scores.csv")
    stored = set((layout.cache / "scores").iterdir())
    write_lines(finished.root / "pairs.jsonl", PAIRS)
    finished.configure("+benchmarks.pairs={path:pairs.jsonl,category:language}")
    ran = finished.repro("evaluate@coverage-0")

    assert "train@coverage-0" not in ran
    after = pd.read_csv(layout.scores(run) / "scores.csv")
    is_new = after["benchmark"] == "pairs"
    pd.testing.assert_frame_equal(after[~is_new].reset_index(drop=True), before)
    assert set(after[is_new]["category"]) == {"language"}
    # It is scored at each checkpoint, and its own text at the last.
    assert len(set((layout.cache / "scores").iterdir()) - stored) == before["step"].nunique() + 1


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("mine", {"path": "pair.jsonl"}, 'benchmarks.mine: .*Did you mean "pairs.jsonl"'),
        ("mine", {"path": "pairs.jsonl"}, 'benchmarks.mine: .*line 7: the field "bad"'),
        ("arc", {"task": "arc_esy"}, 'benchmarks.arc: .*Did you mean "arc_easy"'),
        ("../up", {"generator": "facts"}, "only letters"),
    ],
)
def test_a_faulty_benchmark_is_refused_with_the_settings(tmp_path, name, config, message):
    write_lines(tmp_path / "pairs.jsonl", [*PAIRS, {"good": "Alone."}])
    with pytest.raises(InputError, match=message):
        specify(tmp_path, **{name: BenchmarkConfig(**config)})


def test_a_fetched_task_is_scored_without_its_source(finished, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", finished.root / "datasets")
    write_lines(finished.root / "pairs.jsonl", PAIRS)
    task = {
        "task": "pairs",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "pairs.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "",
        "doc_to_choice": "{{[good, bad]}}",
        "doc_to_target": 0,
    }
    (finished.root / "pairs.yaml").write_text(yaml.safe_dump(task))
    job = SimpleNamespace(layout=Layout(finished.root), run=Run("coverage", 0), stays_on_cpu=True)
    spec = specify(finished.root, pairs=BenchmarkConfig(task="pairs.yaml"))
    tasks.fetch(spec, job.layout)

    (finished.root / "pairs.jsonl").unlink()
    monkeypatch.setattr("datasets.load_dataset", None)
    tasks.execute(spec, job)
    evaluate.execute(evaluate.Spec({"pairs": "language"}), job)
    scores = pd.read_csv(job.layout.scores(job.run) / "scores.csv")
    assert scores[scores["metric"] == "acc"]["items"].tolist() == [6] * scores["step"].nunique()
