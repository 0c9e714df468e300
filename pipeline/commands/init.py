"""`shadows init`."""

import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Annotated

import typer

import pipeline
from pipeline.layout import Layout
from shadows_core.errors import InputError

_DEFINITION = ("conf", "dvc.yaml", "params.yaml", ".dvc")
_OUTPUTS = ("work", "runs", "results")
_IGNORED = (*(f"/{name}" for name in _OUTPUTS), "__pycache__/")
_DVC_IGNORED = ("/config.local", "/tmp", "/cache")

_README = """\
# A benchmark-shadows study

    shadows configure preset=smoke   # choose settings; they are kept in conf/overrides.yaml
    shadows plan                     # see what would run, and what it costs
    dvc repro                        # run it; on Slurm, `shadows submit`
    shadows summary                  # print the main tables

The report is `results/report.html`, and the checkpoints are under `runs/`.
To add a condition, put a file in `conf/conditions/` and run `shadows configure`.
"""


def command(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a study folder, ready for `dvc repro`. Nothing is overwritten."""
    from pipeline.config.params import compose, write_params

    if not shutil.which("git"):
        raise InputError("DVC needs Git, and there is no `git` on the PATH. Install it.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    if taken := _taken(folder):
        raise InputError(f"{folder} already has {', '.join(taken)}. Name another folder.")

    layout, template = Layout(folder.resolve()), _template()
    (layout.root / ".dvc").mkdir(parents=True)
    # Only contents are copied: an installed package may be read-only.
    for source in (template / "dvc.yaml", template / ".dvc/config", *template.glob("conf/**/*.*")):
        target = layout.root / source.relative_to(template)
        if target != layout.conf / "overrides.yaml":
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    _add_lines(layout.root / ".gitignore", _IGNORED)
    _add_lines(layout.root / ".dvc" / ".gitignore", _DVC_IGNORED)
    if not (layout.root / "README.md").exists():
        (layout.root / "README.md").write_text(_README, encoding="utf-8")
    write_params(layout, compose(layout.conf, []))
    if not (layout.root / ".git").exists():
        _start_repository(layout.root)
    typer.echo(f"Made a study. Next: cd {shlex.quote(str(folder))} && dvc repro")


def _taken(folder: Path) -> list[str]:
    """DVC deletes what stands in an output's place. An empty folder, as on scratch, may stay."""
    taken = [name for name in (*_DEFINITION, "dvc.lock") if (folder / name).exists()]
    outputs = [folder / name for name in _OUTPUTS]
    return taken + [path.name for path in outputs if path.is_file() or any(path.glob("*"))]


def _template() -> Path:
    """A wheel carries a copy of the checkout's `conf/` and `dvc.yaml`."""
    package = Path(pipeline.__file__).parent
    return package / "template" if (package / "template").is_dir() else package.parent


def _add_lines(path: Path, lines: tuple[str, ...]) -> None:
    text = path.read_bytes() if path.exists() else b""
    missing = [line for line in map(str.encode, lines) if line not in text.splitlines()]
    with path.open("ab") as file:
        file.write(b"\n" if text and not text.endswith(b"\n") else b"")
        file.writelines(line + b"\n" for line in missing)


def _start_repository(root: Path) -> None:
    """`dvc exp run` needs a first commit."""

    def git(*arguments: str) -> bool:
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True).returncode == 0

    ours = (*_DEFINITION, ".gitignore", "README.md")
    if not git("init"):
        raise InputError(f"`git init` failed in {root}. Run it there to see why.")
    stand_in = ("-c", "user.name=shadows", "-c", "user.email=")
    identity = () if git("var", "GIT_AUTHOR_IDENT") else stand_in
    if not (git("add", *ours) and git(*identity, "commit", "-m", "Start the study")):
        typer.echo("Git made no first commit. `dvc repro` works; commit before `dvc exp run`.")
