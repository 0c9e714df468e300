"""The smoke study from end to end, through real DVC."""

import json
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

import pipeline

COLUMNS = {
    "corpora": "condition seed tokens unique_tokens max_exposures unigram_entropy",
    "spectra": "condition seed step tensor part layer role alpha xmin ks_distance tail_size "
    "hill_alpha stable_rank effective_rank",
    "changes": "condition seed step tensor part layer role reference relative_change correlation "
    "change_variance delta_effective_rank update_effective_rank",
    "scores": "condition seed step benchmark category metric value stderr items",
    "contrasts": "condition control metric step difference low high p_adjusted seeds",
    "verdicts": "condition metric trend",
}
CONDITIONS = {
    "coverage",
    "lr_control",
    "repetition",
    "frequency",
    "aligned",
    "placebo",
    "scrambled",
}
OF_A_RUN = ("corpus", "train", "spectra", "evaluate")


def stages_of(*runs):
    return {"resolve", "compare", "report"} | {f"{s}@{run}" for s in OF_A_RUN for run in runs}


def table(study, name):
    return pd.read_csv(study.root / f"results/tables/{name}.csv")


def test_every_table_has_its_columns_and_conditions(smoke):
    for name, columns in COLUMNS.items():
        rows = table(smoke, name)
        assert set(columns.split()) <= set(rows.columns), name
        assert CONDITIONS - {"coverage"} <= set(rows.condition), name
    assert json.loads((smoke.root / "results/audit.json").read_text())["passed"] is True
    summary = smoke.run("shadows", "summary")
    assert all(text in summary for text in ("Next:", "in the first half", "report.html"))
    full = smoke.run("shadows", "summary", "--full")
    assert "Table 1" in full
    # Sentences have labels, such as "Coverage (A)".
    assert [name for name in CONDITIONS if name not in full.lower()] == []


def test_the_corpora_table_shows_what_each_intervention_did(smoke):
    corpora = table(smoke, "corpora").set_index("condition").loc[sorted(CONDITIONS)]
    assert corpora.tokens.nunique() == 1
    assert corpora.max_exposures["coverage"] == 1
    assert corpora.max_exposures["repetition"] >= 10
    assert corpora.unigram_entropy["frequency"] < corpora.unigram_entropy["coverage"]


def test_every_corpus_is_built_before_any_run_trains(smoke):
    kinds = [name.partition("@")[0] for name in smoke.first_stages]
    assert "corpus" not in kinds[kinds.index("train") :]


def test_dvc_keeps_no_second_copy_of_tokens_or_weights(smoke):
    cached = {path.stat().st_ino for path in (smoke.root / ".dvc/cache").rglob("*")}
    large = [*smoke.root.glob("work/pool/tokens/*"), *smoke.root.glob("runs/**/*.safetensors")]
    assert large
    assert [path for path in large if path.stat().st_ino not in cached] == []


def test_a_second_repro_runs_only_resolve(finished):
    finished.configure("launcher.slurm.train.memory=1G", "training.save_every=7")
    assert "Every stage is up to date" in finished.run("shadows", "plan")
    assert finished.repro() == ["resolve"]
    assert finished.outdated() == set()


def test_a_new_condition_runs_only_its_own_stages(finished):
    """`dvc exp run -S` adds it, and keeps the preset that `shadows configure` chose."""
    finished.run("git", "add", ".")
    finished.run("git", "-c", "user.name=t", "-c", "user.email=", "commit", "-m", "Run the study")
    before = table(finished, "scores")
    override = "+conditions.repeat4={data:[{op:repeat,times:4}],window:[0,0.5]}"
    ran = finished.stages_run(finished.run("dvc", "exp", "run", "-S", override))
    assert set(ran) == stages_of("repeat4-0")
    assert finished.params()["preset"] == "smoke"
    after = table(finished, "scores")
    assert after[after.condition != "repeat4"].reset_index(drop=True).equals(before)
    assert "audit_passed" in finished.run("dvc", "exp", "show", "--csv")
    assert finished.repro() == ["resolve"]


def test_a_new_seed_runs_only_its_own_stages(finished):
    rows = finished.params()["matrix"]["rows"]["all"].values()
    others = {row["condition"] for row in rows} - {"coverage", "lr_control"}
    dropped = [f"~conditions.{name}" for name in others & CONDITIONS]
    finished.configure("seeds=[0,7]", *dropped, *(f"~follow_ups.{n}" for n in others - CONDITIONS))
    assert set(finished.repro()) == stages_of("coverage-7", "lr_control-7") | {"instructions"}
    assert set(table(finished, "spectra").condition) == {"coverage", "lr_control"}
    assert table(finished, "contrasts").seeds.max() == 2


