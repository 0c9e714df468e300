"""A pool of any size that takes little disk: its shards are links to one file of random tokens."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data_interventions.pool.assembly import ShardIndex, write_index
from data_interventions.pool.store import POOL, Pool, shard_name
from data_interventions.text.words import scramble

SHARD_DOCUMENTS = 50_000
VOCABULARY = 32768


def synthetic_pool(folder: Path, documents: int, mean_length: int) -> Pool:
    """Eight domains of unequal size. Each hundredth document copies one of a random shard."""
    rng, shards = np.random.default_rng(0), documents // SHARD_DOCUMENTS
    lengths = rng.integers(mean_length // 2, 3 * mean_length // 2, SHARD_DOCUMENTS)
    (folder / "tokens").mkdir(parents=True)
    rng.integers(VOCABULARY, size=lengths.sum(), dtype="<u2").tofile(folder / "shard")

    def indexes() -> Iterator[ShardIndex]:
        for shard in range(shards):
            (folder / "tokens" / f"{shard_name(shard)}.bin").hardlink_to(folder / "shard")
            numbers = shard * SHARD_DOCUMENTS + np.arange(SHARD_DOCUMENTS)
            texts = numbers.copy()
            texts[::100] -= rng.integers(shard + 1, size=len(texts[::100])) * SHARD_DOCUMENTS
            domains = (8 * rng.random(SHARD_DOCUMENTS) ** 2).astype(np.int32)
            yield ShardIndex(lengths, scramble(texts.astype(np.uint64)), domains, numbers)

    joined = write_index(indexes(), folder / "index")
    np.save(folder / "token_counts.npy", np.ones(VOCABULARY, np.int64))
    manifest = {
        **dict.fromkeys(("identity", "content"), "synthetic"),
        "documents": joined.shard_documents[-1],
        "different_documents": joined.different_documents,
        "tokens": joined.shard_tokens[-1],
        "vocab_size": VOCABULARY,
        "dtype": "<u2",
        "separator": 0,
        "sources": {"source": {"weight": 1.0}},
        "domains": [("source", str(number)) for number in range(8)],
        "shard_documents": joined.shard_documents,
        "shard_tokens": joined.shard_tokens,
    }
    POOL.write(folder / "pool.json", manifest)
    return Pool(folder)
