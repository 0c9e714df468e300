"""The memory that feeding a run takes, on a small corpus and on one a hundred times its size.

It counts the process's own pages. Those of mapped files are the system's cache, which it drops
when it needs the room. Linux only.

    python perf/training_memory.py
"""

import tempfile
from pathlib import Path

import numpy as np
import psutil
from data_synthetic import SHARD_DOCUMENTS, synthetic_pool
from data_view import COVERAGE, make_view
from training import alone

from data_interventions.corpus import open_corpus
from data_interventions.corpus.view import Shape

BATCH_SIZE, SEQUENCE_LENGTH, STEPS = 32, 1024, 1000


def own_megabytes():
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 1e6


def growth(view, pool):
    from train.stepper import feed

    before = own_megabytes()
    corpus = open_corpus(view, pool)
    steps = np.linspace(0, corpus.shape.steps - 1, STEPS, dtype=int).tolist()
    batches = feed(corpus, steps, slice(0, BATCH_SIZE), SEQUENCE_LENGTH, pin=False)
    return max(own_megabytes() for _ in batches) - before


if __name__ == "__main__":
    for shards in (1, 100):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            pool = synthetic_pool(root / "pool", shards * SHARD_DOCUMENTS, 1000)
            steps = int(0.9 * pool.tokens) // (BATCH_SIZE * SEQUENCE_LENGTH)
            make_view([COVERAGE], pool, Shape(steps, BATCH_SIZE, SEQUENCE_LENGTH), root)
            megabytes = alone(growth, next(root.glob("*/view")), pool.folder)
        print(f"{pool.tokens:,} tokens: {STEPS} batches took {megabytes:.1f} MB")
