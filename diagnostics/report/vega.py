"""A figure as a Vega-Lite specification and rows, for the page and for export."""

import json
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pandas as pd

from diagnostics.report.page import Figure, chosen

_DIGITS = 6
#: In JSON: an escaped backslash, which is kept, or a character that an SVG file cannot hold.
_NOT_IN_XML = re.compile(r"(\\\\)|\\u00[01].|\\[bf]|[\ufffe\uffff]")
_CHOSEN = re.compile(r"\{chosen:\w+\}")
_TITLE_LINE = re.compile(r".{1,46} |.{46}", re.DOTALL)
_STYLE = {
    "font": "Helvetica, Arial, sans-serif",
    "title": {"anchor": "start", "fontSize": 14, "subtitleFontSize": 12, "offset": 8},
    "view": {"stroke": None},
    "axis": {"labelFontSize": 11, "titleFontSize": 12, "gridColor": "#ececec"},
    # A limit of 0 is none: long labels and titles are wrapped, and never cut.
    "style": {"rows": {"labelLimit": 0, "labelPadding": 8}},
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "labelLimit": 0},
    "legend": {"orient": "top", "labelFontSize": 12, "labelLimit": 0, "symbolLimit": 0},
}


@lru_cache(maxsize=256)
def specification(figure: Figure) -> dict[str, Any]:
    """The chart, still without its rows."""
    # Validating against the schema would take longer than all the rest of the report.
    return dict(figure.chart.to_dict(validate=False)) | {"config": _STYLE}


def first_view(figure: Figure) -> tuple[str, list[str]]:
    """What the page shows first, as titled JSON, and what each selector has chosen, in words."""
    rows, choices = figure.rows(), {}
    for selector in figure.selectors:
        options = rows[selector.column].drop_duplicates().tolist()
        choices[selector.column] = selector.default if selector.default in options else options[-1]
        rows = rows[rows[selector.column] == choices[selector.column]]
    columns = {str(name): _values(rows[name]) for name in rows}
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    titles = {chosen(column): str(value) for column, value in choices.items()}
    shown = [f"{one.label}: {choices[one.column]}" for one in figure.selectors]
    title = {"text": figure.title, "subtitle": " · ".join(shown)}
    spec = _retitled(specification(figure), titles) | {"title": title}
    text = json.dumps(spec | {"datasets": {"rows": records}}, ensure_ascii=False)
    return _NOT_IN_XML.sub(lambda found: found[1] or " ", text), shown


def packed(data: pd.DataFrame) -> dict[str, Any]:
    """A table by columns, with each text stored once, which makes it several times smaller."""
    columns: dict[str, Any] = {}
    for name in data:
        if pd.api.types.is_numeric_dtype(data[name]):
            columns[str(name)] = {"values": _values(data[name])}
        else:
            codes, levels = pd.factorize(data[name])
            columns[str(name)] = {"values": codes.tolist(), "levels": levels.tolist()}
    return {"length": len(data), "columns": columns}


def _values(column: "pd.Series[Any]") -> list[Any]:
    if pd.api.types.is_float_dtype(column):
        numbers = column.astype(float).tolist()
        return [_rounded(number) if math.isfinite(number) else None for number in numbers]
    return column.astype(object).where(column.notna(), None).tolist()


def _rounded(number: float) -> float:
    is_count = number.is_integer() and abs(number) < 2**53
    return int(number) if is_count else float(f"{number:.{_DIGITS}g}")


def _retitled(node: Any, titles: Mapping[str, str]) -> Any:
    """Vega takes a title such as `constructor` or `if` for code, unless it ends in a space."""

    def lines(title: str) -> list[str] | str:
        filled = _CHOSEN.sub(lambda found: titles.get(found[0], found[0]), title) + " "
        return _TITLE_LINE.findall(filled) or filled

    if isinstance(node, dict):
        return {
            key: lines(value)
            if key == "title" and isinstance(value, str)
            else _retitled(value, titles)
            for key, value in node.items()
        }
    return [_retitled(item, titles) for item in node] if isinstance(node, list) else node
