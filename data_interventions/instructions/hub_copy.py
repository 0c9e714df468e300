"""The records of a Hub data set, kept on this machine once they have been read."""

import base64
import io
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from data_interventions.config import Source
from data_interventions.sources import hub
from data_interventions.sources.files import Files
from data_interventions.workers import cached
from shadows_core.code import code_fingerprint
from shadows_core.fingerprint import fingerprint
from shadows_core.images import read_image
from shadows_core.records import Record


def kept_records(source: Source, files: Files, key: str, limit: int | None) -> Iterator[Record]:
    """The first `limit` records. A pinned revision never changes, so its copy stays good."""
    records = islice(hub.hub_records(source, files, key, None), limit)
    content = files.fingerprints(hub.local_files(source, files, key))
    if files.cache is None:
        yield from records
        return

    def save(folder: Path) -> None:
        with (folder / "records.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(r.fields, default=_as_text) + "\n" for r in records)

    name = fingerprint([source, content, limit, code_fingerprint(__name__)])
    folder = cached(files.cache / "hub" / name, save)
    with (folder / "records.jsonl").open(encoding="utf-8") as file:
        yield from (Record(row, json.loads(line)) for row, line in enumerate(file, 1))


def _as_text(value: Any) -> str:
    """An image becomes a data URI."""
    from PIL import Image

    if isinstance(value, Image.Image):
        read_image(value, Path()).save(content := io.BytesIO(), "PNG")
        value = content.getvalue()
    if isinstance(value, bytes):
        return f"data:;base64,{base64.b64encode(value).decode()}"
    return str(value)
