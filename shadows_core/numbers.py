"""Numbers as spreadsheets and people write them: 0.5, 0,5, 1 234,5, 1,234.5, −3, 12%."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

Mark = Literal[".", ","]

_SPACES = re.compile(r"(?<=\d)[\s'’_](?=\d{3}(?!\d))")


def _form(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d{{1,3}})?")


_FORMS: dict[Mark, re.Pattern[str]] = {".": _form(".", ","), ",": _form(",", ".")}


def readings(text: str) -> dict[Mark, Decimal]:
    """What the text means under each decimal mark that it fits. "1,234" fits both."""
    text = _SPACES.sub("", text.strip().replace("−", "-").replace("–", "-"))
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    return {
        mark: Decimal(text.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, form in _FORMS.items()
        if form.fullmatch(text)
    }


def decimal_mark(texts: Iterable[str], delimiter: str | None) -> Mark | None:
    """The mark that a file uses, or None if that would be a guess.

    Any number that fits only one mark decides. Failing that, the delimiter does, where the file
    follows its custom: commas with semicolons, and points otherwise.
    """
    fitting: set[Mark] = set()
    used: set[str] = set()
    for text in texts:
        if len(found := readings(text)) == 1:
            fitting |= set(found)
        used |= set(text) & {".", ","}
    if fitting:
        return fitting.pop() if len(fitting) == 1 else None
    customary: Mark = "," if delimiter == ";" else "."
    return customary if used <= {customary} else None


def plain(number: Decimal) -> str:
    """The number as -1234.5: with no exponent, no groups and no zeros after its last decimal."""
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    amount = seconds / length
    return f"{amount:,.{int(amount < 10 and length > 1)}f} {name}"
