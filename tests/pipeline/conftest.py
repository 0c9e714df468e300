import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

from pipeline.commands import init

ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS", "RAYON")}


@dataclass
class StudyFolder:
    """A study on disk, driven by the real commands."""

    root: Path
    env: dict = field(default_factory=dict)

    def start(self, *command, **options):
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        env = os.environ | ONE_THREAD | {"PATH": path, "HF_HUB_OFFLINE": "1"} | self.env
        env["DVC_SITE_CACHE_DIR"] = str(self.root.parent / "dvc-site")
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        return subprocess.Popen(command, cwd=self.root, env=env, text=True, **options)

    def run(self, *command, status=0):
        process = self.start(*command)
        output = process.communicate(timeout=900)[0]
        assert process.returncode == status, output
        return output

    def configure(self, *overrides, status=0):
        return self.run("shadows", "configure", *overrides, status=status)

    def repro(self, *targets):
        """The stages that DVC ran."""
        return self.stages_run(self.run("dvc", "repro", *targets))

    @staticmethod
    def stages_run(output):
        return re.findall(r"Running stage '(.+?)'", output)

    def outdated(self):
        return set(json.loads(self.run("dvc", "status", "--json"))) - {"resolve"}

    def states(self):
        printed = self.start("shadows", "status", "--json", stderr=None).communicate()[0]
        return {state["name"]: state for state in json.loads(printed)}

    def params(self):
        return yaml.safe_load((self.root / "params.yaml").read_text())

    def tables(self):
        return {path.name: path.read_bytes() for path in (self.root / "results/tables").iterdir()}

    def step_of(self, condition):
        """The step that an unfinished run has reached."""
        try:
            progress = self.root / "work/resume" / condition / "seed0/progress.json"
            return json.loads(progress.read_text())["step"]
        except FileNotFoundError:
            return 0

    def copy_to(self, root):
        def link_if_read_only(source, target):
            (shutil.copy2 if Path(source).stat().st_mode & 0o200 else os.link)(source, target)

        shutil.copytree(self.root, root, copy_function=link_if_read_only)
        return StudyFolder(root)


@pytest.fixture
def wait_for():
    def wait(condition, seconds=600, pause=0.05):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(pause)

    return wait


@pytest.fixture
def make_study(tmp_path, monkeypatch):
    """Makes a new study in which nothing has run."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def make(name="study"):
        init.command(tmp_path / name)
        return StudyFolder(tmp_path / name)

    return make


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """The smoke study after one `dvc repro`, shared by all test processes. Do not change it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    study, log = StudyFolder(base / "smoke study"), base / "smoke.log"
    with FileLock(base / "smoke.lock"):
        if not study.root.exists():
            init.command(study.root)
            (study.root / "train.py").write_text("raise SystemExit('a script of the user')\n")
            study.configure("preset=smoke")
            log.write_text(study.run("dvc", "repro"))
    assert log.exists(), "the smoke study failed in another test"
    study.first_stages = study.stages_run(log.read_text())
    return study


@pytest.fixture
def finished(smoke, tmp_path):
    """A copy of the finished smoke study."""
    return smoke.copy_to(tmp_path / "copy")


@pytest.fixture
def make_folder():
    """Drives a study that the Python API has made."""
    return StudyFolder
