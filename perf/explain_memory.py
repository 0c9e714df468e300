"""The private memory in which `shadows explain` counts and searches six runs, as they grow.

    python perf/explain_memory.py [--millions 2 20] [--folder DIR]

The pool has so many million documents of about 1,000 tokens, and each run reads a random half.
Scoring is left out, since it depends on neither. Linux only.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import numpy as np
import psutil
from data_scale import add_text
from data_synthetic import VOCABULARY, synthetic_pool

from data_interventions import arrays
from data_interventions.corpus.exposure import Reading, Vocabulary, ngram_hashes
from data_interventions.corpus.leads import search
from data_interventions.corpus.stream import ConcatenatedPools, Stream
from data_interventions.corpus.view import Corpus, Shape, open_corpus, write_view
from diagnostics.explain.slices import recurs
from pipeline.api.study import EXPLAINED_TOKENS

RUNS, BATCH, WIDTH = 6, 256, 4096


def prepare(root: Path, documents: int) -> None:
    pool, rng = synthetic_pool(root / "pool", documents, 1000), np.random.default_rng(0)
    add_text(root)
    for run in range(RUNS):
        chosen = rng.permutation(documents)[: documents // 2]
        ends = np.cumsum(pool.lengths[chosen], dtype=np.int64)
        stream = Stream(chosen, np.zeros(len(chosen), np.int32), ends)
        shape = Shape(stream.tokens // (BATCH * WIDTH), BATCH, WIDTH)
        write_view(Corpus(shape, stream, ConcatenatedPools([pool], [0])), root / f"{run}")


def explain(root: Path) -> float:
    start, vocabulary = time.process_time(), Vocabulary(root / "pool/tokenizer")
    corpora = [open_corpus(root / f"{run}", root / "pool") for run in range(RUNS)]
    histories = [[(corpus, corpus.shape.steps)] for corpus in corpora]
    reading = Reading([histories[::2], histories[1::2]])
    words = np.sort(ngram_hashes(np.arange(VOCABULARY), np.ones(VOCABULARY, bool)))
    with arrays.scratch_in(root):
        reading.counts(vocabulary, words, [], recurs, EXPLAINED_TOKENS)
        search(reading, vocabulary, [dict.fromkeys(words[:100].tolist(), 1.0)], EXPLAINED_TOKENS)
    return time.process_time() - start


def private_bytes(process: psutil.Process) -> int:
    """Pages of mapped files are left out, since the kernel takes them back when it needs to."""
    memory = process.memory_info()
    return memory.rss - memory.shared


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[2, 20])
    parser.add_argument("--folder", type=Path, help="It needs 0.4 GB for each million documents.")
    options = parser.parse_args()
    for millions in options.millions:
        with (
            tempfile.TemporaryDirectory(dir=options.folder) as name,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            prepare(Path(name), round(millions * 1e6))
            future, peak = process.submit(explain, Path(name)), 0
            while not wait([future], timeout=0.02).done:
                peak = max(peak, *map(private_bytes, psutil.Process().children()))
            print(f"{millions:g}M documents: {peak / 1e6:.0f} MB, {future.result():.0f} s of CPU")
