"""What ties a run to its corpus: training records this, and the audit takes it again."""

from pathlib import Path

from shadows_core.fingerprint import file_fingerprint, fingerprint


def view_fingerprint(view: Path) -> str:
    """The fingerprint of every file of a corpus view, which names its pools by their content."""
    files = (path for path in view.rglob("*") if path.is_file())
    return fingerprint(
        {path.relative_to(view).as_posix(): file_fingerprint(path) for path in files}
    )
