"""The values of one field of a pool's documents."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from data_interventions.corpus.context import Context
from data_interventions.corpus.draw import Draw
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import read_documents
from data_interventions.sources.documents import Document
from data_interventions.sources.fields import field_value
from shadows_core.errors import InputError, nearest


def shard_documents(pool: Pool, shard: int) -> Iterator[Document]:
    return read_documents(pool, np.arange(*pool.shard_documents[shard : shard + 2]))


def field_values(pool: Pool, shard: int, name: str) -> Iterator[Any]:
    """None where the field is absent or empty. `text` and `domain` are those that the pool uses."""
    for document in shard_documents(pool, shard):
        fields = {**document.fields, "text": document.text, "domain": document.domain}
        yield field_value(fields, name)


def missing_field(name: str, draw: Draw, context: Context) -> InputError:
    ((_, document),) = context.documents(draw[:1])
    names = sorted({"text", *document.fields, *["domain"] * bool(document.domain)})
    return InputError(
        f'{context.key}.field: no document has a value for "{name}".{nearest(name, names)} '
        f"The first one has {', '.join(names)}."
    )
