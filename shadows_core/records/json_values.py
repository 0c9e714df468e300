"""Records from JSON: one object a line, a list of objects, or objects one after another."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from shadows_core.records.lines import LONGEST_RECORD, read_lines
from shadows_core.records.record import BadRow, Record, look_up

_Lines = Iterator[tuple[int, str | BadRow]]

_DECODER = json.JSONDecoder(strict=False)
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_READ_AHEAD = 2**20
_TOO_DEEP = "it is nested too deeply"


def json_records(path: Path, expect: Sequence[str], by_line: bool) -> Iterator[Record | BadRow]:
    lines = read_lines(path)
    first = next((item for item in lines if isinstance(item[1], BadRow) or item[1].strip()), None)
    if first is None:
        return
    number, line = first
    lines = chain([first], lines)
    if isinstance(line, str):
        spans_lines = line.strip() == "{" or line.lstrip().startswith("[")
        record = None if spans_lines else _line_record(number, line)
        is_whole = isinstance(record, Record) and _wrapped(record.fields, expect) is None
        if spans_lines or not (by_line or is_whole):
            yield from _stream_records(path, lines, expect)
            return
    for number, line in lines:
        if isinstance(line, BadRow):
            yield line
        elif line.strip():
            yield _line_record(number, line)


def _line_record(number: int, line: str) -> Record | BadRow:
    line = line.strip()
    try:
        return _record(number, orjson.loads(line), line)
    except orjson.JSONDecodeError:
        pass
    # Python writes NaN, and crawls hold halves of surrogate pairs: neither is strict JSON.
    try:
        return _record(number, _mended(_DECODER.decode(line)))
    except json.JSONDecodeError as error:
        return BadRow(number, _not_json(error))
    except (RecursionError, ValueError) as error:
        return BadRow(number, _TOO_DEEP if isinstance(error, RecursionError) else str(error))


def _record(number: int, value: Any, raw: str | None = None) -> Record | BadRow:
    if isinstance(value, dict):
        return Record(number, value, raw=raw)
    if isinstance(value, str):
        return Record(number, {"text": value})
    return BadRow(number, f"it holds {str(value)[:40]} where an object should be")


def _not_json(error: json.JSONDecodeError) -> str:
    return f"it is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"


def _mended(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else _LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    return [_mended(item) for item in value] if isinstance(value, list) else value


def _wrapped(value: Any, expect: Sequence[str]) -> list[Any] | None:
    """The records inside an object such as {"version": 1, "data": [...]}."""
    if not isinstance(value, dict) or any(_has(value, name) for name in expect):
        return None
    lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    return lists[0] if len(lists) == 1 else None


def _has(fields: dict[str, Any], name: str) -> bool:
    try:
        look_up(fields, name)
    except KeyError:
        return False
    return True


def _stream_records(path: Path, lines: _Lines, expect: Sequence[str]) -> Iterator[Record | BadRow]:
    stream, in_list = _Stream(path, lines), False
    while character := stream.next_character():
        if character == ("]" if in_list else "["):
            stream.advance(stream.position + 1)
            in_list = not in_list
            continue
        number, value = stream.line, stream.value()
        for item in (None if in_list else _wrapped(value, expect)) or [value]:
            yield _record(number, item)
    if in_list:
        cause = "the file ends before its list does"
        raise BadRow(stream.line, cause, "Copy or download it again.").error(path)


class _Stream:
    """Values one at a time, so that a long list need not fit in memory."""

    def __init__(self, path: Path, lines: _Lines) -> None:
        self._path, self._lines, self._text = path, lines, ""
        self.position, self.line = 0, 0

    def advance(self, position: int) -> None:
        self.line += self._text.count("\n", self.position, position)
        self.position = position

    def next_character(self) -> str:
        """The first character of the next value; empty at the end."""
        while True:
            if gap := _BETWEEN_VALUES.match(self._text, self.position):
                self.advance(gap.end())
            if self.position < len(self._text) or not self._read_more():
                return self._text[self.position : self.position + 1]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self.position)
                self.advance(end)
                return _mended(value)
            except json.JSONDecodeError as error:
                # The text always ends with a whole line, so an earlier fault is a real one.
                may_continue = error.pos >= len(self._text.rstrip())
                if not (may_continue and self._read_more()):
                    self.advance(error.pos)
                    raise BadRow(self.line, _not_json(error)).error(self._path) from None
            except (RecursionError, ValueError) as error:
                cause = _TOO_DEEP if isinstance(error, RecursionError) else str(error)
                raise BadRow(self.line, cause).error(self._path) from None

    def _read_more(self) -> bool:
        kept, size = [self._text[self.position :]], 0
        if len(kept[0]) > LONGEST_RECORD:
            cause = f"a value has over {LONGEST_RECORD:,} characters"
            raise BadRow(self.line, cause, "Write one record a line.").error(self._path)
        for number, line in self._lines:
            if isinstance(line, BadRow):
                raise line.error(self._path)
            self.line = self.line or number
            kept.append(line)
            size += len(line)
            if size > max(_READ_AHEAD, len(kept[0])):
                break
        if size:
            self._text, self.position = "".join(kept), 0
        return size > 0
