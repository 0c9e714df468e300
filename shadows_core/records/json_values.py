"""Records from JSON: one object a line, a list of objects, or objects one after another."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import orjson

from shadows_core.locations import Location
from shadows_core.records.fields import has_field
from shadows_core.records.lines import LONGEST_RECORD, BadRow, Lines, Record

_DECODER = json.JSONDecoder(strict=False)
_VALUE_START = re.compile(r"[^\s,]")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_READ_AHEAD, _LONG_LINE = 2**20, 2**24


def json_records(
    path: Location, lines: Lines, expect: Sequence[str], by_line: bool
) -> Iterator[Record | BadRow]:
    first = next(
        (item for item in lines if isinstance(item[1], BadRow) or not _is_blank(item[1])), None
    )
    if first is None:
        return
    number, line = first
    if isinstance(line, BadRow):
        yield line
    else:
        spans_lines = line.strip() == "{" or line.lstrip().startswith("[")
        record = None if spans_lines else line_record(number, line)
        is_whole = isinstance(record, Record) and _wrapped(record.fields, expect) is None
        if record is None or not (by_line or is_whole):
            yield from _stream_records(path, number, chain([first], lines), expect)
            return
        yield record
        del record
    del first  # a line may be long, and is not kept while the others are read
    for number, line in lines:
        if isinstance(line, BadRow):
            yield line
        elif not _is_blank(line):
            yield line_record(number, line)


def _is_blank(line: str) -> bool:
    return not line or line.isspace()


def line_record(number: int, line: str) -> Record | BadRow:
    is_long = len(line := line.strip()) > _LONG_LINE
    if not is_long:  # orjson reserves many times a line's size
        with suppress(orjson.JSONDecodeError):
            return _record(number, orjson.loads(line), line)
    # Python writes NaN, and crawls hold halves of surrogate pairs: neither is strict JSON.
    try:
        return _record(number, _mended(_DECODER.decode(line)), line if is_long else None)
    except (RecursionError, ValueError) as error:
        return BadRow(number, _cause(error))


def _record(number: int, value: Any, raw: str | None = None) -> Record | BadRow:
    if isinstance(value, dict):
        return Record(number, value, raw=raw)
    if isinstance(value, str):
        return Record(number, {"text": value})
    return BadRow(number, f"it holds {str(value)[:40]} where an object should be")


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _mended(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else _LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    return [_mended(item) for item in value] if isinstance(value, list) else value


def _wrapped(value: Any, expect: Sequence[str]) -> list[Any] | None:
    """The records inside an object such as {"version": 1, "data": [...]}."""
    if not isinstance(value, dict) or any(has_field(value, name) for name in expect):
        return None
    lists = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    return lists[0] if len(lists) == 1 else None


def _stream_records(
    path: Location, number: int, lines: Lines, expect: Sequence[str]
) -> Iterator[Record | BadRow]:
    """Values one at a time, from line `number` on, so that a long list need not fit in memory."""
    text, at, in_list = "", 0, False
    while True:
        start = found.start() if (found := _VALUE_START.search(text, at)) else len(text)
        number, at = number + text.count("\n", at, start), start
        if text.startswith("]" if in_list else "[", at):
            at, in_list = at + 1, not in_list
            continue
        try:
            value, end = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            # The text always ends with a whole line, so an earlier fault is a real one.
            is_cut = not _VALUE_START.search(text, error.pos)
            if is_cut and (more := _more(path, number, lines, len(text) - at)):
                text, at = text[at:] + more, 0
                continue
            if at < len(text):
                number += text.count("\n", at, error.pos)
                raise BadRow(number, _cause(error)).error(path) from None
            break
        except (RecursionError, ValueError) as error:
            raise BadRow(number, _cause(error)).error(path) from None
        for item in (None if in_list else _wrapped(value, expect)) or [value]:
            yield _record(number, _mended(item))
        number, at = number + text.count("\n", at, end), end
    if in_list:
        cause = "the file ends before its list does"
        raise BadRow(number, cause, "Copy or download it again.").error(path)


def _more(path: Location, number: int, lines: Lines, kept: int) -> str:
    """At least as much again as was kept, so that a long value is parsed only a few times."""
    if kept > LONGEST_RECORD:
        cause = f"a value has over {LONGEST_RECORD:,} characters"
        raise BadRow(number, cause, "Write one record a line.").error(path)
    taken, size = [], 0
    for _, line in lines:
        if isinstance(line, BadRow):
            raise line.error(path)
        taken.append(line)
        if (size := size + len(line)) > max(_READ_AHEAD, kept):
            break
    return "".join(taken)
