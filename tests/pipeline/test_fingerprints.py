"""The specs of costly work are those that each release gave, wherever today's code lives.

If one of these fails, an upgrade would retrain users' runs. A new setting needs `added_later`.
"""

import json
import tarfile
from pathlib import Path

import pytest

from pipeline.api.configure import configure
from pipeline.config.params import load_study
from pipeline.layout import Layout
from pipeline.stages.resolve import resolve
from shadows_core.fingerprint import fingerprint

RELEASES = Path(__file__).parents[1] / "releases"
ARCHIVES = sorted(RELEASES.glob("upgrade/*.tar.xz"))
#: A fine-tuning run's specs were stored under these names.
FORMER = {"examples": "corpus", "follow_up": "train"}
COSTLY = ("pool", "overlap", "instructions", "corpus", "train")


def definition_of(archive, root):
    """The study's settings and specs, without its results."""
    with tarfile.open(archive) as files:
        wanted = ("conf/", "params.yaml", "dvc.yaml", "work/specs/", "text/")
        files.extractall(root, [f for f in files if f.name.startswith(wanted)], filter="data")
    return Layout(root)


def costly_specs(study):
    named = ((FORMER.get(s, s), run, spec) for (s, run), spec in resolve(study).specs.items())
    return {f"{s}/{run}" if run else s: spec.fingerprint for s, run, spec in named if s in COSTLY}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def test_a_stored_study_has_the_specs_that_its_release_wrote(archive, tmp_path):
    layout, stored = definition_of(archive, tmp_path), {}
    for path in layout.specs.rglob("*.json"):
        stage, *run = path.relative_to(layout.specs).with_suffix("").parts
        if (stage := FORMER.get(stage, stage)) in COSTLY:
            stored["/".join([stage, *run])] = fingerprint(json.loads(path.read_text())["settings"])
    assert len(stored) > 10
    with layout.entered():
        assert costly_specs(load_study(layout)) == stored


def test_the_settings_of_the_second_release_have_the_fingerprints_that_it_gave(tmp_path):
    """The file has files and overrides that use its every operation and kind of start."""
    known = json.loads((RELEASES / "upgrade/0.2.0-specs.json").read_text())
    layout = definition_of(ARCHIVES[1], tmp_path / "study")
    for name, text in known["files"].items():
        (layout.root / name).parent.mkdir(exist_ok=True)
        (layout.root / name).write_text(text)
    with layout.entered():
        assert costly_specs(configure(layout, known["overrides"])) == known["specs"]
