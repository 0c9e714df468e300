import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from safetensors.numpy import save_file
from scipy import stats
from typer.testing import CliRunner

import benchmark_shadows as shadows
import pipeline
from pipeline.cli import build_app
from shadows_core.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TIME = "2026-01-01T00-00-00.1"


def write_run(folder, seed, lead, shots=0, steps=(10, 20)):
    """Scores with their samples, a log and checkpoints. Gives the items of the last step."""
    rng, history = np.random.default_rng([seed, round(100 * lead)]), []
    for step in (0, *steps):
        own = folder / f"checkpoint-{step}"
        own.mkdir(parents=True)
        start = np.random.default_rng(seed).normal(size=(24, 24))
        weights = start + step * 0.01 * rng.normal(size=(24, 24))
        save_file({"layers.0.mlp.up_proj.weight": weights}, own / "model.safetensors")
        items = (rng.random(50) < 0.4 + lead).astype(float)
        results = {"results": {"quiz": {"acc,none": items.mean()}}, "n-shot": {"quiz": shots}}
        (own / f"results_{TIME}.json").write_text(json.dumps(results))
        lines = (json.dumps({"doc_id": at, "acc": value}) for at, value in enumerate(items))
        (own / f"samples_quiz_{TIME}.jsonl").write_text("\n".join(lines))
        history.append({"step": step, "loss": 3 - lead, "eval/CrossEntropyLoss": rng.random()})
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    return items


def entry(condition, seed, folder=None, **more):
    folder = folder or f"{condition}{seed}"
    files = {"results": f"{folder}/*/results*.json", "logs": f"{folder}/trainer_state.json"}
    return {"condition": condition, "seed": seed, **files, **more}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_command_gives_one_report_and_withdraws_it_when_the_audit_fails():
    items = [write_run(Path(f"lab/{name}0"), 0, lead) for name, lead in (("a", 0), ("b", 0.2))]
    runs = [entry(name, 0, checkpoints=f"{name}0/checkpoint-*") for name in "ab"]
    Path("lab/runs.yaml").write_text(yaml.safe_dump({"control": "a", "runs": runs}))
    words = ["import", "lab/runs.yaml", "--out", "out", "--cache", "kept"]
    printed = CliRunner().invoke(build_app("import"), words, catch_exceptions=False).output
    assert "Audit incomplete" in printed
    assert "No audit" not in printed

    floor = pd.read_csv("out/noise_floors.csv").set_index("metric").loc["quiz/acc"]
    assert floor["difference"] == pytest.approx(items[1].mean() - items[0].mean())
    assert floor["item_error"] == pytest.approx(stats.sem(items[1] - items[0]))
    metrics = pd.read_csv("out/metrics.csv").set_index("metric")
    assert metrics.loc["eval/CrossEntropyLoss", "direction"] == "lower"
    assert not metrics.loc["loss", "primary"]
    alone = shadows.inspect("lab/b0/checkpoint-20").spectra["alpha"].item()
    assert pd.read_csv("out/spectra.csv")["alpha"].iloc[-1] == pytest.approx(alone)
    audit = json.loads(Path("out/audit.json").read_text())
    checks = [audit["checks"][name] for name in ("initial_weights", "batches")]
    assert (audit["passed"], checks) == (None, [True, None])
    page = Path("out/report.html").read_text(encoding="utf-8")
    for title in ("Training curves", "α by layer", "Any metric over training", "The audit"):
        assert title in page

    write_run(Path("lab/c0"), 0, 0.2, shots=5)
    runs = [entry("a", 0, "lab/a0"), entry("b", 0, "lab/c0")]
    with pytest.raises(InputError, match=r"quiz has shots 0 in .*a0.*, but 5 in .*c0"):
        shadows.import_runs({"control": "a", "runs": runs}, "out")
    assert [path.name for path in Path("out").rglob("*.*")] == ["audit.json"]
    waived = shadows.import_runs({"control": "a", "runs": runs, "waive": "scoring"})
    assert waived.audit.query("status == 'failed'")["check"].tolist() == ["scoring"]


