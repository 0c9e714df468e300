"""A user's own benchmark file."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from diagnostics.benchmarks.config import BenchmarkConfig
from diagnostics.benchmarks.questions import FINAL_MARK, Question, Splits, Style, boxed
from diagnostics.benchmarks.sources.columns import (
    NAMES,
    Columns,
    column_key,
    detect_columns,
    expected_fields,
)
from diagnostics.benchmarks.sources.labels import Labelled, disagreeing, read_labels
from diagnostics.benchmarks.sources.unused import check_unused
from shadows_core.errors import InputError, note
from shadows_core.locations import Location
from shadows_core.numbers import Mark, plain, readings
from shadows_core.records import parse_cell, read_records

_LONGEST_LIST_CELL = 100_000
# Numbers to a person, perhaps, but no spreadsheet writes them: 007, (3), +44, 1e5, 12 345, .5, 5.
_NO_SPREADSHEET_NUMBER = re.compile(r"^-?(?:0\d|[(+.,–])|[eE]\d|[ '’_]|[.,]$")
#: A spreadsheet's errors and missing values, and an accountant's negatives.
_NUMBER_GONE_WRONG = re.compile(r"(?i)#[a-z/0]+[!?]?|n/?a|nan|null|\([\d.,]+\)|[\d.,]+-")
_LONGEST_CELL = 2**25
#: Beside a list of choices, data sets count these from 0.
_ITEMS = {"choice": "multiple choice", "pair": "minimal pairs", "generation": "generated answers"}
_ITEMS |= {"text": "plain text"}
_GENERATING = ("extract", "max_new_tokens", "stop")
_IDLE_KEYS = {
    "choice": _GENERATING,
    "pair": (*_GENERATING, "label_format"),
    "generation": ("label_format",),
    "text": (*_GENERATING, "label_format", "rewordings", "delimiter", "answer_with"),
}


@dataclass(frozen=True)
class _Row:
    id: str
    where: str
    cells: Mapping[str, Any]
    #: Its plain values under the file's own names, for templates.
    columns: Mapping[str, str]
    #: Of a CSV or TSV file.
    delimiter: str | None

    def value(self, column: str) -> Any:
        value = self.cells.get(column)
        if _is_blank(value):
            found = ", ".join(name for name, cell in self.cells.items() if not _is_blank(cell))
            raise InputError(
                f'{self.where}: the field "{column}" is missing or empty (found: {found}). '
                "Fill it in, or remove the item."
            )
        return value

    def text(self, column: str) -> str:
        return self.as_text(self.value(column), column)

    def optional(self, column: str | None) -> str:
        return "" if column is None or _is_blank(self.cells.get(column)) else self.text(column)

    def as_text(self, value: Any, column: str) -> str:
        if isinstance(value, list | dict) or _is_blank(value):
            raise InputError(f'{self.where}: "{column}" has {value!r:.60} in place of text.')
        if isinstance(value, str) and len(value) > _LONGEST_CELL:
            raise InputError(
                f'{self.where}: "{column}" has over {_LONGEST_CELL:,} characters. Split the item.'
            )
        # Spaces around a cell are a slip of typing. In JSON they are meant, as in the harness.
        return str(value).replace("\r\n", "\n").strip() if self.delimiter else str(value)


def read_splits(config: BenchmarkConfig, root: Path) -> Splits:
    test_file, *train_file = config.files(root)
    style, test = _read_questions(test_file, config)
    if not train_file:
        return Splits(style, test)
    train_style, train = _read_questions(train_file[0], config)
    if train_style != style or bool(train[0].text) != bool(test[0].text):
        raise InputError(
            f"{config.train} and {config.path} hold different sorts of item. A training split "
            "needs the fields of its test split."
        )
    return Splits(style, test, train)


def _read_questions(path: Location, config: BenchmarkConfig) -> tuple[Style, list[Question]]:
    records = list(read_records(path, expected_fields(config.fields), None, config.file_encoding))
    rows = [
        _Row(
            name,
            f"{path} line {record.line}",
            {column_key(name): value for name, value in record.fields.items()},
            {k: str(v) for k, v in record.fields.items() if isinstance(v, str | int | float)},
            record.delimiter,
        )
        for record, name in zip(records, _ids([r.line for r in records]), strict=True)
    ]
    if not rows:
        raise InputError(f"{path} has no items. Check the path.")
    # A field that the first item lacks is still the file's, so that item is the one at fault.
    every_field = {name: cell for row in reversed(rows) for name, cell in row.cells.items()}
    columns = detect_columns(every_field, config.fields, rows[0].where)
    config.check_unset(_IDLE_KEYS[columns.shape], f"for {_ITEMS[columns.shape]}, as {path} has")
    filled = [{k: v for k, v in row.cells.items() if not _is_blank(v)} for row in rows]
    unused = check_unused(filled, columns, config, str(path))
    if columns.shape == "generation" and rows[0].delimiter:
        for column in filter(None, map(columns.roles.get, ("answer", "final"))):
            rows = _with_lists(rows, column, path)
        rows = _with_plain_numbers(rows, columns.roles.get("final") or columns.roles["answer"])
    questions = [_question(row, columns) for row in rows]
    if columns.shape == "choice":
        labelled = [_labelled(row, columns) for row in rows]
        labels = read_labels(labelled, config.label_format)
        for other in [] if "label" in config.fields else sorted({*unused} & {*NAMES["label"]}):
            theirs = [
                replace(each, label=row.cells.get(other))
                for each, row in zip(labelled, rows, strict=True)
            ]
            if disagreeing(theirs, labels):
                raise InputError(
                    f'{path}: "{columns.roles["label"]}" and "{other}" could each be the label, '
                    "and they disagree. Name the right one with fields.label."
                )
        questions = [
            replace(question, options=each.choices, label=label)
            for question, each, label in zip(questions, labelled, labels, strict=True)
        ]
    return "choice" if columns.shape == "pair" else columns.shape, questions


def _ids(lines: Sequence[int]) -> list[str]:
    """Scores are paired by id, and a JSON list may have all its items on one line."""
    return [str(n) for n in (lines if len(set(lines)) == len(lines) else range(1, len(lines) + 1))]


def _with_lists(rows: list[_Row], column: str, path: Location) -> list[_Row]:
    """Cells that hold several right answers, as the lists that they were before they were saved."""
    found = [_answers_in(row.text(column), is_plural=column == "answers") for row in rows]
    if any(found):
        note(f'{path}: a list in "{column}" is read as several right answers.')
    return [
        replace(row, cells={**row.cells, column: answers}) if answers else row
        for row, answers in zip(rows, found, strict=True)
    ]


def _answers_in(cell: str, is_plural: bool) -> Any:
    value = parse_cell(cell)
    if isinstance(value, dict):
        return value if isinstance(value.get("text"), list) else None
    if value is None:
        return [part.strip() for part in cell.split("|")] if is_plural and "|" in cell else None
    # [1, 2] can be one answer, such as an interval. NumPy's [1 2] cannot.
    is_texts = all(isinstance(each, str) for each in value)
    return value if is_plural or is_texts or (len(value) > 1 and "," not in cell) else None


def _with_plain_numbers(rows: list[_Row], column: str) -> list[_Row]:
    """A column of numbers as a model writes them, -1234.5; any other column as it is."""
    cells = [row.cells[column] for row in rows]
    cells = [cell.strip() if isinstance(cell, str) else "" for cell in cells]
    found = [readings(unicodedata.normalize("NFKC", cell)) for cell in cells]
    for row, cell in zip(rows, cells, strict=True) if any(found) else ():
        if _NUMBER_GONE_WRONG.fullmatch(cell):
            note(f'{row.where}: among numbers, the answer "{cell}" is read as text. Check it.')
            break
    if any(map(_NO_SPREADSHEET_NUMBER.search, cells)):
        return rows
    # Spreadsheets part cells with semicolons where the comma is the decimal mark.
    possible: Sequence[Mark] = (".", ",") if rows[0].delimiter == ";" else (".",)
    marks = [mark for mark in possible if all(mark in each for each in found)]
    if not marks:
        return rows
    for row, cell, each in zip(rows, cells, found, strict=True):
        if each[marks[0]] != each[marks[-1]]:
            raise InputError(
                f'{row.where}: the answer "{cell}" can be {plain(each["."])} or '
                f"{plain(each[','])}. Save the file with commas between its cells and points in "
                "its decimals, or as JSON Lines."
            )
    return [
        replace(row, cells={**row.cells, column: plain(each[marks[0]])})
        for row, each in zip(rows, found, strict=True)
    ]


def _question(row: _Row, columns: Columns) -> Question:
    roles = columns.roles
    blank = Question(row.id, "", (), kind=row.optional(roles.get("kind")), columns=row.columns)
    if columns.shape == "text":
        return replace(blank, options=(row.text(roles["text"]),))
    if columns.shape == "pair":
        return replace(blank, options=(row.text(roles["good"]), row.text(roles["bad"])))
    before, after = row.optional(roles.get("context")), row.optional(roles.get("input"))
    text = "\n".join(filter(None, [before, row.text(roles["question"]), after]))
    if paraphrase := row.optional(roles.get("paraphrase")):
        blank = replace(blank, paraphrase="\n".join(filter(None, [before, paraphrase, after])))
    if columns.shape == "choice":
        return replace(blank, text=text)
    references = _texts(row, roles.get("answer") or roles["final"])
    accepted = _texts(row, roles["final"]) if "final" in roles else tuple(map(_result, references))
    return replace(blank, text=text, options=references[:1], accepted=accepted)


def _result(worked: str) -> str:
    """What follows GSM8K's mark, or stands in MATH's box; or else the whole answer."""
    marked = FINAL_MARK in worked
    return ((not marked and boxed(worked)) or worked.rpartition(FINAL_MARK)[2]).strip()


def _texts(row: _Row, column: str) -> tuple[str, ...]:
    value = row.value(column)
    if isinstance(value, dict) and value.get("text"):  # as in SQuAD
        value = value["text"]
    return tuple(row.as_text(v, column) for v in (value if isinstance(value, list) else [value]))


def _labelled(row: _Row, columns: Columns) -> Labelled:
    marks: tuple[str, ...] = ()
    if columns.choices:
        filled = [i for i, column in enumerate(columns.choices) if row.optional(column)]
        choices = tuple(map(row.text, columns.choices[: max(filled, default=0) + 1]))
    else:
        column = columns.roles["choices"]
        value = row.value(column)
        value = _parse_list(value, row.where) if isinstance(value, str) else value
        if isinstance(value, dict) and isinstance(value.get("text"), list):
            marks, value = tuple(map(str, value.get("label") or ())), value["text"]
        elif isinstance(value, dict):
            marks, value = tuple(map(str, value)), list(value.values())
        choices = tuple(row.as_text(v, column) for v in (value if isinstance(value, list) else []))
    if len(choices) < 2:
        raise InputError(
            f'{row.where}: an item needs at least two choices. Write them as ["a", "b"], as a|b, '
            "or in columns A, B and so on."
        )
    return Labelled(row.where, row.value(columns.roles["label"]), choices, marks)


def _parse_list(cell: str, where: str) -> Any:
    """A list in one cell: JSON, as pandas and `datasets` write it, or parted by bars."""
    cell = cell.strip()
    if len(cell) > _LONGEST_LIST_CELL:
        raise InputError(f"{where}: the choices take over {_LONGEST_LIST_CELL:,} characters.")
    if (parsed := parse_cell(cell)) is not None:
        return parsed
    if "|" not in cell and re.match(r"[\[{]\s*['\"]", cell):
        raise InputError(f"{where}: the list of choices is cut off or broken. Write it as JSON.")
    return [part.strip() for part in cell.split("|" if "|" in cell else "\n")]


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or value != value  # pandas writes NaN for no value
