"""What each release stored, today's code opens. `scripts/store-release-study` makes the files."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from data_interventions.corpus import open_corpus
from diagnostics.comparison.audit import Audit
from diagnostics.comparison.run_record import read_run
from shadows_core.errors import InputError

ARCHIVES = sorted((Path(__file__).parent.parent / "releases").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def stored(request, make_study):
    study = make_study()
    shutil.rmtree(study.root / "conf")
    with tarfile.open(request.param) as archive:
        archive.extractall(study.root, filter="data")
    return study


@pytest.mark.long
def test_a_stored_study_resumes_and_gives_its_tables_again(stored):
    def table(name):
        return pd.read_csv(stored.root / f"results/tables/{name}.csv")

    def stage(name, condition=None):
        stored.run("shadows", "stage", name, *(["--condition", condition] if condition else []))

    run = stored.root / "runs/repetition/seed0"
    weights = load_file(run / "step8/model.safetensors")
    before = {name: table(name) for name in ("corpora", "spectra", "scores", "training")}
    assert "coverage" in stored.run("shadows", "summary")

    stored.configure("keep_runs=true")
    stage("resolve")
    stage("train", "repetition")  # reads the pool, a view and a save
    assert json.loads((run / "run.json").read_text())["resumed_from"] == [6]
    for name, tensor in load_file(run / "step8/model.safetensors").items():
        np.testing.assert_allclose(tensor, weights[name], atol=1e-5)
    stage("corpus", "coverage")  # the overlap
    stage("follow_up", "duplicated")  # instruction examples and their view
    stage("spectra", "coverage")  # checkpoints
    stage("evaluate", "coverage")  # frozen benchmarks
    stage("compare")  # run records and proofs
    for name, earlier in before.items():
        pd.testing.assert_frame_equal(table(name)[earlier.columns], earlier, atol=1e-3)


def open_view(root):
    return open_corpus(root / "work/corpora/coverage/seed0/view", root / "work/pool")


def open_run(root):
    proof = root / "work/corpora/coverage/seed0/proof"
    return read_run(root / "runs/coverage/seed0", proof, view_fingerprint="")


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("work/pool/pool.json", open_view),
        ("work/corpora/coverage/seed0/view/view.json", open_view),
        ("work/corpora/coverage/seed0/proof/proof.json", open_run),
        ("runs/coverage/seed0/run.json", open_run),
        ("results/audit.json", lambda root: Audit.read(root / "results/audit.json")),
    ],
)
def test_a_stored_file_opens_and_a_newer_one_is_refused(stored, name, reader):
    assert reader(stored.root)
    path = stored.root / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 1000}))
    with pytest.raises(InputError, match="Upgrade benchmark-shadows"):
        reader(stored.root)
