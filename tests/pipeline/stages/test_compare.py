"""The audit and the headline numbers, through real training and real DVC."""

import json

import pandas as pd
import pytest


def test_dvc_shows_the_headline_numbers(smoke):
    shown = json.loads(smoke.run("dvc", "metrics", "show", "--json"))
    numbers = shown[""]["data"]["results/metrics.json"]["data"]
    scores = pd.read_csv(smoke.root / "results/tables/scores.csv")
    last = scores.query("benchmark == 'heldout_in_domain' and condition == 'repetition'").iloc[-1]
    heldout = numbers["final"]["repetition"]["heldout_in_domain/bits_per_byte"]
    assert heldout["value"] == pytest.approx(last["value"], rel=1e-5)


def test_a_condition_that_changes_nothing_is_warned_of_before_training(make_study):
    warned = make_study().configure("+conditions.twin={label:Twin}")
    assert "twin will fail the audit: It has the data and the settings of coverage" in warned
    assert warned.count("will fail") == 1


@pytest.mark.long
def test_real_breaches_fail_the_study(finished):
    warned = finished.configure(
        "+conditions.idle={data:[{op:dedup,method:exact}]}",
        "+conditions.short={training:{steps:18}}",
    )
    assert "short will fail the audit" in warned
    output = finished.run("dvc", "repro", status=255)
    assert "audit FAILED" in output
    audit = json.loads((finished.root / "results/audit.json").read_text())
    found = {(breach["condition"], breach["check"]) for breach in audit["breaches"]}
    assert found >= {("idle", "intervention"), ("short", "budget")}
    assert {condition for condition, _ in found} == {"idle", "short"}
    assert "FAILED" in (finished.root / "results/report.html").read_text()
    assert "audit FAILED" in finished.run("shadows", "summary", status=2)

    finished.configure("~conditions.idle", "~conditions.short")
    assert not [stage for stage in finished.repro() if stage.startswith("train")]
    assert "Audit passed" in (finished.root / "results/report.html").read_text()
