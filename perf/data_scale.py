"""Memory, scratch disk and time of the steps that go through a whole pool, as the pool grows.

Each case runs in a process of its own, whose private memory is capped by RLIMIT_DATA: an allocation
past the cap fails. That counts every temporary, and no page of a mapped file. At the first size a
case also runs with no cap and every array in memory, and must give the same files. Linux only.

    python perf/data_scale.py [--millions 10 25 100] [--cases coverage aligned near] [--folder DIR]
"""

import argparse
import json
import multiprocessing
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from data_synthetic import SHARD_DOCUMENTS, VOCABULARY, synthetic_pool
from data_view import COVERAGE

from data_interventions import arrays
from data_interventions.corpus.build import build_corpus
from data_interventions.corpus.context import Setting
from data_interventions.corpus.recipe import Recipe
from data_interventions.corpus.registry import PoolRegistry
from data_interventions.corpus.view import Shape
from data_interventions.execution import ExecutionContext
from data_interventions.operations.dedup import Dedup
from data_interventions.overlap import Overlap
from data_interventions.pool.store import Pool
from data_interventions.pool.tokenizer import train_tokenizer
from data_interventions.text.minhash import SKETCH
from shadows_core.fingerprint import file_fingerprint

PLANTED = SHARD_DOCUMENTS // 100
HALF = (0, 0.5)
LINEAGES = {
    "coverage": [COVERAGE],
    "aligned": [COVERAGE, Recipe("a", ({"op": "align", "benchmark": "facts", "share": 0.1},))],
    "near": [Recipe("near", ({"op": "dedup", "method": "near"},))],
    "repetition": [COVERAGE, Recipe("r", ({"op": "repeat", "times": 10, "skew": 1},), HALF)],
    "placebo": [COVERAGE, Recipe("p", ({"op": "placebo"},), HALF)],
    "random_removal": [COVERAGE, Recipe("r", ({"op": "random_removal", "fraction": 0.3},), HALF)],
    "reweight": [COVERAGE, Recipe("w", ({"op": "reweight", "weights": {"0": 2, "1": 1}},), HALF)],
}


@dataclass(frozen=True)
class Job:
    case: str
    root: Path
    documents: int
    #: Of the pool's tokens, what a run takes.
    share: float
    #: Of private memory, in bytes. With none, every array stays in memory.
    cap: int | None


@dataclass
class Measured:
    #: Of the processor, in the kernel too.
    seconds: float
    digests: list[str]
    remark: str


class EveryThousandth(Overlap):
    """Stands in for the search for test items, which needs text."""

    def __init__(self) -> None:
        self.targets = {"facts": {"items": 1}}

    def find(self, pool: Pool, execution: ExecutionContext) -> dict[str, np.ndarray]:
        return {"facts": np.arange(777, pool.documents, 1000)}


