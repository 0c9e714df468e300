"""What each release stored, today's code opens. `scripts/store-release-*` make the files."""

import ast
import json
import shutil
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from data_interventions.corpus import open_corpus
from data_interventions.instructions.store import Examples
from data_interventions.instructions.view import ExampleBatches
from data_interventions.overlap import Overlap
from data_interventions.pool.intake import shards_in
from data_interventions.pool.store import Pool
from data_interventions.sources.files import Files
from diagnostics.benchmarks.frozen import Frozen
from diagnostics.runs.audit import Audit
from diagnostics.runs.record import read_run
from pipeline.config.overrides import read_overrides
from pipeline.execution.job_records import read_job_record
from pipeline.layout import Layout, Run
from pipeline.stages.instructions.summary import Summary
from pipeline.stages.specs import read_spec, recorded_code
from shadows_core.errors import InputError
from shadows_core.formats import Format
from train.state import RunState

PROJECT = Path(__file__).parents[2]
ARCHIVES = sorted(PROJECT.glob("tests/releases/*.tar.xz"))
PACKAGES = ("pipeline", "data_interventions", "train", "diagnostics", "shadows_core")
COVERAGE, DUPLICATED = Run("coverage", 0), Run("duplicated", 0)


def release_of(archive):
    return archive.name.removesuffix(".tar.xz")


@pytest.fixture(params=ARCHIVES, ids=release_of)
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

    shutil.rmtree(run)  # or it would be taken as finished
    stored.configure("keep_runs=true")
    stage("resolve")
    stage("train", "repetition")  # reads the pool, a view and a save
    assert json.loads((run / "run.json").read_text())["resumed_from"] == [6]
    for name, tensor in load_file(run / "step8/model.safetensors").items():
        np.testing.assert_allclose(tensor, weights[name], atol=1e-5)
    for condition in ("coverage", "repetition"):  # an edit to an operation outdates its corpus
        stage("corpus", condition)  # the overlap
    stage("train", "duplicated")  # instruction examples and their view
    for condition in ("coverage", "repetition", "duplicated"):
        stage("spectra", condition)  # checkpoints
        stage("evaluate", condition)  # frozen benchmarks
    stage("compare")  # run records and proofs
    for name, earlier in before.items():
        pd.testing.assert_frame_equal(table(name)[earlier.columns], earlier, atol=1e-3)


@pytest.fixture(scope="module")
def declared():
    """Every `Format(...)` in the source."""
    sources = (path.read_text() for name in PACKAGES for path in (PROJECT / name).rglob("*.py"))
    return [
        Format(*map(ast.literal_eval, node.args))
        for source in sources
        if "Format(" in source
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "Format"
    ]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """The folder of each release's study, with its samples of further formats in it."""
    folders = {}
    for path in ARCHIVES:
        folder = folders[release_of(path)] = tmp_path_factory.mktemp("release")
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
        shutil.copytree(path.with_name(release_of(path)), folder / "samples")
    return folders


@pytest.fixture(params=map(release_of, ARCHIVES))
def release(request, releases):
    return releases[request.param]


def formats_in(folder):
    """One file of each format and version."""
    contents = {path: json.loads(path.read_bytes()) for path in folder.rglob("*.json")}
    return {(c["format"], c["version"]): p for p, c in contents.items() if "format" in c}


def by_name(formats):
    return {name: each for each in formats for name in (each.name, *each.former_names)}


def assert_refused_when_newer(path, read):
    content = path.read_bytes()
    path.write_text(json.dumps(json.loads(content) | {"version": 1000}))
    try:
        with pytest.raises(InputError, match="Upgrade benchmark-shadows"):
            read()
    finally:
        path.write_bytes(content)


def test_every_format_is_declared_once_and_has_a_fixture_of_its_version(declared, releases):
    assert len({each.name for each in declared}) == len(declared)
    today = by_name(declared)
    folders = [*releases.values(), PROJECT / "tests/releases/unreleased"]
    stored = {(today[n].name, v) for folder in folders for n, v in formats_in(folder)}
    missing = [each for each in declared if (each.name, each.version) not in stored]
    assert missing == [], "store a fixture with scripts/store-release-*"


def test_every_stored_format_opens_and_a_newer_version_is_refused(declared, release):
    for (name, version), path in formats_in(release).items():
        read = partial(by_name(declared)[name].read, path)
        assert read()["version"] == version
        assert_refused_when_newer(path, read)


def open_view(layout, _):
    return open_corpus(layout.view(COVERAGE), layout.pool)


def open_examples(layout, _):
    return ExampleBatches(layout.view(DUPLICATED), layout.examples).batch(0)


def open_run(layout, _):
    return read_run(layout.run(COVERAGE), layout.proof(COVERAGE), view_fingerprint="")


def code_of_run(layout, _):
    return recorded_code(layout, COVERAGE, read_spec(layout, "train", COVERAGE))


def open_history(_, path):
    from train.checkpoints.tensors import read_history

    return read_history(path.parent)


def open_digests(layout, path):
    return Files(layout.root, cache=path.parent).fingerprints([layout.params])


def open_save(layout, path):
    return RunState(path.parents[2], layout.root / "resumed").begin() == 6


@pytest.mark.parametrize(
    ("pattern", "reader"),
    [
        ("work/pool/pool.json", lambda layout, _: Pool(layout.pool).tokens),
        ("work/tasks/facts/benchmark.json", lambda _, path: Frozen.read(path.parent).items),
        ("work/overlap/overlap.json", lambda layout, _: Overlap(layout.overlap).targets),
        ("work/instructions/summary.json", lambda _, path: Summary.read(path.parent).counts),
        ("work/instructions/examples/examples.json", lambda _, path: Examples(path.parent).content),
        ("work/corpora/coverage/seed0/view/view.json", open_view),
        ("work/corpora/duplicated/seed0/view/view.json", open_examples),
        ("work/corpora/coverage/seed0/proof/proof.json", open_run),
        ("runs/coverage/seed0/run.json", open_run),
        ("runs/coverage/seed0/run.json", code_of_run),
        ("work/specs/train/coverage-0.json", code_of_run),
        ("work/resume/*/*/*/attempts.json", lambda _, p: RunState(p.parent, p.parent).attempts()),
        ("work/resume/*/*/*/saves/step6/history.json", open_history),
        ("work/resume/*/*/*/saves/step6/save.json", open_save),
        ("results/audit.json", lambda _, path: Audit.read(path).passed),
        ("samples/digests.json", open_digests),
        ("samples/intake.json", lambda _, path: shards_in(path.parent, "source")),
        ("samples/ticket.json", lambda _, path: read_job_record(path).scheduler),
    ],
)
def test_a_reader_opens_a_stored_file_and_refuses_a_newer_one(release, pattern, reader):
    (path,) = release.glob(pattern)
    assert reader(Layout(release), path)
    assert_refused_when_newer(path, lambda: reader(Layout(release), path))


def test_stored_overrides_open_and_newer_ones_are_refused(release, tmp_path):
    assert "preset=smoke" in read_overrides(release / "conf")
    (tmp_path / "overrides.yaml").write_text("version: 1000\noverrides: {another: shape}\n")
    with pytest.raises(InputError, match="Upgrade benchmark-shadows"):
        read_overrides(tmp_path)
