"""The product outside its checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import pipeline
from pipeline.commands import init
from shadows_core.errors import InputError

PROJECT = Path(pipeline.__file__).parent.parent


def test_help_imports_nothing_heavy():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pipeline", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in shown.stderr.splitlines()}
    assert {"pipeline.cli", "typer"} <= imported
    assert not imported & {"torch", "transformers", "pandas", "numpy", "scipy", "dvc", "hydra"}


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "README.md").write_text("Mine.")
    (tmp_path / ".gitignore").write_text("secrets")
    init.command(tmp_path)
    assert (tmp_path / "README.md").read_text() == "Mine."
    assert (tmp_path / ".gitignore").read_text().splitlines()[:2] == ["secrets", "/work"]
    with pytest.raises(InputError, match="already has conf"):
        init.command(tmp_path)


@pytest.mark.long
def test_the_wheel_makes_a_report_with_no_checkout_git_identity_or_deepspeed(tmp_path, make_study):
    subprocess.run([sys.executable, "-m", "build", "-w", "-o", tmp_path, PROJECT], check=True)
    environment = tmp_path / "an environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)

    # The dependencies are borrowed, not downloaded again; the checkout and DeepSpeed are left out.
    borrowed = tmp_path / "borrowed"
    borrowed.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(word in entry.name for word in ("deepspeed", "benchmark_shadows", "pipeline")):
            (borrowed / entry.name).symlink_to(entry)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(f"{borrowed}\n")
    (wheel,) = tmp_path.glob("*.whl")
    python = environment / "bin/python"
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-index", wheel], check=True)

    tools = {str(Path(shutil.which(tool)).parent) for tool in ("git", "bash")}
    user = make_study("elsewhere")
    user.env = {
        "PATH": ":".join([str(environment / "bin"), *tools]),
        "PYTHONPATH": "",
        "HOME": str(tmp_path),
        "GIT_CONFIG_GLOBAL": "/dev/null",
    }
    user.run(environment / "bin/shadows", "init", tmp_path / "my study")
    user.root = tmp_path / "my study"
    (user.root / "train.py").write_text("raise SystemExit('a script of the user')\n")
    assert str(packages) in user.run(python, "-P", "-c", "import train; print(train.__file__)")
    user.configure("preset=smoke")
    user.run(python, "-P", "-m", "dvc", "repro")
    assert json.loads((user.root / "results/audit.json").read_text())["passed"]
    assert (user.root / "results/report.html").exists()
    assert "Start the study" in user.run("git", "log")