def test_checkpoints_alone_are_compared_and_a_diverged_log_is_not_ahead():
    for name, lead in (("a", 0), ("b", 0.2)):
        write_run(Path(name), 0, lead)
    runs = [{"condition": name, "checkpoints": f"{name}/checkpoint-20"} for name in "ab"]
    metrics = set(shadows.import_runs({"control": "a", "runs": runs}).contrasts["metric"])
    assert "median_alpha" in metrics
    assert "mean_relative_change" not in metrics  # there is no step 0 to measure it from

    Path("w.csv").write_text("Step,a - val_loss,b - val_loss\n1,4,3\n2,3,2\n3,2,NaN\n")
    runs = [{"condition": name, "logs": "w.csv"} for name in "ab"]
    result = shadows.import_runs({"control": "a", "runs": runs})
    assert "divergence (seed 0 at step 3)" in " ".join(result.warnings["message"])


def test_unpaired_seeds_get_welchs_interval():
    seeds = {"a": (0, 1, 2), "b": (7, 8, 9, 10)}
    finals = [
        [write_run(Path(f"{name}{seed}"), seed, 0.1 * (name == "b")).mean() for seed in own]
        for name, own in seeds.items()
    ]
    runs = [entry(name, seed) for name, own in seeds.items() for seed in own]
    result = shadows.import_runs({"control": "a", "runs": runs, "unpaired": True})
    row = result.contrasts.query("metric == 'quiz/acc' and step == 20").iloc[0]
    expected = stats.ttest_ind(finals[1], finals[0], equal_var=False).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(expected)


def test_factors_make_a_grid_and_a_long_log_is_thinned():
    runs = []
    for name, size, level in (("a", "s", 3), ("b", "s", 2), ("a", "l", 2), ("b", "l", 1.5)):
        rows = "".join(f"{step},{level + 1 / step}\n" for step in range(1, 1001))
        Path(f"{name}{size}.csv").write_text(f"Step,val_loss\n{rows}")
        runs.append({"condition": name, "logs": f"{name}{size}.csv", "size": size})
    result = shadows.import_runs({"control": "a", "runs": runs})
    last = result.contrasts.query("step == 1000").set_index("condition")["difference"]
    assert last.to_dict() == pytest.approx({"b": -1, "b (size=l)": -0.5})
    assert result.contrasts["step"].nunique() == 100
    assert result.logs["condition"].value_counts().to_dict() == dict.fromkeys(
        result.measurements["condition"], 1000
    )


def test_the_manuals_example_gives_the_published_differences(shared):
    page = (Path(pipeline.__file__).parents[1] / "docs/other-trainers.md").read_text()
    text = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    manifest = yaml.safe_load(text.replace("zero-shot/", ""))
    folder = shared / "data/formats/lm_eval_pythia"
    result = shadows.import_runs(manifest | {"root": str(folder)})
    standard, deduped = (
        json.loads(next(folder.glob(f"{name}/*step143000.json")).read_text())["results"]
        for name in ("pythia-160m", "pythia-160m-deduped")
    )
    last = result.contrasts.query("step == 143000").set_index("metric")["difference"]
    for task in ("lambada_openai", "piqa", "sciq", "arc_easy"):
        difference = deduped[task]["acc"] - standard[task]["acc"]
        assert last[f"{task}/acc"] == pytest.approx(difference)
        assert f"{difference:+.3f}".replace("-", "−") in page
    assert set(result.audit.query("status == 'passed'")["check"]) == {"scoring"}


def test_the_controls_weights_fail_a_run_only_after_its_intervention_began():
    write_run(Path("a"), 0, 0)
    runs = [{"condition": name, "checkpoints": "a"} for name in "ab"]
    result = shadows.import_runs({"control": "a", "runs": runs})
    assert "the very weights of a" in " ".join(result.notes["message"])
    runs[1]["window"] = [5, 10]
    with pytest.raises(InputError, match="At step 20 it has the very weights of a"):
        shadows.import_runs({"control": "a", "runs": runs})


