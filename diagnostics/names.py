"""Naming many things in one message."""

from collections.abc import Iterable


def first_few(names: Iterable[str], most: int) -> str:
    """Each different one once, and a count of those past the first `most`."""
    different = list(dict.fromkeys(names))
    more = len(different) - most
    return ", ".join(different[:most]) + f" and {more:,} more" * (more > 0)
