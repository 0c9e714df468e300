"""The error for anything that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. Its message names the file or key, the cause and the remedy."""


def nearest(word: str, options: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the option closest to `word`; or ''."""
    matches = get_close_matches(word, list(options), n=1, cutoff=0.5)
    return f' Did you mean "{matches[0]}"?' if matches else ""
