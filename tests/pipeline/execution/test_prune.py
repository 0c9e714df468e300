import json
import os

import pytest

from pipeline.execution.activity import cancel
from pipeline.execution.job_records import JobRecord, Scheduler, issue_job_record
from pipeline.execution.locks import exclusive, stage_runs
from pipeline.execution.prune import prune, remove_leftovers
from pipeline.layout import Layout
from pipeline.stages.specs import SPEC
from shadows_core.errors import InputError

UNUSED = {
    "work/cache/data/pools/old/tokens": 1000,
    "work/cache/data/tokens/key/old/tokens": 200,
    "work/cache/spectra/old-code/v1/ab/cd": 30,
}
LEFTOVERS = {
    "work/cache/data/pools/.partial-1234-x/tokens": 4,
    "runs/a/seed0/.partial-1234-step3/model": 4,
    "results/.partial-1234-report.html": 4,
}
IN_USE = {
    "work/cache/data/pools/current/tokens": 1,
    "work/cache/data/pools/current/manifest": 1,
    "work/cache/data/tokens/key/interrupted/tokens": 1,
    "work/cache/data/teacher/key/abc/answer.json": 1,
    "work/cache/data/scores/key/values": 1,
    "work/cache/scores/key/scores.json": 1,
    "work/cache/states/ab/save.json": 1,
    "work/cache/spectra/code/v1/ab/cd": 1,
    "work/cache/of-a-later-release/entry": 1,
}
ALWAYS = {
    "work/cache/states/whole-ab-cd/run.json": 1,
    "work/cache/executed/pool.json": 1,
    "runs/a/seed0/run.json": 1,
    ".partial-mine": 1,
}


@pytest.fixture
def layout(tmp_path):
    layout = Layout(tmp_path)
    for name, size in (UNUSED | LEFTOVERS | IN_USE | ALWAYS).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"x" * size)
        second = 3 if "interrupted" in name else 2 if "executed" in name else 1
        os.utime(tmp_path / name, (second, second))
    layout.pool.mkdir()
    os.link(layout.cache / "data/pools/current/tokens", layout.pool / "tokens")
    os.link(layout.cache / "data/tokens/key/old/tokens", tmp_path / "in DVC's cache")
    SPEC.write(layout.specs / "spectra/a-0.json", {"settings": {}, "code": "code"})
    return layout


def left(layout):
    return {name for name in UNUSED | LEFTOVERS | IN_USE | ALWAYS if (layout.root / name).exists()}


def test_prune_removes_what_is_unused_and_a_dry_run_says_the_same(layout):
    before, dry = left(layout), prune(layout, dry_run=True)
    assert left(layout) == before
    assert prune(layout) == dry
    assert left(layout) == set(IN_USE | ALWAYS)
    assert dry.removed == {
        "data/pools": 1000,
        "data/tokens": 200,
        "spectra": 30,
        "half-written files": 12,
    }
    assert dry.freed == 1042
    assert prune(layout).removed == {}


def test_pruning_everything_spares_the_outputs_and_the_record_of_what_ran(layout):
    prune(layout, everything=True)
    assert left(layout) == set(ALWAYS)
    assert (layout.pool / "tokens").exists()


def test_prune_and_cancel_work_on_a_full_disk_where_no_writer_gets_the_lock(layout, full_disk):
    with full_disk():
        with pytest.raises(OSError, match="too large"), exclusive(layout, "submit"):
            pass
        assert cancel(layout) == []
        prune(layout, everything=True)
    assert left(layout) == set(ALWAYS)
    assert not list(layout.jobs.glob("*.lock*"))


def test_a_study_can_be_looked_at_on_a_full_disk(finished):
    finished.configure("+conditions.new={training:{beta1:0.8}}")
    (finished.root / "work/cache/data/digests.json").unlink(missing_ok=True)
    said = {"status": "not submitted", "plan": "train@new-0", "summary": "OUT OF DATE"}
    for command, expected in said.items():
        assert expected in finished.run("bash", "-c", f"ulimit -f 0; shadows {command}")


def test_nothing_is_removed_while_a_stage_runs_or_waits(layout):
    before = left(layout)
    with stage_runs(layout):
        remove_leftovers(layout)
        with pytest.raises(InputError, match="A stage is running"):
            prune(layout)
    issue_job_record(
        layout, "pool", JobRecord("settings", str(layout.root), False, Scheduler.this())
    )
    with pytest.raises(InputError, match="shadows cancel"):
        prune(layout)
    assert left(layout) == before
    remove_leftovers(layout)
    assert left(layout) == before - set(LEFTOVERS)


def test_a_pruned_study_is_up_to_date_and_its_leftovers_go_when_it_starts(finished):
    assert "data/pools" in finished.run("shadows", "prune", "--all").partition("Kept")[0]
    leftover = finished.root / "runs/coverage/seed0/.partial-1234-step3"
    leftover.mkdir()
    (leftover / "config.json").write_text(json.dumps({}))
    assert finished.run("shadows", "submit", "--local") == "Every stage is up to date.\n"
    assert not leftover.exists()
