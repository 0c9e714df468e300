"""Joining the shards' entries into a pool's index."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_interventions import out_of_core as ooc
from data_interventions.arrays import Ints


class ShardIndex(NamedTuple):
    """An entry for each document."""

    lengths: Ints
    hashes: NDArray[np.uint64]
    domains: NDArray[np.int32]
    records: Ints


@dataclass(frozen=True)
class Joined:
    different_documents: int
    #: The first document and token of each shard, and then the totals.
    shard_documents: list[int]
    shard_tokens: list[int]
    #: Of the hashes and of the offsets.
    digests: list[str]


def write_index(shards: Iterable[ShardIndex], folder: Path) -> Joined:
    documents, tokens = [0], [0]

    def counted(shard: ShardIndex) -> ShardIndex:
        documents.append(documents[-1] + len(shard.lengths))
        tokens.append(tokens[-1] + int(shard.lengths.sum()))
        return shard

    lengths, hashes, domains, records = ooc.collect_columns(map(counted, shards))
    copies = ooc.repeats(hashes)
    columns = {
        "hashes": hashes,
        "domains": domains,
        "records": records,
        "offsets": ooc.concatenate([np.zeros(1, np.int64), ooc.cumsum(lengths)]),
        "first_copies": ooc.put(ooc.arange(len(hashes)), copies.own, copies.first),
    }
    folder.mkdir()
    for name, column in columns.items():
        ooc.save_npy(folder / f"{name}.npy", column)
    digests = [ooc.digest(columns[name]) for name in ("hashes", "offsets")]
    return Joined(len(hashes) - len(copies.own), documents, tokens, digests)
