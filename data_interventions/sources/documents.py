"""From records to documents: which field is the text, and which the domain."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64_intdigest

from data_interventions.config import Source, override
from shadows_core.errors import InputError, note
from shadows_core.locations import Location
from shadows_core.records import (
    BadRow,
    Encoding,
    Record,
    field_value,
    file_kind,
    has_field,
    read_records,
)

if TYPE_CHECKING:
    from data_interventions.sources.sample import Thinning

TEXT_FIELDS = ("text", "content", "body", "document", "raw_content", "article", "passage", "story")
ID_FIELDS = ("id", "ID", "Id", "doc_id", "document_id", "_id", "uid", "uuid")
#: As `domain_field`, while a source is read whose domains are joined to it afterwards.
JOINED = "_joined"
#: The hash of a record that has no id.
NO_ID = 0
DOMAIN_FIELDS = (
    *("domain", "category", "topic", "subset", "meta.domain", "metadata.domain"),
    *("meta.pile_set_name", "meta.redpajama_set_name"),
)


@dataclass(frozen=True, slots=True)
class Document:
    """A text, with the other fields of the record that it came from."""

    text: str
    domain: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)
    #: As it is read from a source: its place in its file, from 0. Rows with no text count too.
    row: int = field(default=-1, compare=False, repr=False)


def record_id(fields: Mapping[str, Any], id_field: str | None = None) -> str | None:
    """As text, so that 7 and "7" are one id, and "007" another."""
    if id_field:
        value = field_value(fields, id_field)
    else:
        value = next((fields[name] for name in ID_FIELDS if name in fields), None)
    if isinstance(value, float):  # as pandas writes whole numbers beside a missing one
        value = int(value) if value.is_integer() else value if value == value else None
    return None if value is None else str(value).strip() or None


def id_hash(own: str | None) -> int:
    return NO_ID if own is None else xxh3_64_intdigest(own.encode(errors="replace"))


@dataclass
class DocumentReader:
    """Reads a source's records, and counts those that give no document."""

    source: Source
    #: The source's key, for advice: empty on the command line, and None if it has no settings.
    key: str | None
    #: How many skipped rows are named.
    warnings: int = 3
    dropped: Counter[str] = field(default_factory=Counter)
    #: Whether it keeps to itself which fields it detected.
    is_quiet: bool = False
    #: Is given the fields of each record that has no text.
    on_drop: Callable[[Mapping[str, Any]], object] = len
    #: The file that is being read and the row, and how many rows each finished file has.
    path: Location | None = None
    row: int = -1
    rows: dict[Location, int] = field(default_factory=dict)

    def read_file(
        self, path: Location, name: str = "", folder: str = "", thinning: "Thinning | None" = None
    ) -> Iterator[tuple[Record, Document]]:
        """`name` and `folder` are what `_file` and `_folder` give, where the path does not tell."""
        expect = (self.source.text_field,) if self.source.text_field else TEXT_FIELDS
        encoding = Encoding(self.source.encoding, self._spelt("encoding"))
        self.path, self.row = path, -1

        def skip(row: BadRow) -> None:
            self.row += 1
            self._bad_row(path, row)

        records = read_records(
            path, expect, skip, encoding, thinning.choose_blocks if thinning else None
        )
        yield from self.read(records, path, name, folder, thinning)
        self.rows[path] = thinning.ends[-1] if thinning and thinning.ends else self.row + 1

    def read(
        self,
        records: Iterable[Record],
        path: Location,
        name: str = "",
        folder: str = "",
        thinning: "Thinning | None" = None,
    ) -> Iterator[tuple[Record, Document]]:
        name, folder = name or path.name.partition(".")[0], folder or path.parent.name
        text_field, domain_fields = self.source.text_field, {}
        is_columnar = path == self.path and file_kind(path) in ("parquet", "arrow")
        for record in records:
            fields, self.row = record.fields, record.line - 1 if is_columnar else self.row + 1
            if thinning and not thinning.keeps(self.row):
                continue
            text_field = text_field or first_of(TEXT_FIELDS, fields)
            text = field_value(fields, text_field) if text_field else None
            if text is None and text_field and has_field(fields, text_field):
                self.dropped["empty"] += 1
                self.on_drop(fields)
            elif not isinstance(text, str):
                self._bad_row(path, self._no_text(record, text_field, text))
                self.on_drop(fields)
            else:
                names = tuple(fields)
                if names not in domain_fields:
                    domain_fields[names] = self._domain_field(record, path)
                    if len(domain_fields) == 1 and not self.is_quiet:
                        self._say_fields(path, fields, str(text_field), domain_fields[names])
                domain = _domain(fields, domain_fields[names], name, folder)
                others = {
                    n: v for n, v in fields.items() if n.casefold() != str(text_field).casefold()
                }
                yield record, Document(text, domain, others, self.row)

    def value(self, record: Record, path: Location, setting: str, name: str) -> Any:
        """The value of the field that a setting names, which may be empty but not absent."""
        if not has_field(record.fields, name):
            cause = f'no field "{name}" (found: {_listed(record.fields)})'
            remedy = f"Set {self._spelt(setting)}FIELD to one that every record has."
            raise BadRow(record.line, cause, remedy).error(path)
        return field_value(record.fields, name)

    def _domain_field(self, record: Record, path: Location) -> str | None:
        name = self.source.domain_field
        if name is None:
            return first_of(DOMAIN_FIELDS, record.fields)
        if name == JOINED:
            return None
        if name not in ("_file", "_folder"):
            self.value(record, path, "domain_field", name)
        return name

    def _say_fields(
        self, path: Location, fields: Mapping[str, Any], text: str, domain: str | None
    ) -> None:
        """Where they were detected, and there was a choice."""
        used = {text.casefold(), str(domain).casefold()}
        others = {name: value for name, value in fields.items() if name.casefold() not in used}
        if len(fields) > 1 and not self.source.text_field and self.source.reader != "sotu":
            place = path.parent if self.key is None else self.key or "FILE"
            note(
                f'{place}: the text is the field "{text}"'
                + (f', and the domain is "{domain}"' if domain else "")
                + f". Other fields, which are no part of the text: {_listed(others)}."
            )

    def _no_text(self, record: Record, name: str | None, value: Any) -> BadRow:
        strings = {k: len(v) for k, v in record.fields.items() if isinstance(v, str)}
        guess = max(strings, key=strings.__getitem__, default="FIELD")
        setting = self._spelt("text_field")
        remedy = f"Set {setting}{guess}" if setting else f'Rename "{guess}" to "text"'
        remedy += ", or mend that line."
        if value is None:
            cause = f'no field "{name or "text"}" (found: {_listed(record.fields)})'
        else:
            cause = f'the field "{name}" holds {str(value)[:40]}, which is not text'
        return BadRow(record.line, cause, remedy)

    def _bad_row(self, path: Location, row: BadRow) -> None:
        if not self.source.skip_bad_rows:
            if row.blames_file or self.key is None:
                raise row.error(path)
            switch = f"{self._spelt('skip_bad_rows')}true" if self.key else "--skip-bad-rows"
            raise InputError(f"{row.error(path)} To count and skip such rows, use {switch}.")
        self.dropped["bad_row"] += 1
        if self.dropped["bad_row"] <= self.warnings:
            print(f"Skipped {path} line {row.line}: {row.cause}.", file=sys.stderr)

    def _spelt(self, setting: str) -> str:
        if self.key is None:
            return ""
        return override(self.key, setting) if self.key else f"--{setting.replace('_', '-')} "


def first_of(names: Iterable[str], fields: Mapping[str, Any]) -> str | None:
    return next((name for name in names if has_field(fields, name)), None)


def _listed(fields: Mapping[str, Any]) -> str:
    return ", ".join(name[:40] for name in list(fields)[:20]) or "none"


def _domain(fields: Mapping[str, Any], name: str | None, file: str, folder: str) -> str:
    if name in ("_file", "_folder"):
        return file if name == "_file" else folder
    return domain_name(field_value(fields, name) if name else None)


def domain_name(value: Any) -> str:
    return "" if value is None or value != value else str(value).strip()
