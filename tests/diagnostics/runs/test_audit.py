"""Each breach is planted in the files of a sound study."""

import json
import shutil
from dataclasses import replace

import pytest

from diagnostics.runs.audit import Audit
from diagnostics.runs.design import Declaration
from pipeline.layout import Run
from shadows_core.errors import InputError

CONTROL, RATE, REPEAT = Run("coverage", 0), Run("lr_control", 0), Run("repetition", 0)


@pytest.fixture
def study(synthetic, tmp_path):
    return synthetic.SyntheticStudy(tmp_path, synthetic.design(3), seeds=1, layers=1)


def edit(path, key, value):
    content = node = json.loads(path.read_text())
    *parents, last = key.split(".")
    for name in parents:
        node = node[name]
    node[last] = value
    path.write_text(json.dumps(content))


def breaches(study):
    with pytest.raises(InputError, match="audit FAILED") as refusal:
        study.compare()
    audit = json.loads((study.layout.results / "audit.json").read_text())
    assert audit["passed"] is False
    assert all(breach["message"] in str(refusal.value) for breach in audit["breaches"])
    failed = {name for name, held in audit["checks"].items() if held is False}
    assert failed == {breach["check"] for breach in audit["breaches"]}
    return {(breach["condition"], breach["check"]) for breach in audit["breaches"]}


@pytest.mark.parametrize(
    ("run", "key", "value", "check"),
    [
        (REPEAT, "hashes.initial_weights", "other", "initial_weights"),
        (REPEAT, "hashes.tokenizer", "other", "tokenizer"),
        (REPEAT, "tokens", 1, "budget"),
        (REPEAT, "settings.training.learning_rate", 0.003, "settings"),
        (RATE, "settings.training.learning_rate_floor", 0.1, "settings"),
        (RATE, "settings.model.layers", 2, "settings"),
        (RATE, "settings.training.learning_rate", 0.001, "intervention"),
        (RATE, "hashes.batches", "other", "batches"),
        (CONTROL, "spec_fingerprint", "older", "current"),
        (REPEAT, "view_fingerprint", "older", "current"),
        (REPEAT, "seed", 1, "current"),
        (REPEAT, "checkpoints", [0, 72], "complete"),
    ],
)
def test_a_breach_in_a_runs_record(study, run, key, value, check):
    edit(study.layout.run(run) / "run.json", key, value)
    assert breaches(study) == {(run.condition, check)}


@pytest.mark.parametrize(
    ("key", "value", "check"),
    [
        ("spec_fingerprint", "older", "current"),
        ("test_overlap.facts", 2, "test_items"),
        ("heldout_twins", 1, "twins"),
    ],
)
def test_a_breach_in_a_corpus(study, key, value, check):
    edit(study.layout.proof(CONTROL) / "proof.json", key, value)
    assert breaches(study) == {("coverage", check)}


def test_an_intervention_that_did_nothing(study):
    shutil.copy(study.layout.run(CONTROL) / "batches.csv", study.layout.run(REPEAT))
    assert breaches(study) == {("repetition", "intervention")}


def test_a_setting_that_training_never_used(study):
    log = (study.layout.run(CONTROL) / "log.csv").read_text()
    (study.layout.run(RATE) / "log.csv").write_text(log.replace("coverage", "lr_control"))
    assert breaches(study) == {("lr_control", "intervention")}


@pytest.mark.parametrize("window", [(0, 35), (1, 36)])
def test_one_batch_changed_outside_the_window(study, window):
    study.design = (*study.design[:2], replace(study.design[2], window_steps=window))
    assert breaches(study) == {("repetition", "batches")}


def test_another_budget_is_a_breach_even_when_declared(study):
    study.design = (
        study.design[0],
        Declaration("lr_control", "coverage", declared=("learning_rate", "steps")),
    )
    study.runs = study.runs[:2]
    edit(study.layout.run(RATE) / "run.json", "settings.training.steps", 36)
    edit(study.layout.run(RATE) / "run.json", "steps", 36)
    assert ("lr_control", "budget") in breaches(study)


def test_a_seed_that_is_a_copy_of_another(synthetic, tmp_path):
    study = synthetic.SyntheticStudy(tmp_path, synthetic.design(1), seeds=2, layers=1)
    hashes = json.loads((study.layout.run(CONTROL) / "run.json").read_text())["hashes"]
    edit(study.layout.run(Run("coverage", 1)) / "run.json", "hashes", hashes)
    assert breaches(study) == {("coverage", "independent_seeds")}


def test_kept_runs_and_declared_overlap_pass_and_are_recorded(study):
    edit(study.layout.run(REPEAT) / "run.json", "code", "older")
    edit(study.layout.run(REPEAT) / "run.json", "attempts", [{"code": "older"}])
    edit(study.layout.proof(REPEAT) / "proof.json", "test_overlap.facts", 2)
    edit(study.layout.proof(REPEAT) / "proof.json", "declared_overlap", ["facts"])
    study.compare()
    audit = Audit.read(study.layout.results / "audit.json")
    assert audit.passed
    notes = {note.check for note in audit.notes}
    assert notes == {"kept_run", "code", "declared_overlap"}
    assert audit.checks["weights"] == "unknown"  # these records have no fingerprints of files
    assert [run.changed_batches for run in audit.runs] == [None, 0, 36]


def test_a_failed_audit_leaves_no_verdict_and_no_earlier_report(study):
    results = study.layout.results
    study.compare()
    (results / "paper").mkdir()
    (results / "report.html").write_text("Audit passed")
    edit(study.layout.run(REPEAT) / "run.json", "hashes.tokenizer", "other")
    breaches(study)
    assert "FAILED" in (page := (results / "report.html").read_text())
    assert "another tokenizer" in page
    assert not (results / "paper").exists()
    assert not (results / "tables/verdicts.csv").exists()
    assert (results / "tables/scores.csv").exists()
    assert json.loads((results / "metrics.json").read_text())["audit_passed"] is False
    with pytest.raises(InputError, match="another tokenizer"):
        study.report()


def test_runs_that_the_study_does_not_name_are_not_read(study):
    (study.layout.run(REPEAT) / "run.json").write_text("damaged")
    study.design, study.runs = study.design[:2], study.runs[:2]
    study.compare()
    assert all("repetition" not in path.read_text() for path in study.layout.tables.iterdir())
