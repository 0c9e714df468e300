"""A study that a release left half-way goes on under today's code, through real DVC."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from safetensors.numpy import load_file

from pipeline.execution.repository import open_repository
from pipeline.layout import Layout
from pipeline.stages.run_files import view_fingerprint
from pipeline.upgrade import upgrade

ARCHIVES = sorted(Path(__file__).parents[1].glob("releases/upgrade/*.tar.xz"))
TODAYS_GRAPH = (Path(__file__).parents[2] / "dvc.yaml").read_text()
of_the_first_release = pytest.mark.parametrize("stored", ARCHIVES[:1], ids=["0.1.0"], indirect=True)
COSTLY = ("pool", "overlap", "instructions", "corpus", "examples", "train", "follow_up")


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def stored(request, make_study):
    study = make_study()
    shutil.rmtree(study.root / "conf")
    with tarfile.open(request.param) as archive:
        archive.extractall(study.root, filter="tar")
    return study


def costly(stages):
    return [name for name in stages if name.partition("@")[0] in COSTLY]


def contents(root, *patterns):
    paths = (path for pattern in patterns for path in root.glob(pattern) if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def assert_same_weights(ours, theirs):
    """Another processor rounds differently, by far less than any change of the numerics would.

    AdamW magnifies that in the odd weight whose gradient is next to zero.
    """
    expected = load_file(theirs)
    errors = np.concatenate([abs(t - expected[n]).ravel() for n, t in load_file(ours).items()])
    assert np.quantile(errors, 0.998) < 2e-5
    assert errors.max() < 1e-3


def test_an_upgrade_retrains_nothing_resumes_and_keeps_the_effects(stored):
    root = stored.root
    finished = contents(root, "runs/[!r]*/**/*")
    assert costly(stored.repro()) == ["train@repetition-0"]
    assert (root / "dvc.yaml").read_text() == TODAYS_GRAPH
    assert not stored.outdated()
    run = root / "runs/repetition/seed0"
    assert json.loads((run / "run.json").read_text())["resumed_from"] == [6]
    assert_same_weights(run / "step8/model.safetensors", root / "expected/model.safetensors")
    for path in (root / "expected/tables").iterdir():
        earlier, now = pd.read_csv(path), pd.read_csv(root / "results/tables" / path.name)
        assert set(earlier.columns) <= set(now.columns), path.name
    earlier, now = (
        pd.read_csv(root / f"{at}/tables/contrasts.csv") for at in ("expected", "results")
    )
    both = earlier.merge(now, on=["condition", "control", "metric", "step"], how="left")
    both = both[both.metric.str.endswith("bits_per_byte")]
    np.testing.assert_allclose(both.difference_y, both.difference_x, atol=1e-4)
    audit = json.loads((root / "results/audit.json").read_text())
    assert audit["passed"]
    assert len({run["source"] for run in audit["runs"] if run["condition"] != "duplicated"}) > 1

    new = "+conditions.twice={data:[{op:repeat,times:2}]}"
    stored.configure(new, "training.optimizer=adamw")
    assert costly(stored.repro()) == ["corpus@twice-0", "train@twice-0"]
    assert contents(root, "runs/[!rt]*/**/*") == finished
    assert not (root / "work/specs/follow_up").exists()


def test_going_back_to_a_releases_settings_takes_its_runs_from_the_cache(stored):
    stored.run("dvc", "commit", "--force", "train@coverage-0", "follow_up@duplicated-0")
    stored.configure("training.weight_decay=0.3")
    assert "train@duplicated-0" in stored.repro("train@duplicated-0")
    stored.configure("training.weight_decay=0.1")
    assert "train@duplicated-0" not in stored.repro("train@duplicated-0")


@of_the_first_release
def test_a_fine_tuning_run_that_was_left_undone_is_trained_once_under_the_former_graph(stored):
    lock = yaml.safe_load((stored.root / "dvc.lock").read_text())
    del lock["stages"]["follow_up@duplicated-0"]
    (stored.root / "dvc.lock").write_text(yaml.safe_dump(lock))
    for folder in ("runs/duplicated", "work/spectra/duplicated"):
        shutil.rmtree(stored.root / folder)
    assert costly(stored.repro("spectra@duplicated-0")) == ["follow_up@duplicated-0"]
    assert not stored.outdated() & {"corpus@duplicated-0", "train@duplicated-0"}


def test_a_users_own_stages_and_edits_outlast_the_upgrade(stored, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(stored.root.parent / "dvc-site"))
    own = (
        "  count:  # of mine\n    foreach: ${matrix.follow_ups}\n    do:\n"
        "      cmd: wc runs/${item}/seed0/log.csv\n      deps: [runs]\n\n  compare:"
    )
    for name in ("dvc.yaml", "dvc.lock"):
        text = (
            (stored.root / name)
            .read_text()
            .replace("shadows stage train", "nice shadows stage train")
        )
        (stored.root / name).write_text(text.replace("  compare:", own))
    with open_repository(Layout(stored.root)) as repository:
        stages = repository.stages()
        changed = [name for name in costly(stages) if stages[name].first_change(())]
    assert changed == ["train@repetition-0"]
    assert stages["train@duplicated-0"].commands[0].startswith("nice ")
    assert stages["count@duplicated"].commands == ["wc runs/duplicated/seed0/log.csv"]
    assert "# of mine" in (stored.root / "dvc.yaml").read_text()


def test_a_stage_of_the_user_with_a_former_name_keeps_its_record(tmp_path):
    own = "  examples:\n    foreach: ${matrix.rows.all}\n    do: {cmd: 'sample ${key}'}\n\nmetrics:"
    (tmp_path / "dvc.yaml").write_text(TODAYS_GRAPH.replace("\nmetrics:", own))
    lock = "stages:\n  corpus@a-0: {cmd: ours, deps: []}\n  examples@a-0: {cmd: own, deps: []}\n"
    (tmp_path / "dvc.lock").write_text(lock)
    upgrade(Layout(tmp_path))
    assert (tmp_path / "dvc.lock").read_text() == lock


def test_what_has_kept_its_declared_version_gives_the_same_result(stored, tmp_path):
    """If this fails, undo the change, or raise that version in shadows_core/versions.py."""
    root = stored.root
    data = ("work/pool/**/*", "work/instructions/examples/**/*", "work/corpora/*/*/view/**/*")
    before = contents(root, *data, "work/overlap/**/*", "runs/*/*/batches.csv")
    shutil.move(root / "runs", tmp_path / "runs")
    for folder in ("work", ".dvc/cache"):
        shutil.rmtree(root / folder)
    (root / "dvc.lock").unlink()
    stored.configure()
    stored.repro("train")
    after = contents(root, *data, "work/overlap/**/*", "runs/*/*/batches.csv")
    assert [name for name in before if after.get(name) != before[name]] == []
    for path in tmp_path.glob("runs/*/*/step[48]/model.safetensors"):
        assert_same_weights(root / path.relative_to(tmp_path), path)


@of_the_first_release
def test_the_other_operations_give_the_views_that_their_release_gave(stored):
    """The file has each operation, and the fingerprint that its view had at that release."""
    known = json.loads((ARCHIVES[0].parent / "0.1.0-views.json").read_text())
    (stored.root / "mine.py").write_text(known["module"])
    (stored.root / "more.jsonl").write_text(known["text"])
    stored.configure(
        *(f"+conditions.{name}={{data:[{op}]}}" for name, (op, _) in known["views"].items())
    )
    stored.run("shadows", "submit", "--local", "corpus")
    found = {
        n: view_fingerprint(stored.root / f"work/corpora/{n}/seed0/view") for n in known["views"]
    }
    assert found == {name: view for name, (_, view) in known["views"].items()}
