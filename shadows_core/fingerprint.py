"""Short names for values and file contents: equal exactly when those are."""

import hashlib
import json
from pathlib import Path
from typing import Any

from shadows_core.inputs import note_inputs
from shadows_core.schema import plain

_DIGITS = 32


def fingerprint(value: Any) -> str:
    """The fingerprint of dataclasses, mappings, sequences and scalars; key order is ignored."""
    text = json.dumps(plain(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


def file_fingerprint(path: Path) -> str:
    """The fingerprint of a file's bytes."""
    note_inputs([path])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
