"""The error for anything that the user can mend, and the note for what they should know."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache


class InputError(ValueError):
    """Bad input. Its message names the file or key, the cause and the remedy."""


@cache
def note(message: str) -> None:
    """Say on standard error what was chosen or left out, once however often a file is read."""
    printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
    print(f"Note: {printable}", file=sys.stderr)


def nearest(word: str, options: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the option closest to `word`; or ''."""
    matches = get_close_matches(word, list(options), n=1, cutoff=0.5)
    return f' Did you mean "{matches[0]}"?' if matches else ""


def first_few(names: Iterable[str], most: int) -> str:
    """Each different one once, and a count of those past the first `most`."""
    different = list(dict.fromkeys(names))
    more = len(different) - most
    return ", ".join(different[:most]) + f" and {more:,} more" * (more > 0)
