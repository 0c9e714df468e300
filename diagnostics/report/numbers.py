"""Numbers as a reader wants to see them."""

import math

import pandas as pd

ABSENT = "–"
NOT_RULED_OUT = "0 not ruled out"


def number(value: float | None, digits: int = 3, *, signed: bool = False) -> str:
    """`digits` significant digits, and all those before the point."""
    if value is None or pd.isna(value):
        return ABSENT
    if value == 0 or math.isinf(value):
        return f"{value:g}".replace("-0", "0")
    sign = "+" if signed else ""
    if abs(value) < 1e-4:
        mantissa, _, exponent = f"{value:{sign}.{digits - 1}e}".partition("e")
        return f"{mantissa}e{int(exponent)}".replace("-", "−")
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:{sign},.{max(0, digits - 1 - magnitude)}f}".replace("-", "−")


def estimate(difference: float, low: float, high: float) -> tuple[str, str]:
    """A difference and its interval, which is empty where there is none, as with one seed.

    An interval that was extended to 0, for want of significance, has no number at that end.
    """
    text, least, most = rounded(difference, low, high)
    if low == 0 < difference:
        return text, f"[{NOT_RULED_OUT}, up to {most}]"
    if high == 0 > difference:
        return text, f"[{NOT_RULED_OUT}, down to {least}]"
    return text, f"[{least}, {most}]" if least else ""


def rounded(difference: float, low: float, high: float) -> tuple[str, str, str]:
    """With no more digits than the interval warrants, but an end is never rounded to 0."""
    if pd.isna(low):
        return number(difference, signed=True), "", ""
    unit = max((high - low) / 2, abs(difference) / 100)

    def text(value: float, is_end: bool = True) -> str:
        if unit < 1e-5:
            return number(value, 2, signed=True)
        decimals = max(0, 1 - math.floor(math.log10(unit)))
        if is_end and value and not round(value, decimals):
            return number(value, 1, signed=True)
        return f"{value:+z,.{decimals}f}".replace("-", "−")

    return text(difference, is_end=False), text(low), text(high)


def count(value: float | None) -> str:
    return ABSENT if value is None or pd.isna(value) else f"{round(value):,}"


def p_value(p: float) -> str:
    if pd.isna(p):
        return ABSENT
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
