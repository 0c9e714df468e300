"""Each operation on a pool and on one ten times as large, with an empty cache.

The time is that of planning a condition and its control, and of looking for confounds. A window
takes a fifth of the pool. Where an operation is linear in the corpus, the ratio is 10 or less.

    python perf/data_operations.py [--documents 10000]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import orjson
from data_timing import Seconds, timed

from data_interventions.config import PoolConfig, SourceConfig, TokenizerConfig
from data_interventions.corpus.build import preview_confounds
from data_interventions.corpus.context import Setting
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.view import Shape
from data_interventions.execution import ExecutionContext
from data_interventions.pool.build import build_pool
from data_interventions.pool.store import Pool
from data_interventions.tables import write_json_lines

COVERAGE = Recipe("coverage", ({"op": "dedup"}, {"op": "balance"}))
TOP = {"op": "filter", "field": "score", "top": 0.5}
OPERATIONS = {
    "filter, top": TOP,
    "filter, top per site": TOP | {"per": "site"},
    "filter, whole records": TOP | {"field": "_words", "unit": "record"},
    "matched placebo": {"op": "placebo", "of": [TOP]},
    "placebo": {"op": "placebo"},
    "reweight": {"op": "reweight", "weights": {"0": 1, "1": 1}, "to": dict.fromkeys("2345", 1)},
    "scramble": {"op": "scramble"},
}


def make_pool(root: Path, documents: int) -> Pool:
    """Records of about two documents, in eight domains, on a site for every twenty."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("abcdefghij"), 5)) for _ in range(1000)])
    records = (
        {
            "text": " ".join(rng.choice(words, rng.integers(20, 100))),
            "domain": str(number % 8),
            "site": number // 20,
            "score": rng.random(),
        }
        for number in range(documents // 2)
    )
    write_json_lines(root / "texts.jsonl", map(orjson.dumps, records))
    source = SourceConfig(paths=("texts.jsonl",), out_of_domain=())
    config = PoolConfig(TokenizerConfig(2048, sample_mb=1), document_bytes=256)
    return build_pool(source, config, root / "pool", ExecutionContext(root / "cache", root))


def seconds(pool: Pool, operation: dict) -> Seconds:
    """With shuffled rows and a window that cuts their blocks, which is the most work."""
    with tempfile.TemporaryDirectory() as cache:
        setting = Setting(PoolRegistry(pool, ExecutionContext(Path(cache))))
        shape = Shape(100, pool.tokens * 2 // 5 // 100 // 16, 16, shuffle_rows=True)
        lineage = [COVERAGE, Recipe("mine", (operation,), (0.12, 0.62))]
        return timed(preview_confounds, lineage, shape, 0, setting)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=10_000)
    size = parser.parse_args().documents
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        pools = make_pool(Path(one), size), make_pool(Path(other), 10 * size)
        print(" and ".join(f"{pool.documents:,} documents" for pool in pools), "(seconds of CPU)")
        for name, operation in OPERATIONS.items():
            seconds(pools[0], operation)  # so that no import is timed
            small, large = (seconds(pool, operation)[1] for pool in pools)
            print(f"{name:24}{small:8.3f}{large:8.3f}{large / small:6.1f} times")
