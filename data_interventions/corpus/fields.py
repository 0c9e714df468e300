"""The values of one field of a pool's documents."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice, repeat
from typing import Any

import numpy as np

from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import read_documents
from data_interventions.sources.documents import Document
from shadows_core.errors import InputError, nearest
from shadows_core.records import field_value

#: Fields that every document has, unless its record has its own.
LENGTHS: dict[str, Callable[[str], int]] = {
    "_bytes": lambda text: len(text.encode()),
    "_words": lambda text: len(text.split()),
}


def shard_documents(pool: Pool, shard: int) -> Iterator[Document]:
    return read_documents(pool, np.arange(*pool.shard_documents[shard : shard + 2]))


def record_values(
    pool: Pool, shard: int, values: Callable[[Iterator[Document]], Iterable[Any]]
) -> Iterator[Any]:
    """For each document of a shard, the value of the whole record that it was cut from."""
    records, (first, end) = pool.column("records"), pool.shard_documents[shard : shard + 2].tolist()
    low, high = first, end
    while low and records[low - 1] == records[first]:
        low -= 1
    while high < pool.documents and records[high] == records[end - 1]:
        high += 1
    edges = np.r_[low, low + 1 + np.flatnonzero(np.diff(records[low:high])), high]
    pieces = read_documents(pool, np.arange(low, high))
    wholes = (_joined(list(islice(pieces, count))) for count in np.diff(edges).tolist())
    for value, count in zip(values(wholes), np.diff(edges.clip(first, end)).tolist(), strict=True):
        yield from repeat(value, count)


def _joined(pieces: list[Document]) -> Document:
    return replace(pieces[0], text="\n\n".join(piece.text for piece in pieces))


def field_values(pool: Pool, shard: int, name: str) -> Iterator[Any]:
    return values_of(name, shard_documents(pool, shard))


def values_of(name: str, documents: Iterable[Document]) -> Iterator[Any]:
    """None where the field is absent or empty. `text` and `domain` are those that the pool uses."""
    for document in documents:
        fields = {**document.fields, "text": document.text, "domain": document.domain}
        value = field_value(fields, name)
        yield LENGTHS[name](document.text) if value is None and name in LENGTHS else value


def is_null(result: Any) -> bool:
    """Whether a user's function gave None, NaN or pandas' NA."""
    try:
        return result is None or bool(result != result)
    except TypeError:  # NA has no truth value
        return True


def missing_field(name: str, draw: Draw, context: Context, setting: str = "field") -> InputError:
    ((_, document),) = context.documents(draw[:1])
    names = sorted({"text", *document.fields, *["domain"] * bool(document.domain)})
    return InputError(
        f'{context.key}.{setting}: no document has a value for "{name}".{nearest(name, names)} '
        f"The first one has {', '.join(names)}."
    )
