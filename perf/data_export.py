"""Exporting a run's tokens, beside a plain copy of the file that results.

The pool is synthetic and in the page cache, as is the file that is copied. A run takes all of it,
in random order. Memory is the peak of Python, NumPy and Arrow, at two lengths of run.

    python perf/data_export.py [--documents 200000] [--tokens-a-document 1000]
"""

import argparse
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
from data_synthetic import synthetic_pool
from data_timing import ratio, shown, timed

from data_interventions.corpus import Corpus
from data_interventions.corpus.export import export_corpus
from data_interventions.corpus.stream import ConcatenatedPools, Stream
from data_interventions.corpus.view import Shape
from data_interventions.pool.store import Pool


def shuffled_corpus(pool: Pool, share: float) -> Corpus:
    order = np.random.default_rng(0).permutation(pool.documents)
    ends = np.cumsum(np.diff(pool.offsets)[order])
    shape = Shape(int(share * pool.tokens) // 2**19, 256, 2048)
    stream = Stream(order, np.zeros(len(order), np.int32), ends).between(0, shape.tokens)
    return Corpus(shape, stream, ConcatenatedPools([pool], [0]))


def peak_megabytes(corpus: Corpus, path: Path) -> float:
    tracemalloc.start()
    export_corpus(corpus, path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return (peak + pa.default_memory_pool().max_memory()) / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=200_000)
    parser.add_argument("--tokens-a-document", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        pool = synthetic_pool(root / "pool", options.documents, options.tokens_a_document)
        corpus, out, copy = shuffled_corpus(pool, 1), root / "run.bin", root / "copy.bin"
        exports, copies = [], []
        for _ in range(3):
            exports.append(timed(export_corpus, corpus, out))
            copies.append(timed(shutil.copyfile, out, copy))
            out.unlink()
            copy.unlink()
        export, plain = np.min(exports, axis=0), np.min(copies, axis=0)
        print(f"{corpus.shape.tokens:,} tokens: export {shown(export)}, copy {shown(plain)}")
        print(f"the export's speed as a share of the copy's: {ratio(plain, export)}")
        for share in (0.1, 0.4):
            part = shuffled_corpus(pool, share)
            print(f"{part.shape.tokens:,} tokens: {peak_megabytes(part, out):.1f} MB at the peak")
