"""Building a pool, beside `datasets.map` with packing and beside bare `encode_batch`.

All three get the same texts, tokenizer and threads, and take turns; the best round counts. Ours
starts from a JSON Lines file and ends with the pool on disk. The peers start from memory.

    python perf/data_pool.py                       # the State of the Union texts
    python perf/data_pool.py web/*.jsonl.gz --tokenizer HuggingFaceTB/SmolLM2-135M
    python perf/data_pool.py --scale 100 1000      # time and memory at these megabytes of text
"""

import argparse
import multiprocessing
import os
import re
import resource
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
from data_timing import Seconds, clocks, ratio, shown

from data_interventions.config import (
    DecontaminationConfig,
    PoolConfig,
    SourceConfig,
    TokenizerConfig,
)
from data_interventions.corpus.build import build_corpus
from data_interventions.corpus.context import Setting
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.view import Shape
from data_interventions.execution import ExecutionContext
from data_interventions.overlap import Overlap, write_overlap
from data_interventions.pool.build import build_pool
from data_interventions.pool.intake import cut
from data_interventions.pool.store import Pool
from data_interventions.pool.text_shards import dump_fields
from data_interventions.pool.tokenizer import train_tokenizer
from data_interventions.sources.builtin import sotu_files
from data_interventions.tables import write_json_lines
from data_interventions.workers import Processes
from shadows_core.records import read_records

SEQUENCE_LENGTH = 1024
SOURCE = SourceConfig(paths=("texts.jsonl",), out_of_domain=())


def read_texts(paths: list[Path]) -> list[str]:
    records = (record for path in paths or sotu_files() for record in read_records(path, ["text"]))
    return [piece.decode() for r in records for piece in cut(r.fields["text"].encode(), 4096)]


def compare(texts: list[str], name: str | None, rounds: int, root: Path) -> None:
    import datasets
    from transformers import AutoTokenizer

    datasets.disable_progress_bars()
    if name is None:
        (root / "tokenizer").mkdir()
        train_tokenizer(texts[::4], 8192, root / "tokenizer")
        name = str(root / "tokenizer")
    tokenizer = AutoTokenizer.from_pretrained(name, model_max_length=10**9)
    tokenizer.save_pretrained(root / "saved")
    write_json_lines(root / "texts.jsonl", (dump_fields({"text": text}) for text in texts))
    dataset = datasets.Dataset.from_dict({"text": texts})
    config = PoolConfig(TokenizerConfig(name="saved"), document_bytes=4096, heldout_fraction=0.002)

    def ours() -> int:
        execution = ExecutionContext(Path(tempfile.mkdtemp(dir=root)), root)
        return build_pool(SOURCE, config, execution.cache / "pool", execution).tokens

    def pack(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        encoded = tokenizer(batch["text"], add_special_tokens=False, return_attention_mask=False)
        ids = list(chain.from_iterable([tokenizer.eos_token_id, *one] for one in encoded.input_ids))
        starts = range(0, len(ids) - SEQUENCE_LENGTH + 1, SEQUENCE_LENGTH)
        return {"input_ids": [ids[start : start + SEQUENCE_LENGTH] for start in starts]}

    def mapped() -> int:
        packed = dataset.map(pack, batched=True, remove_columns="text", new_fingerprint="packed")
        return len(packed) * SEQUENCE_LENGTH

    def bare() -> int:
        backend = tokenizer.backend_tokenizer
        batches = (texts[first : first + 1000] for first in range(0, len(texts), 1000))
        return sum(len(one) + 1 for batch in batches for one in backend.encode_batch(batch))

    ways = {"ours": ours, "datasets.map": mapped, "encode_batch": bare}
    seconds, tokens = dict.fromkeys(ways, np.inf), {}
    for _ in range(rounds):
        for way, run in ways.items():
            start = clocks()
            tokens[way] = run()
            seconds[way] = np.minimum(seconds[way], clocks() - start)
    threads = os.environ.get("RAYON_NUM_THREADS", "all")
    print(f"{sum(len(text.encode()) for text in texts) / 1e6:.1f} MB, threads: {threads}")
    for way, taken in seconds.items():
        print(f"{way:14}{tokens[way]:,} tokens, {shown(taken)}, {ratio(taken, seconds['ours'])}")


def shuffled_lines(texts: list[str], size: float) -> Iterator[bytes]:
    """Different documents of about 4 KB without end, from the texts' sentences."""
    sentences = np.array([s for text in texts for s in re.split(r"(?<=[.!?]) ", text)], object)
    rng = np.random.default_rng(0)
    while size > 0:
        text = " ".join(rng.choice(sentences, 25))
        size -= len(text.encode())
        yield dump_fields({"text": text, "domain": f"domain{rng.integers(8)}"})


def all_stages(root: Path, workers: int) -> tuple[Seconds, float, Pool]:
    """The seconds of each stage, the peak memory of any one process, and the pool."""
    execution, times = ExecutionContext(root / "cache", root, Processes(workers)), [clocks()]
    config = PoolConfig(TokenizerConfig(32768), document_bytes=65536, heldout_fraction=1e-9)
    pool = build_pool(SOURCE, config, root / "pool", execution)
    times.append(clocks())
    # Text in reverse stands for test items: real ones would be found in the shuffled sentences.
    items = (" ".join(text.split()[::-1]) for text in read_texts(sotu_files()[-20:]))
    write_json_lines(root / "items.jsonl", (dump_fields({"text": item}) for item in items))
    targets = {"items": root / "items.jsonl"}
    write_overlap(targets, DecontaminationConfig(), pool, root / "overlap", execution)
    times.append(clocks())
    setting = Setting(PoolRegistry(pool, execution), Overlap(root / "overlap"))
    coverage = Recipe("coverage", ({"op": "dedup"}, {"op": "balance"}))
    shape = Shape(int(0.9 * pool.tokens) // 2**16, 64, 1024)
    build_corpus([coverage], shape, 0, setting, root / "view", root / "proof")
    times.append(clocks())
    who = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return np.diff(times, axis=0), max(resource.getrusage(one).ru_maxrss for one in who) / 1e3, pool


def scale(texts: list[str], megabytes: list[int], workers: int, root: Path) -> None:
    for size in megabytes:
        folder = root / str(size)
        write_json_lines(folder / "texts.jsonl", shuffled_lines(texts, size * 1e6))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, memory, pool = fresh.submit(all_stages, folder, workers).result()
        disk = {
            name: round(sum(path.stat().st_size for path in folder.glob(f"{name}/*")) / 1e6, 1)
            for name in ("pool/tokens", "pool/text", "pool/index", "view")
        }
        print(
            f"{size} MB, {pool.tokens:,} tokens, {pool.documents:,} documents, {workers} workers: "
            f"pool {shown(seconds[0])}, overlap {shown(seconds[1])}, corpus {shown(seconds[2])}; "
            f"peak memory {memory:.0f} MB; MB on disk {disk}"
        )
        shutil.rmtree(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--tokenizer", help="by default a BPE of 8,192 entries is trained")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--scale", type=int, nargs="+", metavar="MB")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.scale:
            scale(read_texts(options.files), options.scale, options.workers, Path(scratch))
        else:
            compare(read_texts(options.files), options.tokenizer, options.rounds, Path(scratch))
