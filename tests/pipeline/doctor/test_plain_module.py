"""The doctor in an environment with only torch, transformers, accelerate and what they require."""

import json
import os
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import pipeline


def required_by(*names):
    found, waiting = {}, [(name, "") for name in names]
    while waiting:
        name, extra = key = waiting.pop()
        if key not in found:
            found[key] = distribution(name)
            for need in map(Requirement, found[key].requires or ()):
                if not need.marker or need.marker.evaluate({"extra": extra}):
                    waiting += [(need.name, each) for each in ("", *need.extras)]
    return found.values()


@pytest.mark.long
def test_the_checks_pass_from_a_checkout_with_three_libraries(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "bare"}))
    for each in required_by("torch", "transformers", "accelerate"):
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(each.locate_file(top))
    assert not {"pandas", "hydra", "scipy"} & {p.name for p in packages.iterdir()}
    only = ("loss", "zero", "resume", "spectra", "scores", "speed", "cuda", "flock", "disk")
    command = [tmp_path / "bare/bin/python", "-m", "pipeline.doctor", f"--out={tmp_path / 'out'}"]
    done = subprocess.run(
        [*command, *(f"--only={part}" for part in only)],
        cwd=Path(pipeline.__file__).parent.parent,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((tmp_path / "out/doctor.json").read_text())
    assert report["passed"] is True
    statuses = {check["name"]: check["status"] for check in report["checks"]}
    assert statuses["cpu_resume"] == statuses["cpu_scores"] == "passed"
    for name, status in statuses.items():
        cannot_run = any(word in name for word in ("cuda", "zero", "nodes"))
        assert status == ("skipped" if cannot_run else "passed"), name
