"""Whatever happens to a finished study's files, its result is the same, or it is refused."""

import json
import shutil

import pandas as pd
import pytest

RUN = "runs/repetition/seed0"
WEIGHTS = "step36/model.safetensors"


def overwrite(path, content):
    """In place, and so in DVC's cache too."""
    path.chmod(0o644)
    path.write_bytes(content)
    path.chmod(0o444)


@pytest.fixture
def study(smoke, tmp_path):
    """A copy that shares no file with the smoke study, and its own cache's as DVC does."""
    copy = type(smoke)(tmp_path / "copy")
    smoke.run("cp", "-a", ".", str(copy.root))
    return copy


def test_changed_weights_are_neither_measured_nor_passed_by_the_audit(study):
    overwrite(
        study.root / RUN / WEIGHTS, (study.root / "runs/coverage/seed0" / WEIGHTS).read_bytes()
    )
    for stage in ("spectra", "evaluate"):
        refusal = study.run("shadows", "stage", stage, "--condition", "repetition", status=2)
        assert f"{WEIGHTS} is not as training wrote it" in refusal
    assert f"Its {WEIGHTS} is not as" in study.run("shadows", "stage", "compare", status=2)


def test_scores_of_other_weights_fail_the_audit(study):
    scores = study.root / "work/scores"
    shutil.rmtree(scores / "repetition/seed0")
    shutil.copytree(scores / "frequency/seed0", scores / "repetition/seed0")
    assert "Its scores are not of the checkpoints" in study.run(
        "shadows", "stage", "compare", status=2
    )


def test_what_is_damaged_in_place_is_made_again_with_the_same_result(study):
    before = study.tables()
    overwrite(study.root / RUN / WEIGHTS, (study.root / RUN / WEIGHTS).read_bytes()[:7000])
    scores = study.root / "work/scores/frequency/seed0/scores.csv"
    overwrite(scores, scores.read_bytes().replace(b",3.", b",2."))
    output = study.run("dvc", "repro", "compare")
    assert "damaged" in output
    assert [s for s in study.stages_run(output) if "train" in s] == ["train@repetition-0"]
    assert study.tables() == before


def test_a_diverged_condition_is_a_result_and_the_others_are_compared(finished):
    finished.configure("+conditions.boom={training:{learning_rate:1e9,max_grad_norm:null}}")
    finished.repro()
    audit = json.loads((finished.root / "results/audit.json").read_text())
    assert [run["condition"] for run in audit["runs"] if run["diverged_at"]] == ["boom"]
    assert "diverged at step" in finished.states()["train@boom-0"]["detail"]
    assert "diverged" in (finished.root / "results/report.html").read_text()
    verdicts = pd.read_csv(finished.root / "results/tables/verdicts.csv")
    assert "Ahead" not in set(verdicts[verdicts.condition == "boom"].trend)
    assert "repetition" in set(verdicts.condition)


@pytest.mark.long
def test_runs_that_start_from_a_diverged_one_hold_up_no_others(finished):
    boom = "+conditions.boom={training:{learning_rate:1e9,max_grad_norm:null}}"
    before = pd.read_csv(finished.root / "results/tables/verdicts.csv")
    finished.configure(boom, "tuning.start=boom")
    finished.repro()
    after = pd.read_csv(finished.root / "results/tables/verdicts.csv")
    assert set(before.condition) - set(after.condition) == set(finished.params()["follow_ups"])
    detail = finished.states()["train@duplicated-0"]["detail"]
    assert detail.startswith("not trained, since boom-0 diverged at step")
    assert "Some runs were not trained" in (finished.root / "results/report.html").read_text()
