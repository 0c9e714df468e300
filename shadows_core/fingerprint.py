"""Short names for values and file contents: equal exactly when those are."""

import hashlib
import json
from typing import Any

from shadows_core.errors import InputError
from shadows_core.inputs import note_inputs, note_object
from shadows_core.locations import Location, Url
from shadows_core.schema import plain

_DIGITS = 32


def fingerprint(value: Any) -> str:
    """The fingerprint of dataclasses, mappings, sequences and scalars; key order is ignored."""
    text = json.dumps(plain(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


def file_fingerprint(path: Location) -> str:
    """The fingerprint of a file's bytes, or of an object's size and ETag."""
    if isinstance(path, Url):
        if not (path := path.seen()).is_file():
            raise InputError(f"{path} is no file that exists. Check the URL.")
        note_object(path.text, f"{path.size} {path.version}")
        return fingerprint([path.size, path.version])
    note_inputs([path])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]
