"""Making a view of a large pool, beside one pass over the pool's tokens.

The pool is synthetic: its shards are links to one file of random tokens, so a pass never waits
for the disk. Each view takes 90% of the tokens, and is planned and written; its proof is not.

    python perf/data_view.py [--documents 10000000] [--tokens-a-document 1000]
"""

import argparse
import resource
import tempfile
from pathlib import Path

import numpy as np
from data_synthetic import VOCABULARY, synthetic_pool
from data_timing import ratio, shown, timed

from data_interventions.corpus import Corpus, open_corpus
from data_interventions.corpus.context import Setting
from data_interventions.corpus.plan import Layer, plan_corpus
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.view import Shape, write_view
from data_interventions.execution import ExecutionContext
from data_interventions.pool.store import Pool

COVERAGE = Recipe("coverage", ({"op": "dedup"}, {"op": "balance"}))
REPETITION = Recipe("repetition", ({"op": "repeat", "times": 10},), (0, 0.5))


def make_view(lineage: list[Recipe], pool: Pool, shape: Shape, root: Path) -> None:
    execution = ExecutionContext(root / "cache")
    setting = Setting(PoolRegistry(pool, execution))
    layers = [Layer(recipe.steps(execution.files), recipe.window) for recipe in lineage]
    stream = plan_corpus(layers, shape, 0, setting).stream
    write_view(
        Corpus(shape, stream, setting.registry.dataset), Path(tempfile.mkdtemp(dir=root)) / "view"
    )


def count_tokens(pool: Pool) -> None:
    """The cheapest pass that looks at every token: in storage order, counting them."""
    for shard in pool.shards:
        tokens, _ = pool.shard(shard)
        for first in range(0, len(tokens), 2**19):
            np.bincount(tokens[first : first + 2**19], minlength=VOCABULARY)


def read_batches(corpus: Corpus, steps: range) -> None:
    for step in steps:
        corpus.batch(step)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=10_000_000)
    parser.add_argument("--tokens-a-document", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        pool = synthetic_pool(root / "pool", options.documents, options.tokens_a_document)
        shape = Shape(int(0.9 * pool.tokens) // 2**20, 256, 4096)
        views = {
            lineage[-1].condition: np.minimum(
                *(timed(make_view, lineage, pool, shape, root) for _ in "ab")
            )
            for lineage in ([COVERAGE], [COVERAGE, REPETITION])
        }
        counting = timed(count_tokens, pool)
        corpus = open_corpus(next(root.glob("*/view")), pool.folder)
        steps = range(0, shape.steps, 20)
        batches = timed(read_batches, corpus, steps) * pool.tokens / (len(steps) * 2**20)
    print(f"{pool.documents:,} documents, {pool.tokens:,} tokens")
    print(f"a pass that counts tokens: {shown(counting)}")
    print(f"a pass as training batches: {shown(batches)}, from every twentieth step")
    for name, seconds in views.items():
        print(f"{name}: {shown(seconds)}; of a pass, {ratio(seconds, counting)}")
        print(f"    and of the batches, {ratio(seconds, batches)}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")