def random_sketches(pool: Pool, shard: int) -> np.ndarray:
    """A shard's first documents have nine in ten of the minima of the shard before's last."""

    def drawn(seed: list[int], count: int) -> np.ndarray:
        numbers = np.random.default_rng(seed).bit_generator.random_raw(count * SKETCH.itemsize // 8)
        return numbers.view(SKETCH)

    sketches = drawn([shard], SHARD_DOCUMENTS)
    sketches[-PLANTED:] = drawn([shard, 1], PLANTED)
    if shard:
        alike = np.random.default_rng([shard, 2]).permuted(
            np.tile(range(128), (PLANTED, 1)), axis=1
        )
        earlier = drawn([shard - 1, 1], PLANTED)["minima"]
        np.copyto(sketches["minima"][:PLANTED], earlier, where=alike < 115)
    return sketches


def add_text(root: Path) -> None:
    """A tokenizer of made-up words, and a benchmark of 20,000 items of ten tokens."""
    letters = np.random.default_rng(0).integers(97, 123, (2 * VOCABULARY, 4), np.uint8)
    words = letters.view("S4").ravel().astype(str).tolist()
    (root / "pool/tokenizer").mkdir()
    train_tokenizer([" ".join(words)], VOCABULARY, root / "pool/tokenizer")
    items = (json.dumps({"text": " ".join(words[n : n + 4])}) + "\n" for n in range(20_000))
    (root / "facts").mkdir()
    (root / "facts/train.jsonl").write_text("".join(items))


def run(job: Job) -> Measured:
    out, remark = job.root / ("pool" if job.case == "index" else "run"), ""
    for folder in (out, job.root / "cache"):
        shutil.rmtree(folder, ignore_errors=True)
    if job.cap:
        resource.setrlimit(resource.RLIMIT_DATA, (job.cap, job.cap))
    else:
        arrays.MEMORY_BYTES = 2**62
    with arrays.scratch_in(job.root):
        start = time.process_time()
        if job.case == "index":
            synthetic_pool(out, job.documents, 1000)
        else:
            remark = build(job.case, job.root, job.share, out)
        seconds = time.process_time() - start
    files = sorted(path for path in out.glob("*/*.*") if path.suffix != ".bin")
    return Measured(seconds, [*map(file_fingerprint, files)], remark)


def build(case: str, root: Path, share: float, out: Path) -> str:
    pool = Pool(root / "pool")
    registry = PoolRegistry(pool, ExecutionContext(root / "cache"))
    overlap = None if case == "near" else EveryThousandth()  # which would drop planted ones
    shape = Shape(int(share * pool.tokens) // 2**22, 1024, 4096, shuffle_rows=True)
    with patch.object(Dedup, "_sketches", staticmethod(random_sketches)):
        setting = Setting(registry, overlap, benchmarks=root)
        corpus = build_corpus(LINEAGES[case], shape, 0, setting, out / "view", out / "proof")
    remark = f"{len(corpus.stream.ends) / 1e6:.0f}M spans"
    if case == "near":
        import pandas as pd

        found = pd.read_csv(out / "proof/operations.csv").set_index("reason")["documents"]
        remark += f", {found['near duplicate']:,} of {PLANTED * pool.shards[-1]:,} found"
    return remark


def in_new_process(job: Job) -> tuple[Measured, str]:
    """With its figures. Memory and scratch are the most that was seen, ten times a second."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        start, future, peaks = time.perf_counter(), process.submit(run, job), np.zeros(2)
        while not wait([future], timeout=0.1).done:
            peaks = np.max([peaks, *map(held_bytes, psutil.Process().children())], axis=0)
        result, (memory, scratch) = future.result(), peaks / 1e9
    rate, wall = 1e6 * result.seconds / job.documents, time.perf_counter() - start
    return result, (
        f"{memory:.2f} GB, {result.seconds:.0f} s of CPU ({rate:.2f} µs a document; {wall:.0f} s "
        f"in all), {scratch:.1f} GB of scratch"
    )


def held_bytes(process: psutil.Process) -> tuple[int, int]:
    """Its private memory, and its scratch files, which have no names but only descriptors."""
    try:
        files = [path.stat() for path in Path(f"/proc/{process.pid}/fd").iterdir()]
        return process.memory_info().data, sum(file.st_size for file in files if not file.st_nlink)
    except (OSError, psutil.Error):  # a file was closed meanwhile, or the process has ended
        return 0, 0


def measure(job: Job, with_peer: bool) -> None:
    peer = in_new_process(replace(job, cap=None)) if with_peer else None
    ours, figures = in_new_process(job)
    print(f"{job.case}, {job.documents / 1e6:g}M documents: {figures}. {ours.remark}", flush=True)
    if peer:
        print(f"    in memory: {peer[1]}", flush=True)
        if not ours.digests or ours.digests != peer[0].digests:
            raise SystemExit("The files differ.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[10, 25, 100])
    parser.add_argument("--cases", nargs="*", choices=LINEAGES, default=[*LINEAGES][:3])
    parser.add_argument("--share", type=float, default=0.25, help="Of the pool, what a run takes.")
    parser.add_argument("--folder", type=Path, help="It needs 0.6 GB for each million documents.")
    parser.add_argument("--cap", type=float, default=4, help="Of private memory, in GB.")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    for millions in options.millions:
        documents = round(millions * 1e6)
        with_peer = millions == options.millions[0] and not options.no_peer
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            job = Job("index", Path(name), documents, options.share, round(options.cap * 1e9))
            measure(job, with_peer)
            add_text(Path(name))
            for case in options.cases:
                measure(replace(job, case=case), with_peer)