def checkpoints_of(weights, seeds=(0,), steps=(0, 100, 200, 300)):
    """The manifest of runs whose checkpoints are `weights(lead, seed, step)`."""
    runs = []
    for lead, name in enumerate("ab"):
        for seed in seeds:
            runs.append({"condition": name, "seed": seed, "checkpoints": f"{name}{seed}"})
            for step in steps:
                (folder := Path(f"{name}{seed}/step{step}")).mkdir(parents=True)
                matrix = {"layers.0.mlp.up_proj.weight": weights(lead, seed, step)}
                save_file(matrix, folder / "model.safetensors")
    return {"control": "a", "runs": runs}


def drawn(*seed):
    return np.random.default_rng(seed).normal(size=(32, 32))


def trained(lead, seed, step):
    """As under a warm-up, the first update changes nothing."""
    return drawn(seed) + drawn(1 + lead, seed, 1) * max(step - 1, 0) / 600


def test_sound_checkpoints_get_no_remark():
    result = shadows.import_runs(checkpoints_of(trained, (0, 1), (0, 1, 300)))
    assert result.notes.empty
    passed = set(result.audit.query("status == 'passed'")["check"])
    assert passed >= {"checkpoints", "independent_seeds", "initial_weights"}


def test_copies_of_a_checkpoint_are_refused_and_if_waived_count_once():
    manifest = checkpoints_of(
        lambda lead, s, step: trained(lead, s, 300 if lead and step else step)
    )
    with pytest.raises(InputError, match="b, seed 0: checkpoints: Its steps 100, 200, 300 have"):
        shadows.import_runs(manifest)
    result = shadows.import_runs(manifest | {"waive": "checkpoints"})
    assert set(result.contrasts["step"]) == {300}
    assert result.noise_floors["checkpoint_noise"].isna().all()


@pytest.mark.parametrize(
    ("steps", "cause"),
    [((0, 1, 300), "goes on from the weights of seed 0|very weights"), ((0, 300), "goes on from")],
)
def test_a_seed_that_goes_on_from_another_is_refused(steps, cause):
    def weights(lead, seed, step):
        return trained(lead, seed, step) + (drawn(0) - drawn(seed)) * bool(step)

    with pytest.raises(InputError, match=f"independent_seeds: .*({cause})"):
        shadows.import_runs(checkpoints_of(weights, (0, 1), steps))


def test_a_step_0_that_is_not_the_start_proves_nothing_and_no_change_is_measured_from_it():
    def weights(lead, seed, step):
        return trained(lead, seed, step) if step else drawn(7)

    result = shadows.import_runs(checkpoints_of(weights, steps=(0, 100)))
    assert "started elsewhere" in result.notes["message"][0]
    assert result.audit.set_index("check").loc["initial_weights", "status"] == "unknown"
    assert "median_alpha" in set(result.contrasts["metric"])
    assert "mean_relative_change" not in set(result.contrasts["metric"])


def test_seeds_that_share_their_start_are_named():
    def weights(lead, seed, step):
        return drawn(0) + drawn(1 + lead, seed, 1) * step / 600

    result = shadows.import_runs(checkpoints_of(weights, (0, 1), (300,)))
    assert result.notes.query("message.str.contains('same weights as seed 0')")["run"].tolist() == [
        "a, seed 1",
        "b, seed 1",
    ]


def test_the_remedy_for_another_learning_rate_works():
    for name, rate in (("a", 0.001), ("b", 0.003)):
        Path(f"{name}.csv").write_text(f"step,val_loss,learning_rate\n5,{3 - rate},{rate}\n")
    runs = [{"condition": name, "logs": f"{name}.csv"} for name in "ab"]
    with pytest.raises(InputError, match="to the run's `declared`, such as `lr`"):
        shadows.import_runs({"control": "a", "runs": runs})
    result = shadows.import_runs({"control": "a", "runs": [runs[0], runs[1] | {"declared": "lr"}]})
    assert result.audit.set_index("check").loc["learning_rate", "status"] == "passed"
