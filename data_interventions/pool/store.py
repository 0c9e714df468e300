"""Reading a pool's tokens.

A document is stored as the separator token and then its text, so documents need only be laid end
to end. `index/` has one entry a document; it is memory-mapped, and its offsets are 64-bit.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from data_interventions.arrays import Ints
from shadows_core.errors import InputError
from shadows_core.formats import Format

POOL = Format("benchmark-shadows-pool", 1)


def shard_name(shard: int) -> str:
    return f"{shard:06d}"


class Pool:
    def __init__(self, folder: Path) -> None:
        manifest = POOL.read(folder / "pool.json")
        self.folder, self.manifest = folder, manifest
        #: The fingerprint of its tokens and their order, however they are sharded.
        self.identity: str = manifest["identity"]
        #: The fingerprint of all of it, fields and sharding included.
        self.content: str = manifest["content"]
        self.documents: int = manifest["documents"]
        self.tokens: int = manifest["tokens"]
        self.vocab_size: int = manifest["vocab_size"]
        self.separator: int = manifest["separator"]
        self.dtype = np.dtype(manifest["dtype"])
        #: Each domain's source and name; the name is empty for text with no label.
        self.domains: list[tuple[str, str]] = [tuple(pair) for pair in manifest["domains"]]
        #: The first document and token of each shard, and then the totals.
        self.shard_documents: Ints = np.array(manifest["shard_documents"], np.int64)
        self.shard_tokens: Ints = np.array(manifest["shard_tokens"], np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self.folder,)

    @property
    def shards(self) -> range:
        return range(len(self.shard_documents) - 1)

    def column(self, name: str) -> NDArray[Any]:
        """One of `offsets`, `hashes`, `first_copies`, `domains` and `records`."""
        return np.asarray(np.load(self.folder / "index" / f"{name}.npy", mmap_mode="r"))

    @cached_property
    def offsets(self) -> Ints:
        """Each document's first token, and then the total."""
        return self.column("offsets")

    def read(self, starts: Ints, counts: Ints, out: NDArray[Any], places: Ints) -> None:
        """Copy `counts` tokens from each of `starts` to `places` in `out`; none spans shards."""
        shards = np.searchsorted(self.shard_tokens, starts, side="right") - 1
        order = np.argsort(shards, kind="stable")
        width, target = self.dtype.itemsize, out.data.cast("B")
        for members in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
            if not len(members):
                continue
            shard = shards[members[0]]
            spans = np.stack(
                [starts[members] - self.shard_tokens[shard], counts[members], places[members]]
            )
            # Plain reads keep no page mapped and no file open, however many shards there are.
            with self._token_file(shard).open("rb", buffering=0) as file:
                for start, count, place in (spans.T * width).tolist():
                    file.seek(start)
                    if file.readinto(target[place : place + count]) != count:
                        raise InputError(
                            f"{file.name} is cut off. Delete {self.folder} and work/cache/data, "
                            "and run `dvc repro`."
                        )

    def shard(self, shard: int) -> tuple[NDArray[Any], Ints]:
        """A shard's tokens, and the offsets of its documents in them."""
        first, end = self.shard_documents[shard : shard + 2]
        offsets = self.offsets[first : end + 1] - self.offsets[first]
        return np.fromfile(self._token_file(shard), self.dtype), offsets

    def text_file(self, shard: int) -> Path:
        return self.folder / "text" / f"{shard_name(shard)}.parquet"

    def _token_file(self, shard: int) -> Path:
        return self.folder / "tokens" / f"{shard_name(shard)}.bin"
