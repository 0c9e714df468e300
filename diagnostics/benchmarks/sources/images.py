"""The images of a user's benchmark file."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.questions import Splits, sample
from diagnostics.benchmarks.sources.columns import column_key, expected_fields
from diagnostics.benchmarks.sources.unused import IMAGE_COLUMNS
from shadows_core.errors import InputError
from shadows_core.images import image_path, read_image
from shadows_core.locations import Location
from shadows_core.records import parse_cell, read_records


def image_files(config: BenchmarkConfig, root: Path) -> list[Location]:
    """The files that the items name, as far as they exist."""
    path = config.files(root)[0]
    files = []
    for line, value in _images(path, config):
        try:
            files.append(image_path(value, path.parent))
        except InputError as error:
            raise InputError(f"{path} line {line}: {error}") from None
    return [file for file in files if file and file.is_file()]


def with_images(splits: Splits, config: BenchmarkConfig, root: Path, folder: Path) -> Splits:
    """Store the images of the items to be scored in `folder`. Paths start beside the file."""
    path = config.files(root)[0]
    if all(value is None for _, value in _images(path, config)):
        config.check_unset(["tiles"], f"without images, and {path} has none")
        return splits
    if splits.style == "text" or config.train or config.samples:
        raise InputError(
            f"{path} has images, which need a question, and take no train, fewshot or samples. "
            "Remove those."
        )
    scored = set(map(id, sample(splits.test, config.limit, config.seed)))
    test = []
    for question, (line, value) in zip(splits.test, _images(path, config), strict=True):
        if value is not None and id(question) in scored:
            try:
                image = read_image(value, path.parent)
            except InputError as error:
                raise InputError(f"{path} line {line}: {error}") from None
            digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
            question = replace(question, image=f"{digest[:32]}.png")
            image.save(folder / question.image, compress_level=1)
        test.append(question)
    return replace(splits, test=test)


def _images(path: Location, config: BenchmarkConfig) -> Iterator[tuple[int, Any]]:
    """Each record's line and image, which may be None."""
    columns = [column_key(config.fields["image"])] if "image" in config.fields else IMAGE_COLUMNS
    for record in read_records(path, expected_fields(config.fields), None, config.file_encoding):
        cells = {column_key(name): cell for name, cell in record.fields.items()}
        value = next(filter(None, map(cells.get, columns)), None)
        value = (record.delimiter and value and parse_cell(value)) or value
        if isinstance(value, list):
            if len(value) > 1:
                raise InputError(f"{path} line {record.line}: an item takes one image. Split it.")
            (value,) = value
        yield record.line, value
