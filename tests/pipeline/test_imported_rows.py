"""Imported runs as rows of a study. A copy of one of its own runs must give that run's results."""

import json
import shutil

import pandas as pd
import pytest

ELSEWHERE = (
    "+conditions.elsewhere={imported:[{seed:0,checkpoints:lab/run,batches:lab/run/batches.csv,"
    "corpus:lab/repetition.npy}]}"
)
REFERENCE = "+conditions.reference={imported:[{logs:lab/wandb.csv}],compare_to:null}"


@pytest.mark.long
def test_a_copy_of_a_run_has_its_results_until_its_batches_are_not_its_corpuss(finished):
    lab, results = finished.root / "lab", finished.root / "results"
    shutil.copytree(finished.root / "runs/repetition/seed0", lab / "run")
    (lab / "wandb.csv").write_text("Step,loss,val_loss\n1,5,4\n2,4,3\n")
    finished.run("shadows", "corpus", "export", "repetition", "--out", "lab/repetition.npy")
    before = pd.read_csv(results / "tables/contrasts.csv")
    finished.configure(ELSEWHERE, REFERENCE)
    assert finished.repro() == ["resolve", "compare", "report"]

    after = pd.read_csv(results / "tables/contrasts.csv")
    ours, theirs = (
        table.query("condition == @name and control == 'coverage'")
        .set_index(["metric", "step"])["difference"]
        .to_dict()
        for table, name in ((before, "repetition"), (after, "elsewhere"))
    )
    assert theirs == pytest.approx(ours)
    found = pd.read_csv(results / "tables/imported_audit.csv").query("condition == 'elsewhere'")
    unknown = set(found.loc[found["status"] != "passed", "check"])
    assert unknown == {"learning_rate", "settings"}
    audit = json.loads((results / "audit.json").read_text())
    checks = [audit["checks"][name] for name in ("batches", "initial_weights")]
    assert (audit["passed"], checks) == (None, [None, True])  # nothing is known of `reference`
    assert "Audit incomplete" in (results / "report.html").read_text()
    assert "elsewhere" in finished.run("shadows", "summary")

    (lab / "run/batches.csv").unlink()
    shutil.copy(finished.root / "runs/frequency/seed0/batches.csv", lab / "run")
    refusal = finished.run("dvc", "repro", "compare", status=255)
    assert "+conditions.elsewhere.waive=[batches]" in refusal
