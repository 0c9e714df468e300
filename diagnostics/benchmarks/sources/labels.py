"""Which choice a label means: an index from 0, a number from 1, a letter, or the choice's text."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from diagnostics.benchmarks.config import LabelFormat
from shadows_core.errors import InputError, note


@dataclass(frozen=True)
class Labelled:
    where: str
    label: Any
    choices: tuple[str, ...]
    #: The item's own names for its choices, as in ARC: A to D for some items, 1 to 4 for others.
    marks: tuple[str, ...] = ()


def _index(row: Labelled) -> int | None:
    whole = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?(?:[eE]\+0+)?", str(row.label).strip())
    return int(whole[1]) if whole else None


def _number(row: Labelled) -> int | None:
    number = _index(row)
    return None if number is None else number - 1


def _letter(row: Labelled) -> int | None:
    letter = str(row.label).strip("(). ").upper()
    marks = [mark.upper() for mark in row.marks] or list(string.ascii_uppercase)
    return marks.index(letter) if letter in marks else None


def _text(row: Labelled) -> int | None:
    text = str(row.label).strip()
    for fold in (str, str.casefold):
        choices = [fold(choice.strip()) for choice in row.choices]
        if fold(text) in choices:
            return choices.index(fold(text))
    return None


_READERS: dict[LabelFormat, Callable[[Labelled], int | None]] = {
    "index": _index,
    "letter": _letter,
    "text": _text,
    "number": _number,
}
_MEANING = {
    "index": "an index from 0",
    "number": "a number from 1",
    "letter": "a letter",
    "text": "the text of a choice",
}


def read_labels(rows: Sequence[Labelled], stated: LabelFormat | None) -> list[int]:
    """Indices from 0. One format holds for a whole file, so that a slip cannot pass as another."""
    candidates: list[LabelFormat] = [stated] if stated else ["index", "letter", "text"]
    if not stated and all(type(row.label) is int for row in rows):
        candidates = ["index"]  # typed as numbers, so not the text of a choice such as "2"
    # One label beyond the last index may be a slip. Several, with no 0, count from 1.
    if not stated and sum(_index(row) == len(row.choices) for row in rows) > 1:
        candidates.append("number")
    readings = {name: [_within(_READERS[name](r), r) for r in rows] for name in candidates}
    best = min(readings, key=lambda name: readings[name].count(None))
    labels = readings[best]
    if None in labels:
        row = rows[labels.index(None)]
        raise InputError(
            f"{row.where}: the label {row.label!r}, read as {_MEANING[best]}, is out of range for "
            f"the {len(row.choices)} choices. Mend it, or set label_format to index (from 0), "
            "number (from 1), letter or text."
        )
    for other, other_labels in readings.items():
        if None not in other_labels and other_labels != labels:
            row = next(r for r, a, b in zip(rows, labels, other_labels, strict=True) if a != b)
            raise InputError(
                f"{row.where}: the label {row.label!r} can be {_MEANING[best]} or "
                f"{_MEANING[other]}. Set label_format to {best} or {other}."
            )
    if not stated and best == "number":
        note(f"{rows[0].where}: the labels were read as numbers from 1, since only those fit all.")
    if not stated and best == "index" and 0 not in labels:
        raise InputError(
            f"{rows[0].where}: no label in the file is 0, so they may count from 1. Set "
            "label_format to index (from 0) or number (from 1)."
        )
    return [label for label in labels if label is not None]


def disagreeing(rows: Sequence[Labelled], labels: Sequence[int]) -> bool:
    """Whether another column can be read as labels too, and never as these."""
    readings = ([_within(read(row), row) for row in rows] for read in _READERS.values())
    whole = [reading for reading in readings if None not in reading]
    return bool(whole) and list(labels) not in whole


def _within(index: int | None, row: Labelled) -> int | None:
    return index if index is not None and 0 <= index < len(row.choices) else None
