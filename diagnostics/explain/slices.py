"""The ways to cut held-out text into slices. None of them looks at a loss."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diagnostics.explain.text import Ints, Text

#: For each token, the name of its slice.
Labels = NDArray[np.object_]

FIELD = "field:"
ABSENT, OTHER = "(none)", "(other)"
IN_CONTEXT = np.array(["new", "seen earlier"], object)
_SHARES = (0.01, 0.1, 0.25, 0.5, 0.75)
_FREQUENCIES = ("rarest 1%", "1% to 10%", "10% to 25%", "25% to 50%", "50% to 75%", "commonest 25%")
_MOST_VALUES, _FEWEST_BINNED, _BINS = 32, 9, 5


@dataclass(frozen=True)
class Origin:
    """The record that a passage was cut from."""

    id: str
    domain: str
    source: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)


def slices_of(
    text: Text, origins: Sequence[Origin], opens_word: NDArray[np.bool_], token_counts: Ints
) -> dict[str, Labels]:
    """By kind. `token_counts` is of the pool, by id."""

    def by_token(names: Sequence[str], opens: NDArray[np.bool_]) -> Labels:
        return np.asarray(np.array(names, object)[np.cumsum(opens) - 1])

    def by_passage(names: Sequence[str]) -> Labels:
        return np.array(names, object)[text.passages]

    pieces, documents = text.spelt(text.opens_piece), document_names(origins)
    # A piece is not divided, since only the whole of it has bytes.
    first = np.flatnonzero(text.opens_piece)[np.cumsum(text.opens_piece) - 1]
    kinds = {
        "domain": by_passage([origin.domain or ABSENT for origin in origins]),
        "token": by_token(pieces, text.opens_piece),
        "word": by_token(text.spelt(opens_word), opens_word),
        "token_class": by_token(list(map(token_class, pieces)), text.opens_piece),
        "frequency": frequencies(token_counts)[text.tokens[first]],
        "position": np.array([position(n) for n in text.contexts[first].tolist()], object),
        "in_context": IN_CONTEXT[recurs(text.tokens, text.contexts)[first].astype(int)],
        "document": by_passage(documents),
    }
    if len(set(documents)) < len(documents):
        kinds["passage"] = by_passage(passage_names(origins))
    records = [flat(origin.fields) for origin in origins]
    for name, label in fields_of(origins).items():
        kinds[FIELD + name] = by_passage([label(record.get(name)) for record in records])
    return kinds


def document_names(origins: Sequence[Origin]) -> list[str]:
    """The user's ids. One that several sources or domains use says which it is."""
    uses = Counter(name for name, *_ in {(o.id, o.source, o.domain) for o in origins})
    return [
        o.id if uses[o.id] == 1 else f"{o.id} ({', '.join(filter(None, (o.source, o.domain)))})"
        for o in origins
    ]


def passage_names(origins: Sequence[Origin]) -> list[str]:
    documents, seen, names = document_names(origins), Counter[str](), []
    is_cut = len(set(documents)) < len(documents)
    for name in documents:
        seen[name] += 1
        names.append(f"{name} #{seen[name]}" if is_cut else name)
    return names


def token_class(text: str) -> str:
    if not (bare := text.strip()):
        return "white space"
    if any(character.isdigit() for character in bare):
        return "numbers"
    if not any(c.isalpha() or c == "\ufffd" for c in bare):  # that is a part of a character
        return "punctuation"
    if any(character.isupper() for character in bare):
        return "capitals"
    if not bare.islower():
        return "other letters"
    return "starts of words" if text[0].isspace() else "later parts of words"


def frequencies(counts: Ints) -> Labels:
    """For each id, where it lies among the tokens of the pool, from the rarest on."""
    ascending, bins = np.argsort(counts, kind="stable"), np.empty(len(counts), np.int64)
    bins[ascending] = np.searchsorted(_SHARES, np.cumsum(counts[ascending]) / counts.sum())
    return np.array(_FREQUENCIES, object)[bins]


def position(before: int) -> str:
    low = 4 ** ((before.bit_length() - 1) // 2) if before else 0
    return f"{low} to {4 * low - 1}" if before else "0"


def recurs(tokens: NDArray[Any], contexts: Ints) -> NDArray[np.bool_]:
    order = np.argsort(tokens, kind="stable")
    gaps = np.full(len(order), len(order))
    gaps[order[1:]] = np.where(np.diff(tokens[order]), len(order), np.diff(order))
    return gaps <= contexts


def fields_of(origins: Sequence[Origin]) -> dict[str, Callable[[Any], str]]:
    """For each field in which passages differ, what gives a value of any record its slice."""
    records, found = [flat(origin.fields) for origin in origins], {}
    known = ([origin.id for origin in origins], [origin.domain or ABSENT for origin in origins])
    for name in sorted({name for record in records for name in record}):
        values = [record.get(name) for record in records]
        label = _bins(values) or _categories(values)
        is_known = name.casefold() == "id" or list(map(_written, values)) in known
        if len(set(map(label, values))) > 1 and not is_known:
            found[name] = label
    return found


def flat(fields: Mapping[str, Any]) -> dict[str, Any]:
    def entries(some: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in some.items():
            if isinstance(value, dict):
                yield from entries(value, f"{prefix}{name}.")
            elif value not in (None, ""):
                yield prefix + name, value

    return dict(entries(fields, ""))


def _written(value: Any) -> str:
    if value is None:
        return ABSENT
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _categories(values: Sequence[Any]) -> Callable[[Any], str]:
    """Of many values, those that few passages share are put together."""
    uses = Counter(map(_written, values))
    fewest = 1 + (len(uses) > _MOST_VALUES)
    kept = {name for name, count in uses.most_common(_MOST_VALUES) if count >= fewest}
    return lambda value: name if (name := _written(value)) in kept else OTHER


def _number(value: Any) -> float | None:
    try:  # CSV has only text
        return math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _bins(values: Sequence[Any]) -> Callable[[Any], str] | None:
    """Numbers of many values in quantile bins, named by their least and greatest."""
    if None in (given := list(map(_number, values))):
        return None
    numbers = np.array(given, float)
    if len(np.unique(numbers := numbers[np.isfinite(numbers)])) < _FEWEST_BINNED:
        return None
    bins = np.quantile(numbers, np.arange(1, _BINS) / _BINS).searchsorted(numbers)
    ends = [(numbers[bins == one].min(), numbers[bins == one].max()) for one in np.unique(bins)]
    named = [(float(low), float(high), f"{low:.10g} to {high:.10g}") for low, high in ends]

    def label(value: Any) -> str:
        if (number := _number(value)) is None:
            return OTHER
        inside = (name for low, high, name in named if low <= number <= high)
        return next(inside, OTHER if math.isfinite(number) else ABSENT)

    return label
