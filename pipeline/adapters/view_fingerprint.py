"""What ties a run to its corpus: training records this, and the audit takes it again."""

from pathlib import Path

from data_interventions.sources.files import Files
from shadows_core.fingerprint import fingerprint


def view_fingerprint(view: Path, files: Files | None = None) -> str:
    """The fingerprint of every file of a corpus view, which names its pools by their content.

    `files` remembers those of unchanged files.
    """
    paths = [path for path in view.rglob("*") if path.is_file()]
    names = (path.relative_to(view).as_posix() for path in paths)
    return fingerprint(dict(zip(names, (files or Files(view)).fingerprints(paths), strict=True)))
