"""Making a study's folder."""

import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from pipeline.api.configure import configure
from pipeline.config.params import compose, write_params
from pipeline.layout import Layout, template_folder
from shadows_core.errors import InputError

_DEFINITION = ("conf", "dvc.yaml", "params.yaml", ".dvc")
_OUTPUTS = ("work", "runs", "results")
_IGNORED = (*(f"/{name}" for name in _OUTPUTS), "__pycache__/")
_OF_THE_PAPER = ("conditions", "follow_ups")
#: By file of conf/, what only the paper's study has: keys with the comments above them, or lines.
_KEY = r"^(# [^@].*\n)*({}):.*\n(  .*\n)*"
_TEXT_OF_THE_PAPER = {
    "benchmarks/*": _KEY.format("facts"),
    "preset/laptop.yaml": _KEY.format("seeds|comparison|grid"),
    "comparison/*": r"^.* # for the paper's claims\n",
}
_DVC_IGNORED = ("/config.local", "/tmp", "/cache")

_README = """\
# A benchmark-shadows study

    shadows configure preset=smoke   # choose settings; they are kept in conf/overrides.yaml
    shadows plan                     # see what would run, and what it costs
    shadows submit --local           # run it; or `dvc repro`, or on Slurm `shadows submit`
    shadows summary                  # print the findings

The report is `results/report.html`, and the checkpoints are under `runs/`.
To add a condition, put a file in `conf/conditions/` and run `shadows configure`.
"""


def create(
    folder: Path, blank: bool, corpora: Mapping[str, str], say: Callable[[str], None]
) -> Layout:
    """Nothing is overwritten. A comparison of corpora starts from a blank study."""
    if not shutil.which("git"):
        raise InputError("DVC needs Git, and there is no `git` on the PATH. Install it.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    if taken := _taken(folder):
        raise InputError(f"{folder} already has {', '.join(taken)}. Name another folder.")

    layout = Layout(folder.resolve())
    overrides = []
    if corpora:
        from pipeline.config.corpora import comparison_overrides

        overrides = comparison_overrides(corpora, layout.root)
    _copy_template(layout, blank or bool(corpora))
    _add_lines(layout.root / ".gitignore", _IGNORED)
    _add_lines(layout.root / ".dvc" / ".gitignore", _DVC_IGNORED)
    if not (layout.root / "README.md").exists():
        (layout.root / "README.md").write_text(_README, encoding="utf-8")
    write_params(layout, compose(layout.conf, []))
    if overrides:
        configure(layout, overrides)
    if not (layout.root / ".git").exists() and not _start_repository(layout.root):
        say("Git made no first commit. `dvc repro` works; commit before `dvc exp run`.")
    return layout


def _copy_template(layout: Layout, blank: bool) -> None:
    template = template_folder()
    for source in (template / "dvc.yaml", template / ".dvc/config", *template.glob("conf/**/*.*")):
        name = source.relative_to(template)
        is_the_papers = name.parent.name in _OF_THE_PAPER and name.stem != "coverage"
        if name != Path("conf/overrides.yaml") and not (blank and is_the_papers):
            (layout.root / name).parent.mkdir(parents=True, exist_ok=True)
            # Only contents are copied: an installed package may be read-only.
            text = source.read_text(encoding="utf-8")
            for files, pattern in _TEXT_OF_THE_PAPER.items():
                if blank and name.match(files):
                    text = re.sub(pattern, "", text, flags=re.MULTILINE)
            (layout.root / name).write_text(text, encoding="utf-8")
    # The evidence for the default learning rate, which counts only while the baseline is that one.
    for source in template.glob("sweeps/*.csv"):
        if not (layout.sweeps / source.name).exists():
            layout.sweeps.mkdir(exist_ok=True)
            shutil.copyfile(source, layout.sweeps / source.name)


def _taken(folder: Path) -> list[str]:
    """DVC deletes what stands in an output's place. An empty folder, as on scratch, may stay."""
    taken = [name for name in (*_DEFINITION, "dvc.lock") if (folder / name).exists()]
    outputs = [folder / name for name in _OUTPUTS]
    return taken + [path.name for path in outputs if path.is_file() or any(path.glob("*"))]


def _add_lines(path: Path, lines: tuple[str, ...]) -> None:
    text = path.read_bytes() if path.exists() else b""
    missing = [line for line in map(str.encode, lines) if line not in text.splitlines()]
    with path.open("ab") as file:
        file.write(b"\n" if text and not text.endswith(b"\n") else b"")
        file.writelines(line + b"\n" for line in missing)


def _start_repository(root: Path) -> bool:
    """`dvc exp run` needs a first commit."""

    def git(*arguments: str) -> bool:
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True).returncode == 0

    ours = (*_DEFINITION, "sweeps", ".gitignore", "README.md")
    if not git("init"):
        raise InputError(f"`git init` failed in {root}. Run it there to see why.")
    stand_in = ("-c", "user.name=shadows", "-c", "user.email=")
    identity = () if git("var", "GIT_AUTHOR_IDENT") else stand_in
    return git("add", *ours) and git(*identity, "commit", "-m", "Start the study")
