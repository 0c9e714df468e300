"""Text in our CSV files that a spreadsheet shows and does not compute."""

import re

# What a spreadsheet takes for a formula. A signed number, such as "-0.5", is none.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![0-9.]+(?:[eE][+-]?[0-9]+)?$)")


def guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text