def test_an_edit_to_conf_is_not_ignored(finished):
    (finished.root / "conf/conditions/slow.yaml").write_text("training: {learning_rate: 1e-5}\n")
    assert "shadows configure" in finished.run("dvc", "repro", status=255)
    finished.configure()
    plan = finished.run("shadows", "plan")
    assert {line.split()[0] for line in plan.split("\n\n")[0].splitlines()} == (
        stages_of("slow-0") - {"resolve"}
    )


def test_plan_says_why_and_changes_nothing(finished):
    finished.configure("training.weight_decay=0.25")
    plan = finished.run("shadows", "plan")
    assert "weight_decay: 0.1 -> 0.25" in plan
    assert "measured" in plan
    assert "corpus@coverage-0" not in plan
    assert finished.outdated() == set()


@pytest.fixture
def edit_code(finished, tmp_path):
    """Runs the study on a copy of the project, and edits a file of that copy."""
    project = Path(pipeline.__file__).parent.parent
    for package in ("pipeline", "data_interventions", "train", "diagnostics", "shadows_core"):
        shutil.copytree(project / package, tmp_path / "code" / package)
    finished.env["PYTHONPATH"] = str(tmp_path / "code")

    def edit(name, line):
        with (tmp_path / "code" / name).open("a") as file:
            file.write(f"\n{line}\n")

    return edit


def test_editing_code_or_adding_a_setting_retrains_nothing(finished, edit_code, tmp_path):
    edit_code("diagnostics/report/charts.py", "EDITED = True")
    edit_code("train/loop.py", "EDITED = True")
    edit_code("data_interventions/operations/repeat.py", "EDITED = True")
    config = tmp_path / "code/train/config.py"
    text, added = config.read_text(), "new: int = added_later(1)"
    config.write_text(text.replace("    save_every: int", f"    {added}\n    save_every: int"))
    assert config.read_text() != text
    edit_code("train/loop.py~", "An editor's backup.")
    assert set(finished.repro()) - {"compare"} == {"resolve", "report"}


def test_runs_can_be_kept_when_the_version_of_the_numerics_is_raised(finished, edit_code):
    edit_code("shadows_core/versions.py", '_RAISED["train"] = 2')
    assert "its code changed" in finished.states()["train@coverage-0"]["detail"]
    audit = (finished.root / "results/audit.json").read_text()
    shutil.rmtree(finished.root / "runs/repetition")  # as when DVC has begun to train it again
    finished.configure("keep_runs=true")
    assert set(finished.repro()) == {"resolve", "compare", "report"}
    kept = (finished.root / "results/audit.json").read_text()
    assert json.loads(kept)["passed"]
    assert kept.count("kept") > audit.count("kept")


def test_a_source_too_small_is_refused_before_training(finished):
    finished.configure("training.steps=1000000")
    output = finished.run("dvc", "repro", status=255)
    training = finished.params()["training"]
    needed = training["steps"] * training["batch_size"] * training["sequence_length"]
    assert f"{needed:,}" in output or f"{needed + 1:,}" in output
    assert "Traceback" not in output
    assert not any(name.startswith("train") for name in finished.stages_run(output))


@pytest.mark.long
def test_repro_continues_a_killed_run_to_the_same_weights(finished, tmp_path, wait_for):
    finished.configure("+conditions.long={training:{steps:1500}}", "training.save_every=20")
    whole = finished.copy_to(tmp_path / "whole")
    whole.repro("train@long-0")
    for _ in range(2):
        step = finished.step_of("long") + 45
        process = finished.start("dvc", "repro", "train@long-0", start_new_session=True)
        wait_for(lambda: finished.step_of("long") >= step or process.poll())  # noqa: B023
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    finished.repro("train@long-0")
    run = Path("runs/long/seed0")
    assert len(json.loads((finished.root / run / "run.json").read_text())["resumed_from"]) == 2
    for name in ("step1500/model.safetensors", "log.csv"):
        assert (finished.root / run / name).read_bytes() == (whole.root / run / name).read_bytes()


@pytest.mark.long
def test_a_pulled_study_rebuilds_its_report_without_training(finished, tmp_path):
    finished.run("dvc", "remote", "add", "--default", "store", str(tmp_path / "remote"))
    finished.run("dvc", "push")
    finished.run("git", "add", ".")
    finished.run("git", "-c", "user.name=t", "-c", "user.email=", "commit", "-m", "Run the study")
    finished.run("git", "clone", ".", str(tmp_path / "clone"))
    clone = type(finished)(tmp_path / "clone")
    clone.run("dvc", "pull", "--allow-missing")
    assert clone.repro() == ["resolve"]
    shutil.rmtree(clone.root / "results")
    assert clone.repro("--force", "--single-item", "compare", "report") == ["compare", "report"]
    assert clone.tables() == finished.tables()
